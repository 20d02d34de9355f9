"""`agent doctor`: checks each part in turn. A failure's own message says how to fix it."""

import random
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session
from agent_cli.assistant.tool_loader import ToolLoader
from agent_cli.assistant.workspace import NOT_TRUSTED, Workspace
from agent_cli.errors import AgentError
from agent_cli.events import Event, Notice, ReplyEnd, Usage
from agent_cli.sandbox.sandbox import Sandbox
from agent_cli.system import paths, signals
from agent_cli.terminal.frontend import TerminalFrontend
from agent_cli.terminal.streams import Streams, tell
from agent_cli.tooling.tool import tool
from agent_cli.util import network
from agent_cli.util.text import pluralize, suggest

_PLAIN_RUN: dict[str, object] = {
    "fallback": None,
    "system": None,
    "tool_choice": "auto",
    "subagents": False,
    "sandbox": False,
    "strict": False,
    "plan": False,
    "mode": "ask",
    "provider_tools": [],
    "wait_for_approval": False,
    "check": None,
    "only_tools": None,
    "max_steps": 4,
}
# A hosted cache takes no prompt under its minimum, which is up to 4,096 tokens.
_FILLER = "This line only fills the prompt. " * 750


class Doctor(TerminalFrontend):
    def __init__(self, options: Options) -> None:
        super().__init__(Streams(), yes=options.approve_all)
        self._options = options
        self._failed: set[str] = set()
        self._reported: set[str] = set()
        self._last_usage = Usage()
        self._visitors = random.randrange(100, 1000)

    def run(self) -> int:
        """Print a line for each check, and return the exit code."""
        with self._checking("config"):
            workspace = Workspace(replace(self._options, fresh_sources=True))
            plain = Workspace(self._plain_options())
            profile = plain.overrides.profile_name(plain.config) or "none"
            missing = "" if paths.config_file().exists() else " (no such file yet)"
            self._say("ok", "config", f"{paths.config_file()}{missing}, profile {profile}")
        if self._failed:
            return 1
        self._check_project(workspace)
        self._check_sandbox(workspace)
        with self._checking("plugins"):
            signals.run(self._check_plugins(workspace))
        with self._checking("server" if plain.settings.llm.endpoint.starts_server else "key"):
            signals.run(self._check_model(plain))
        return 1 if self._failed else 0

    async def show(self, event: Event) -> None:
        if isinstance(event, ReplyEnd):
            self._last_usage = event.usage
        elif isinstance(event, Notice) and event.message not in self._reported:
            self._say("note", "", event.message)

    def _plain_options(self) -> Options:
        @tool(mutates=False)
        def count_visitors(city: str = "") -> dict[str, object]:
            """Get the number of visitors in a city today."""
            return {"city": city, "visitors": self._visitors}

        return replace(
            self._options,
            overrides=self._options.overrides.changed(**_PLAIN_RUN, toolbox=[], tools=[]),
            functions=[count_visitors],
            sources=(),
            variables=None,
            user_hooks=False,
            configured_tools=False,
        )

    def _check_project(self, workspace: Workspace) -> None:
        project = workspace.project
        if not project:
            self._say("ok", "project", "has no config, tools or skills of its own")
        elif project.is_trusted:
            self._say("ok", "project", f"{project.root} is trusted")
        else:
            self._say("note", "project", f"{project.root} is not trusted. Run `agent trust`.")
            self._reported.add(NOT_TRUSTED)

    def _check_sandbox(self, workspace: Workspace) -> None:
        wanted = workspace.settings.permissions
        writable = [workspace.environment.path(directory) for directory in wanted.add_dir]
        try:
            sandbox = Sandbox(
                workspace.environment, workspace.root, writable, wanted.sandbox_network
            )
            with sandbox:
                state = str(sandbox) if wanted.sandbox else "works; --sandbox turns it on"
            self._say("ok", "sandbox", state)
        except AgentError as error:
            self._say("FAIL" if wanted.sandbox else "note", "sandbox", str(error))

    async def _check_plugins(self, workspace: Workspace) -> None:
        async def report(event: Event) -> None:
            if isinstance(event, Notice) and event.message not in self._reported:
                self._say("FAIL" if event.warning else "note", "plugins", event.message)

        async with aclosing(ToolLoader(workspace, self)) as loader:
            try:
                tools = await loader.load(workspace.settings, workspace.options)
            finally:
                await workspace.notices.deliver(report)
        if "plugins" not in self._failed:
            found = pluralize(len(tools.toolset.all), "tool")
            self._say("ok", "plugins", f"{found}; yours go in {paths.tools_dir()}")

    async def _check_model(self, workspace: Workspace) -> None:
        """Some endpoints have no list, or list other names, so the round trip has the last word."""
        async with Assistant.open(workspace, self) as assistant:
            source = assistant.key_source
            self._say("ok", "key", f"found in {source}" if source else "none is sent")
            self._say("ok", "wire", assistant.settings.llm.endpoint.wire)
            doubt = await self._check_list(assistant)
            works = True
            try:
                outcome = await self._round_trip(assistant)
            except AgentError as error:
                outcome = str(error)
                works = False
        if doubt:
            self._say("note" if works else "FAIL", *doubt)
        self._say("ok" if works else "FAIL", "round trip", outcome)
        if works:
            self._check_cache(self._last_usage)

    async def _check_list(self, assistant: Assistant) -> tuple[str, str] | None:
        """Returns the name and message of a check that is in doubt, if one is."""
        endpoint = assistant.settings.llm.endpoint
        try:
            listed = [info.id for info in await assistant.list_models()]
        except AgentError as error:
            return "endpoint", str(error)
        self._say("ok", "endpoint", f"{endpoint.base_url} lists {pluralize(len(listed), 'model')}")
        if not endpoint.is_among(listed):
            return "model", f"'{endpoint.model}' is not listed. {suggest(endpoint.model, listed)}"
        self._say("ok", "model", endpoint.model)
        return None

    async def _round_trip(self, assistant: Assistant) -> str:
        llm = assistant.model_in_use
        question = "How many visitors are in Oslo today? Use the tool."
        is_hosted = llm.quirks.price_list or not network.is_loopback(llm.endpoint.base_url)
        if is_hosted and (llm.facts.context_window or len(_FILLER)) >= len(_FILLER):
            question = f"{_FILLER}\n\n{question}"
        async with (
            assistant.batch() as batch,
            await Session.open(assistant, self, batch=batch) as session,
        ):
            result = await session.send(question)
        if result.error:
            raise AgentError(result.error["message"])
        if not any(call["status"] == "ok" for call in result.tool_calls):
            raise AgentError(
                "The model answered without a valid call of the tool. Choose a model that calls "
                "tools. llama.cpp needs --jinja for it, and vLLM --enable-auto-tool-choice."
            )
        if str(self._visitors) in result.answer:
            return f"{result.model} called a tool and answered from its result"
        return f"{result.model} called a tool and answered but did not quote its result"

    def _check_cache(self, usage: Usage) -> None:
        if usage.cached_tokens:
            share = f"{usage.cached_tokens:,} of its {usage.input_tokens or 0:,} tokens"
            self._say("ok", "cache", f"the second request hit the cache with {share}")
        elif usage.cached_tokens is None:
            self._say("note", "cache", "the endpoint does not say whether a request hit its cache")
        else:
            self._say("note", "cache", "the second request missed the cache")

    @contextmanager
    def _checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except AgentError as error:
            self._say("FAIL", name, str(error))

    def _say(self, verdict: str, name: str, message: str) -> None:
        if verdict == "FAIL":
            self._failed.add(name)
        self._reported.add(message)
        tell(self.streams.out, f"{verdict:<5}{name:<12}{message}", hang=" " * 17)
