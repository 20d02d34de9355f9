"""The checks of `agent doctor`. Each failure's own message says how to mend it."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.catalog import live_models
from agent_cli.assistant.connector import Connector, Ready
from agent_cli.cli import running, wiring
from agent_cli.cli.options import ToolOptions, Where
from agent_cli.config import file, paths
from agent_cli.config.file import Config
from agent_cli.config.keys import key_source
from agent_cli.config.resolve import resolve
from agent_cli.config.settings import Settings
from agent_cli.core.conversation import Conversation
from agent_cli.errors import AgentError
from agent_cli.events import Result
from agent_cli.frontends.streams import Streams, tell
from agent_cli.text import counted, suggest
from agent_cli.tooling.permissions import Consent
from agent_cli.tooling.tool import tool
from agent_cli.tooling.toolset import Toolset


class Checkup:
    def __init__(self, where: Where, tools: ToolOptions) -> None:
        self._where, self._tools, self._streams = where, tools, Streams()
        self._failed: set[str] = set()

    def run(self) -> int:
        with self._check("config"):
            config, choice = file.load(), wiring.choice_from(self._where, self._tools)
            settings, profile = resolve(config, choice), choice.profile_name(config)
            exists = "" if paths.config_file().exists() else " (no such file yet)"
            self._say("ok", "config", f"{paths.config_file()}{exists}, profile {profile or 'none'}")
        if self._failed:
            return 1
        with self._check("plugins"):
            running.run(self._plugins(config, settings))
        with closing(Connector(config, lambda note: self._say("note", "", note))) as connector:
            with self._check(step := "server" if settings.starts_server else "key"):
                ready = wiring.prepare(connector, choice, self._streams, yes=self._tools.yes)
                found = f"found in {key_source(settings)}" if ready.key else "none is sent"
                self._say("ok", "key", found)
            if step not in self._failed:
                running.run(self._endpoint(connector, ready))
        return 1 if self._failed else 0

    async def _plugins(self, config: Config, settings: Settings) -> None:
        toolset = wiring.toolset_from(config, self._tools, lambda why: self._fail("plugins", why))
        try:
            await toolset.load(settings)
        finally:
            await toolset.close()
        if "plugins" not in self._failed:
            self._say(
                "ok",
                "plugins",
                f"{counted(len(toolset.all), 'tool')}; yours go in {paths.tools_dir()}",
            )

    async def _endpoint(self, connector: Connector, ready: Ready) -> None:
        """Some endpoints have no list, or list other names, so the round trip has the last word."""
        settings, doubt = ready.settings, None
        try:
            listed = [info.id for info in await live_models(connector, ready)]
            self._say(
                "ok", "endpoint", f"{settings.base_url} lists {counted(len(listed), 'model')}"
            )
            if settings.is_among(listed):
                self._say("ok", "model", settings.model)
            else:
                doubt = (
                    "model",
                    f"'{settings.model}' is not listed. {suggest(settings.model, listed)}",
                )
        except AgentError as error:
            doubt = "endpoint", str(error)
        try:
            outcome, works = await _round_trip(connector, ready), True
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
            self._fail(name, str(error))

    def _fail(self, name: str, message: str) -> None:
        self._say("FAIL", name, message)

    def _say(self, verdict: str, name: str, message: str) -> None:
        if verdict == "FAIL":
            self._failed.add(name)
        tell(self._streams.out, f"{verdict:<5}{name:<12}{message}", hang=" " * 17)


async def _round_trip(connector: Connector, ready: Ready) -> str:
    visitors = random.randrange(100, 1000)

    @tool
    def count_visitors(city: str = "") -> dict[str, object]:
        """Get the number of visitors in a city today."""
        return {"city": city, "visitors": visitors}

    settings = replace(
        ready.settings, fallback=None, system=None, tool_choice="auto", subagents=False, max_steps=4
    )
    toolset, conversation = Toolset([count_visitors]), Conversation()
    async with Assistant(
        connector, replace(ready, settings=settings), toolset, Consent(warn=print)
    ) as assistant:
        conversation.add(assistant.message("How many visitors are in Oslo today? Use the tool."))
        *_, result = [event async for event in assistant.turn(conversation).run()]
    assert isinstance(result, Result)
    if result.error:
        raise AgentError(result.error["message"])
    if not any(call["status"] == "ok" for call in result.tool_calls):
        raise AgentError(
            "The model answered without a valid call of the tool. Choose a model that calls "
            "tools. llama.cpp needs --jinja for it, and vLLM --enable-auto-tool-choice."
        )
    used = "from its result" if str(visitors) in result.answer else "but did not quote its result"
    return f"{result.model} called a tool and answered {used}"
