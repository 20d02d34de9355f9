"""Asks the user whether a call may run, and remembers the answers that were "always"."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from agent_cli.errors import DeniedError
from agent_cli.util.json_values import Json
from agent_cli.util.option_names import advice
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass(kw_only=True)
class ApprovalRequest:
    call_id: str
    tool: str
    arguments: Json
    preview: str = ""
    """What the call would do, such as the diff of an edit, or that it leaves the sandbox."""
    rules: tuple[str, ...] = ()
    """The rules that "always" would add. Empty if no rule could cover this call."""


@quick_dataclass
class Approval:
    """The user's answer to a request."""

    allowed: bool
    always: bool = False
    """Add the request's rules for the rest of the conversation."""
    save: bool = False
    """Also keep those rules for this project."""
    reason: str = ""
    """Why the call is refused. The model is told."""


@dataclass(kw_only=True)
class Approvals:
    """Who approves the calls of one conversation. It outlives a change of settings."""

    ask: Callable[[ApprovalRequest], Awaitable[Approval]] | None = None
    """None when there is nobody to ask."""
    inform: Callable[[str], None] = lambda message: None
    """Tells the user of a call that nobody could be asked about."""
    save_rules: Callable[[Sequence[str]], None] = lambda rules: None
    granted: list[str] = field(default_factory=list)
    """The rules that the user has added in this conversation."""
    question_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a question is open, so that the user gets one at a time."""

    async def require(self, request: ApprovalRequest) -> None:
        """Return if the user approves the call, and raise DeniedError if not."""
        if not self.ask:
            self.inform(_explain_missing_approval(request))
            raise DeniedError(
                f"{request.tool} needs the user's approval, and nobody is there to give it."
            )
        approval = await self.ask(request)
        if not approval.allowed:
            reason = f": {approval.reason}" if approval.reason else "."
            raise DeniedError(f"The user refused this call{reason}")
        if approval.save:
            self.save_rules(request.rules)
        if approval.always:
            self.granted += request.rules


def _explain_missing_approval(request: ApprovalRequest) -> str:
    rules = list(request.rules) or [request.tool]
    flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in rules)
    remedy = advice(command=f"Add {flags} or --yes.", api=f"Pass allow={rules} or `approve`.")
    return f"{request.tool} needs approval, and did not run. {remedy}"
