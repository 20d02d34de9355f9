"""What a front end provides to an Assistant."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from agent_cli.assistant.attachments import Attachment
from agent_cli.events import Event
from agent_cli.permissions.approval import Approval, ApprovalRequest
from agent_cli.system.threads import in_thread
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.assistant.connector import Reporting

T = TypeVar("T")


@quick_dataclass
class Draft:
    """What the user wants to send."""

    text: str
    attachments: Sequence[Attachment] = ()
    typed: str = ""
    """The part of the text that the user typed. A URL in it is fetched with no question."""


class Frontend:
    """Shows events, and speaks for the user. By default nobody is there, and nothing is shown."""

    can_approve = False
    """Whether `approve` reaches anyone. If not, a call that needs approval is denied."""
    can_ask = False
    """Whether `ask` reaches anyone."""
    shows_details = True
    """Whether it wants the events ToolPreview and CallProgress, which are for a screen."""

    async def show(self, event: Event) -> None:
        """Take an event. The turn waits until this returns."""

    async def approve(self, request: ApprovalRequest) -> Approval:
        """Ask whether a call may run. Only one question is open at a time."""
        return Approval(allowed=False)

    async def ask(self, question: str, choices: Sequence[str] = ()) -> str:
        """Put a question to the user. The answer is one of the choices, or any other text."""
        return ""

    def take_steering(self) -> Draft | None:
        """What the user has said since the turn began, if anything."""
        return None

    async def run_blocking(self, work: Callable[[], T]) -> T:
        """Run a slow step of opening, such as a key command or the import of plugins."""
        return await in_thread(work)

    def connecting(self) -> "AbstractContextManager[Reporting | None]":
        """Entered while the model is prepared.

        It yields a `Reporting`, which is entered only if a local server must start. With None, no
        model is downloaded.
        """
        return nullcontext()
