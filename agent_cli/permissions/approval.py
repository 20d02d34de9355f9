"""Asks the user whether a call may run, and remembers the answers that were "always"."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from agent_cli.errors import DeniedError
from agent_cli.util.json_values import Json

MAKE_IT_DIRECTLY = (
    "A call inside a script or a subagent cannot wait for approval, so the main assistant must "
    "make this call directly."
)


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    call_id: str
    tool: str
    arguments: Json
    preview: str = ""
    """What the call would do, such as the diff of an edit."""
    warning: str = ""
    """What the arguments do not show, such as where a link leads, or that it leaves the sandbox."""
    rules: tuple[str, ...] = ()
    """The rules that "always" would add. Empty if no rule could cover this call."""
    editable: str = ""
    """The argument that is a command, which the user may change before it runs."""
    real_path: str = ""
    """The file that the call would write, or else read, with all links followed."""


@dataclass(frozen=True)
class Approval:
    """The user's answer to a request."""

    allowed: bool
    always: bool = False
    """Add the request's rules for the rest of the conversation."""
    save: bool = False
    """Also keep those rules for this project."""
    reason: str = ""
    """Why the call is refused. The model is told."""
    arguments: Json | None = None
    """What to run the call with, if the user has edited it. It is checked again."""


@dataclass(kw_only=True)
class Approvals:
    """Who approves the calls of one conversation. It outlives a change of settings."""

    ask: Callable[[ApprovalRequest], Awaitable[Approval]] | None = None
    """None when there is nobody to ask."""
    defer: Callable[[ApprovalRequest], Awaitable[NoReturn]] | None = None
    """Saves a question for later, and raises to stop the turn. None where no call can wait."""
    inform: Callable[[str], None] = lambda message: None
    """Tells the user of a call that nobody could be asked about."""
    save_rules: Callable[[Sequence[str]], None] = lambda rules: None
    granted: list[str] = field(default_factory=list)
    """The rules that the user has added in this conversation."""
    approved: dict[str, Json] = field(default_factory=dict)
    """The arguments of each call that waited and is now approved, by its id. Each serves once."""
    typed_urls: set[str] = field(default_factory=set)
    """The URLs that the user typed, which are fetched with no question."""
    question_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a question is open, so that the user gets one at a time."""

    def accept(self, request: ApprovalRequest, answer: Approval) -> None:
        """Take up the user's answer. Raises DeniedError if it is a refusal."""
        if not answer.allowed:
            reason = f": {answer.reason}" if answer.reason else "."
            raise DeniedError(f"The user refused this call{reason}")
        if answer.save:
            self.save_rules(request.rules)
        if answer.always:
            self.granted += request.rules
