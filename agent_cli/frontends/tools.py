"""Lists and runs tools with no model, under the same rules as in a turn."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial

from agent_cli.assistant.notices import Notices
from agent_cli.assistant.options import Options
from agent_cli.assistant.policies import PolicyBuilder
from agent_cli.assistant.runtime import call_limits
from agent_cli.assistant.tool_loader import LoadedTools, ToolLoader
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.resolve import resolve
from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import Hook, PendingCall, TurnContext
from agent_cli.core.nested_calls import run_with_nested_calls
from agent_cli.errors import UsageError
from agent_cli.llm.request import as_sent
from agent_cli.messages import Call, ToolMessage
from agent_cli.permissions.approval import Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.report import describe_approval
from agent_cli.system import signals
from agent_cli.terminal.formatting import columns, result_text
from agent_cli.terminal.frontend import TerminalFrontend
from agent_cli.terminal.streams import Streams, emit, emit_json, tell
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import toolbox_names
from agent_cli.util.json_values import Json, parse_json
from agent_cli.util.text import CHARACTERS_PER_TOKEN, one_line


class ToolCommands:
    def __init__(self, options: Options) -> None:
        self._streams = Streams()
        self._frontend = TerminalFrontend(self._streams)
        self._notices = Notices()
        self._workspace = Workspace(options, self._notices)
        self._settings = resolve(self._workspace.config, self._workspace.overrides)

    def list_tools(self, name: str | None, *, as_json: bool) -> None:
        with self._streams.capturing(partial(tell, self._streams.err)):
            rows = signals.run(self._describe(name))
        if as_json or name:
            emit_json(self._streams.out, rows if as_json else rows[0], indent=2)
            return
        table = [["TOOL", "APPROVAL", "TOKENS", "SOURCE"]]
        for row in rows:
            parameters = ", ".join(row["parameters"].get("properties", {}))
            signature = one_line(f"{row['name']}({parameters})", 50)
            table.append([signature, row["consent"], str(row["tokens"]), row["source"]])
        emit(self._streams.out, columns(table))
        if more := sorted(set(toolbox_names()) - {row["name"] for row in rows}):
            tell(self._streams.err, f"\n--toolbox NAME adds any of: {', '.join(more)}.")
        tell(self._streams.err, "`agent tools list NAME` shows a schema as the model sees it.")

    def run_tool(self, name: str, words: list[str]) -> int:
        """Print the result, and return the exit code."""
        with self._streams.capturing(partial(tell, self._streams.err)):
            result = signals.run(self._call(name, words))
        value = result.value
        emit_json(self._streams.out, value)
        if result.status == "error" and not self._streams.out.isatty():
            tell(self._streams.err, f"agent: {result_text(value)}")
        return 0 if result.status == "ok" else 1

    async def _describe(self, name: str | None) -> list[Json]:
        async with self._loaded(name) as (tools, policy):
            toolset = tools.toolset
            rows = []
            for tool in [toolset.find(name)] if name else toolset.all.values():
                spec = vars(as_sent(tool.spec, self._settings.llm))
                tokens = len(json.dumps(spec)) // CHARACTERS_PER_TOKEN
                about = {
                    "source": tool.source,
                    "consent": describe_approval(policy, tool),
                    "tokens": tokens,
                }
                rows.append(spec | about)
            return rows

    async def _call(self, name: str, words: list[str]) -> ToolMessage:
        frontend = self._frontend
        async with self._loaded(name) as (tools, policy):
            toolset = tools.toolset
            approvals = Approvals(
                inform=self._notices.inform, save_rules=self._workspace.save_rules
            )
            context = replace(self._workspace.call_context(self._settings), sources=toolset.sources)
            if self._streams.keyboard is not None:
                from agent_cli.terminal.line_screen import LineScreen

                frontend.screen = LineScreen(
                    self._streams, self._streams.err, self._streams.keyboard
                )
                approvals.ask = frontend.approve
                context = replace(context, ask_user=frontend.ask)
            tool = toolset.find(name)
            pending = PendingCall(
                call=Call("by hand", tool.name, json.dumps(_arguments(words, tool))),
                tools=toolset.all,
                context=context,
                turn=TurnContext(conversation=Conversation(), emit=frontend.show),
                limits=call_limits(self._settings, None),
            )
            try:
                check = PermissionCheck(policy, approvals)
                return await run_with_nested_calls(self._chain(check, tools, context), pending)
            finally:
                frontend.screen = None

    def _chain(
        self, check: PermissionCheck, tools: LoadedTools, context: CallContext
    ) -> list[Hook]:
        """The permission check, with the project's other rules and the user's hooks around it."""
        rules = self._workspace.claude_rules
        hooks: list[Hook] = [rules.as_hook(check.policy), check] if rules else [check]
        if not tools.hooks:
            return hooks
        from agent_cli.user_hooks.calls import AfterCall, BeforeCall
        from agent_cli.user_hooks.runner import HookRunner, Session

        runner = HookRunner(
            loaded=tools.hooks,
            session=Session(Conversation()),
            context=context,
            policy=check.policy,
            inform=self._notices.inform,
            warn=self._notices.warn,
        )
        return [BeforeCall(runner), *hooks, AfterCall(runner)]

    @asynccontextmanager
    async def _loaded(self, name: str | None) -> AsyncIterator[tuple[LoadedTools, Policy]]:
        """Load the tools. A bundled tool can be named even if the profile does not offer it."""
        async with AsyncExitStack() as stack:
            workspace = stack.enter_context(closing(self._workspace))
            policies = stack.enter_context(closing(PolicyBuilder(workspace)))
            loader = await stack.enter_async_context(
                aclosing(ToolLoader(workspace, self._frontend))
            )
            overrides = workspace.overrides
            if name and name in toolbox_names():
                overrides = overrides.changed(toolbox=[name])
            settings = resolve(workspace.config, overrides)
            try:
                tools = await loader.load(settings, overrides)
                policy = policies.build(settings, overrides, tools)
                self._notices.raise_if_strict(strict=settings.strict)
                await self._notices.deliver(self._frontend.show)
                signals.resume_collection()
                yield tools, policy
            finally:
                await self._notices.deliver(self._frontend.show)


def _arguments(words: list[str], tool: AnyTool) -> object:
    """The arguments that were typed, as one JSON object or as KEY=VALUE words."""
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        try:
            return parse_json(words[0])
        except ValueError as error:
            raise UsageError(f"The arguments are not JSON: {error}.") from None
    arguments: Json = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UsageError(f"Write '{word}' as KEY=VALUE, or give one JSON object.")
        arguments[key] = text
        if not _takes_text(tool.spec.parameters["properties"].get(key)):
            with suppress(ValueError):
                arguments[key] = parse_json(text)
    return arguments


def _takes_text(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    return "string" in schema.get("type", "") or any(map(_takes_text, schema.get("anyOf", [])))
