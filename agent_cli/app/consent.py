"""Decides whether a tool that needs consent may run."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from agent_cli.config.settings import Settings
from agent_cli.text import tool_name
from agent_cli.tooling.runner import Question, Runner


@dataclass(frozen=True)
class Answer:
    allowed: bool
    always: bool = False
    reason: str = ""


@dataclass
class Gate:
    warn: Callable[[str], None]
    allow_all: bool = False
    ask: Callable[[Question], Awaitable[Answer]] | None = None
    """None when there is nobody to ask."""
    always: set[str] = field(default_factory=set)
    """The tools that the user has allowed for this conversation."""
    _warned: set[str] = field(default_factory=set)

    def runner(self, settings: Settings) -> Runner:
        consent = partial(self._refusal, settings.allow)
        return Runner(consent, settings.tool_timeout, settings.max_result_bytes)

    async def _refusal(self, allowed: Collection[str], question: Question) -> str | None:
        name = question.tool
        if self.allow_all or name in self.always or name in map(tool_name, allowed):
            return None
        if not self.ask:
            if name not in self._warned:
                self._warned.add(name)
                self.warn(f"{name} needs consent, and did not run. Add --allow {name} or --yes.")
            return f"{name} needs the user's consent, and nobody is there to give it."
        answer = await self.ask(question)
        if answer.always:
            self.always.add(name)
        if answer.allowed:
            return None
        return "The user refused this call" + (f": {answer.reason}" if answer.reason else ".")
