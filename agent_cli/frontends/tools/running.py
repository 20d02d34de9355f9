"""Lists and runs tools with no model, under the same rules as in a turn."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial

from agent_cli.assistant.chain import call_limits
from agent_cli.assistant.options import Options
from agent_cli.assistant.policies import PolicyBuilder
from agent_cli.assistant.tool_loader import LoadedTools, ToolLoader
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.resolve import resolve
from agent_cli.core.budget import Budget
from agent_cli.core.call_events import result_event
from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import Hook, PendingCall, TurnContext
from agent_cli.core.masks import MaskGuard
from agent_cli.core.nested_calls import MAX_RESULT_BYTES, run_with_nested_calls
from agent_cli.errors import UsageError
from agent_cli.events import ToolResult
from agent_cli.frontends.tools.debugging import debugging
from agent_cli.llm.request import as_sent
from agent_cli.messages import Call, ToolMessage
from agent_cli.permissions.approval import Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.permissions.policy import Policy
from agent_cli.permissions.report import describe_approval
from agent_cli.storage.usage import UsageLog
from agent_cli.system import signals
from agent_cli.terminal.formatting import columns, result_extras
from agent_cli.terminal.frontend import TerminalFrontend
from agent_cli.terminal.streams import Streams, emit, emit_json, tell
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import toolbox_names
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.text import CHARACTERS_PER_TOKEN, one_line

_CALL = Call("by hand", "", "")


class ToolCommands:
    def __init__(self, options: Options) -> None:
        self._streams = Streams()
        self._frontend = TerminalFrontend(self._streams)
        self._workspace = Workspace(options)
        self._notices = self._workspace.notices
        self._settings = self._workspace.settings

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

    def run_tool(self, name: str, words: list[str], *, as_csv: bool) -> int:
        """Print the whole value, as a script would get it, and return the exit code."""
        out, err = self._streams.out, self._streams.err
        with self._streams.capturing(partial(tell, err)), debugging(self._streams):
            result = signals.run(self._call(name, words))
        is_whole = result.status == "ok" and not result.partial
        if not as_csv:
            emit_json(out, result.value)
        elif is_whole:
            emit(out, _as_csv(name, result))
        if result.status != "ok" and (as_csv or not out.isatty()):
            tell(err, f"agent: {result.error}")
        if result.rendered and not result.own_words and result.rendered != result.value:
            tell(err, f"The model reads:\n{result.rendered}")
        event = result_event(_CALL, result)
        if err.isatty() and isinstance(result.screen, dict) and "chart" in result.screen:
            self._draw(event)
        for line in [*result.notes.values(), *result_extras(event)]:
            emit(err, f"{line}\n")
        return 0 if is_whole else 1

    def _draw(self, result: ToolResult) -> None:
        from agent_cli.terminal.render.painter import Painter
        from agent_cli.terminal.render.tables import result_block

        painter = Painter(self._streams.err)
        for part in result_block(result, painter.console.width, None):
            print(*painter.lines(part), sep="\n", file=self._streams.err, flush=True)

    async def _describe(self, name: str | None) -> list[Json]:
        async with self._loaded(name) as (tools, policy):
            toolset = tools.toolset
            rows = []
            for tool in [toolset.find(name)] if name else toolset.all.values():
                spec = vars(as_sent(tool.spec, self._settings.llm))
                tokens = len(to_json(spec)) // CHARACTERS_PER_TOKEN
                about = {
                    "source": tool.source,
                    "consent": describe_approval(policy, tool),
                    "tokens": tokens,
                }
                rows.append(spec | about)
            return rows

    async def _call(self, name: str, words: list[str]) -> ToolMessage:
        async with self._loaded(name) as (tools, policy), AsyncExitStack() as cleanup:
            tool = tools.toolset.find(name)
            approvals = Approvals(
                inform=self._notices.inform, save_rules=self._workspace.save_rules
            )
            context = self._context(tools, cleanup)
            if (keyboard := self._streams.keyboard) is not None:
                from agent_cli.terminal.line_screen import LineScreen

                self._frontend.screen = LineScreen(self._streams, self._streams.err, keyboard)
                cleanup.callback(setattr, self._frontend, "screen", None)
                approvals.ask = self._frontend.approve
                context = replace(context, ask_user=self._frontend.ask)
            conversation = Conversation()
            hooks: list[Hook] = [PermissionCheck(policy, approvals)]
            if tools.hooks:
                from agent_cli.user_hooks.session import UserHooks

                users = UserHooks(
                    conversation, inform=self._notices.inform, warn=self._notices.warn
                )
                cleanup.push_async_callback(users.end, "other")
                outer, inner = users.chain(tools.hooks, policy, context)
                hooks = [*outer, *hooks, *inner]
            pending = PendingCall(
                call=replace(_CALL, name=tool.name, arguments=to_json(_arguments(words, tool))),
                tools=tools.toolset.all,
                context=context,
                turn=TurnContext(conversation=conversation, emit=self._frontend.show),
                limits=replace(call_limits(self._settings, None), result_bytes=MAX_RESULT_BYTES),
            )
            return await run_with_nested_calls([MaskGuard(), *hooks], pending)

    def _context(self, tools: LoadedTools, cleanup: AsyncExitStack) -> CallContext:
        workspace, inform = self._workspace, self._notices.inform
        context = replace(workspace.call_context(self._settings), sources=tools.toolset.sources)
        if not self._settings.embedding_model:
            return context
        from agent_cli.assistant.connector import Connector, ResolvedModel

        connector = Connector(workspace.config, workspace.environment, inform, None, None)
        cleanup.callback(connector.close)
        if embedder := connector.embedder(ResolvedModel(workspace.overrides, self._settings)):
            cleanup.push_async_callback(embedder.aclose)
        budget = Budget(self._settings.loop, UsageLog(inform, workspace.environment.cwd).record)
        return replace(context, embedder=embedder, spend=budget.spend, check_budget=budget.check)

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
                tools = await loader.load(settings, replace(workspace.options, overrides=overrides))
                policy = policies.build(settings, overrides, tools)
                self._notices.raise_if_strict(strict=settings.strict)
                await self._notices.deliver(self._frontend.show)
                signals.resume_collection()
                yield tools, policy
            finally:
                await self._notices.deliver(self._frontend.show)


def _as_csv(name: str, result: ToolMessage) -> str:
    """The rows of a query, or a list of objects."""
    from agent_cli.sources.databases.export import to_csv
    from agent_cli.sources.databases.rows import with_all_decimals

    match result.value:
        case {"columns": list(headings), "rows": list(rows)}:
            return to_csv(headings, with_all_decimals(rows, result.screen))
        case list(records) if all(isinstance(record, dict) for record in records):
            headings = list({key: None for record in records for key in record})
            return to_csv(headings, [list(map(record.get, headings)) for record in records])
    raise UsageError(f"{name} ran, but gave no rows. Drop --csv to see what it gives.")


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
