"""Every call passes here, and is run, asked about or denied."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.messages import Json
from agent_cli.text import suggest, tool_name
from agent_cli.tooling import threads
from agent_cli.tooling.tool import AnyTool


class DeniedError(ToolError):
    """A rule or the user has refused the call."""


@dataclass(frozen=True)
class Question:
    tool: str
    arguments: Json
    preview: str = ""
    rules: tuple[str, ...] = ()
    """What "always" would allow. Empty if no rule could cover this call."""


@dataclass(frozen=True)
class Decision:
    allowed: bool
    always: bool = False
    reason: str = ""


@dataclass(kw_only=True)
class Consent:
    """Who can be asked, and what they have said. It outlives a change of settings."""

    warn: Callable[[str], None]
    allow_all: bool = False
    ask: Callable[[Question], Awaitable[Decision]] | None = None
    """None when there is nobody to ask."""
    granted: list[str] = field(default_factory=list)
    """The rules that the user has added for this conversation."""
    warned: set[str] = field(default_factory=set)
    one_question: asyncio.Lock = field(default_factory=asyncio.Lock)


class Permissions:
    def __init__(
        self, consent: Consent, root: Path, allow: Sequence[str] = (), deny: Sequence[str] = ()
    ) -> None:
        self._consent, self._root = consent, root
        self._allow, self._deny = list(map(tool_name, allow)), list(map(tool_name, deny))

    def mistakes(self, tools: Collection[str]) -> list[str]:
        """A sentence for each rule that names none of these tools."""
        unknown = (name for name in (*self._allow, *self._deny) if name not in tools)
        return [f"The rule {name} names no tool. {suggest(name, tools)}" for name in unknown]

    def describe(self, tool: AnyTool) -> str:
        """In a word, whether the tool asks."""
        if tool.confirm and tool.name in self._allow:
            return "allowed"
        return "sometimes" if callable(tool.confirm) else "asks" if tool.confirm else "no"

    async def check(self, tool: AnyTool, arguments: Json, keywords: Json) -> None:
        """Returns if the call may run, and raises DeniedError if not."""
        consent, name = self._consent, tool.name
        if name in self._deny:
            raise DeniedError(f"A rule of the user's denies {name}.")
        confirm = tool.confirm
        if not (await threads.call(confirm, keywords) if callable(confirm) else confirm):
            return
        async with consent.one_question:
            preview = await threads.call(tool.preview, keywords) if tool.preview else ""
            if consent.allow_all or name in (*consent.granted, *self._allow):
                return
            if not consent.ask:
                if name not in consent.warned:
                    consent.warned.add(name)
                    consent.warn(
                        f"{name} needs consent, and did not run. Add --allow {name} or --yes."
                    )
                raise DeniedError(
                    f"{name} needs the user's consent, and nobody is there to give it."
                )
            decision = await consent.ask(
                question := Question(name, arguments, str(preview), (name,))
            )
        if decision.always:
            consent.granted += question.rules
        if not decision.allowed:
            reason = f": {decision.reason}" if decision.reason else "."
            raise DeniedError(f"The user refused this call{reason}")
