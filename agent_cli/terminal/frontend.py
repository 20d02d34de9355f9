"""What the front ends on a terminal have in common: notices, questions and blocking steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from agent_cli.assistant.frontend import Frontend
from agent_cli.events import Event, Notice
from agent_cli.permissions.approval import Approval, ApprovalRequest
from agent_cli.system import signals
from agent_cli.terminal.screen import Screen
from agent_cli.terminal.setup_reporter import SetupReporter
from agent_cli.terminal.streams import Streams, tell

T = TypeVar("T")


class TerminalFrontend(Frontend):
    """Shows notices on standard error, and asks its questions on a screen if it has one."""

    def __init__(self, streams: Streams, *, yes: bool = False, quiet: bool = False) -> None:
        self.streams = streams
        self.quiet = quiet
        self.screen: Screen | None = None
        self._yes = yes

    async def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.notify(event.message, even_if_quiet=event.warning)

    def notify(self, message: str, *, even_if_quiet: bool = False) -> None:
        """Show a line to the user. It is safe on any thread."""
        if self.screen:
            self.screen.warn(message)
        elif even_if_quiet or not self.quiet:
            tell(self.streams.err, f"agent: {message}")

    async def approve(self, request: ApprovalRequest) -> Approval:
        assert self.screen
        return await self.screen.approve(request)

    async def ask(self, question: str, choices: Sequence[str] = ()) -> str:
        assert self.screen
        return await self.screen.ask_question(question, choices)

    async def run_blocking(self, work: Callable[[], T]) -> T:
        """On the main thread, where Ctrl-C can stop a download and a plugin expects to load."""
        return await signals.on_main_thread(work)

    @contextmanager
    def connecting(self) -> Iterator[SetupReporter]:
        with self.streams.uncaptured():  # A key command may ask for a password.
            yield SetupReporter(self.streams, yes=self._yes)
