"""`agent doctor`. Each failure's own message says how to mend it."""

import random
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.options import Options
from agent_cli.assistant.workspace import Workspace
from agent_cli.config import paths
from agent_cli.config.keys import key_source
from agent_cli.config.resolve import resolve
from agent_cli.errors import AgentError
from agent_cli.frontends import running
from agent_cli.frontends.setup_reporter import SetupReporter
from agent_cli.frontends.streams import Streams, tell
from agent_cli.text import counted, suggest
from agent_cli.tooling.permissions import Consent
from agent_cli.tooling.tool import tool

_PLAIN_RUN = {"fallback": None, "system": None, "tool_choice": "auto", "subagents": False}


class Doctor:
    def __init__(self, options: Options, *, yes: bool) -> None:
        self._options, self._yes, self._streams = options, yes, Streams()
        self._failed: set[str] = set()
        self._visitors = random.randrange(100, 1000)

    def run(self) -> int:
        with self._check("config"):
            assistant = self._assistant()
            profile = assistant.choice.profile_name(assistant.config)
            exists = "" if paths.config_file().exists() else " (no such file yet)"
            self._say("ok", "config", f"{paths.config_file()}{exists}, profile {profile or 'none'}")
        if self._failed:
            return 1
        with self._check("plugins"):
            running.run(self._plugins())
        endpoint = assistant.settings.llm.endpoint
        with closing(assistant), self._check("server" if endpoint.starts_server else "key"):
            key = assistant.connect(SetupReporter(self._streams, yes=self._yes)).key
            self._say("ok", "key", f"found in {key_source(endpoint)}" if key else "none is sent")
            running.run(self._endpoint(assistant))
        return 1 if self._failed else 0

    def _assistant(self) -> Assistant:
        @tool(mutates=False)
        def count_visitors(city: str = "") -> dict[str, object]:
            """Get the number of visitors in a city today."""
            return {"city": city, "visitors": self._visitors}

        choice = self._options.choice.changed(**_PLAIN_RUN, max_steps=4, toolbox=[], tools=[])
        options = Options(choice=choice, functions=[count_visitors], configured_tools=False)
        return Assistant(options, Consent(warn=lambda note: self._say("note", "", note)))

    async def _plugins(self) -> None:
        consent = Consent(warn=lambda why: self._say("FAIL", "plugins", why))
        async with aclosing(Workspace(self._options, consent)) as workspace:
            choice = workspace.choice
            toolset = await workspace.load(resolve(workspace.config, choice), choice)
        if "plugins" not in self._failed:
            found = counted(len(toolset.all), "tool")
            self._say("ok", "plugins", f"{found}; yours go in {paths.tools_dir()}")

    async def _endpoint(self, assistant: Assistant) -> None:
        """Some endpoints have no list, or list other names, so the round trip has the last word."""
        endpoint, doubt = assistant.settings.llm.endpoint, None
        try:
            listed = [info.id for info in await assistant.connector.models(assistant.connect())]
            self._say(
                "ok", "endpoint", f"{endpoint.base_url} lists {counted(len(listed), 'model')}"
            )
            if endpoint.is_among(listed):
                self._say("ok", "model", endpoint.model)
            else:
                doubt = (
                    "model",
                    f"'{endpoint.model}' is not listed. {suggest(endpoint.model, listed)}",
                )
        except AgentError as error:
            doubt = "endpoint", str(error)
        try:
            outcome, works = await _round_trip(assistant, self._visitors), True
        except AgentError as error:
            outcome, works = str(error), False
        if doubt:
            self._say("note" if works else "FAIL", *doubt)
        self._say("ok" if works else "FAIL", "round trip", outcome)

    @contextmanager
    def _check(self, name: str) -> Iterator[None]:
        try:
            yield
        except AgentError as error:
            self._say("FAIL", name, str(error))

    def _say(self, verdict: str, name: str, message: str) -> None:
        if verdict == "FAIL":
            self._failed.add(name)
        tell(self._streams.out, f"{verdict:<5}{name:<12}{message}", hang=" " * 17)


async def _round_trip(assistant: Assistant, visitors: int) -> str:
    async with assistant:
        question = assistant.message("How many visitors are in Oslo today? Use the tool.")
        result = await assistant.side_by_side().send(question)
    if result.error:
        raise AgentError(result.error["message"])
    if not any(call["status"] == "ok" for call in result.tool_calls):
        raise AgentError(
            "The model answered without a valid call of the tool. Choose a model that calls "
            "tools. llama.cpp needs --jinja for it, and vLLM --enable-auto-tool-choice."
        )
    used = "from its result" if str(visitors) in result.answer else "but did not quote its result"
    return f"{result.model} called a tool and answered {used}"
