"""The base class of the screens, which redraw a transcript and put questions to the user."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TextIO

from agent_cli.permissions.approval import Approval, ApprovalRequest
from agent_cli.terminal.streams import Streams

if TYPE_CHECKING:
    from agent_cli.terminal.render.transcript import Transcript

_FRAME_SECONDS = 0.05
_MAX_PENDING_NOTES = 200


class _Note(NamedTuple):
    """A line from any thread, which waits for the next frame."""

    text: str
    style: str


class Screen(ABC):
    """Shows a transcript on a terminal. A subclass draws the frames and reads the keyboard."""

    def __init__(self, streams: Streams, terminal: TextIO) -> None:
        self.streams = streams
        self.terminal = terminal
        self._notes = deque[_Note](maxlen=_MAX_PENDING_NOTES)

    @cached_property
    def transcript(self) -> "Transcript":
        """What the screen shows. It is made on first use, so the prompt need not wait for Rich."""
        from agent_cli.terminal.render.transcript import Transcript

        return Transcript(self.terminal)

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        """Keep the screen up to date during the block, and show what tools print on it."""
        with self.streams.capturing(self.note):
            async with self._drawing():
                frames = asyncio.create_task(self._draw_frames())
                try:
                    yield
                finally:
                    frames.cancel()
                    self.show_notes()

    def note(self, text: str, style: str = "dim") -> None:
        """Show a line with the next frame. It is safe on any thread."""
        self._notes.append(_Note(text, style))

    def warn(self, message: str) -> None:
        self.note(message, "yellow")

    def show_notes(self) -> None:
        """Add the waiting warnings, and what tools have printed, to the transcript."""
        while self._notes:
            note = self._notes.popleft()
            self.transcript.say(note.text, note.style)

    @abstractmethod
    async def ask(self, label: str, start: str = "") -> str:
        """Read a line. Nothing that was typed before the label appeared is part of it.

        A screen that can edit a line begins it with `start`.
        """

    async def ask_question(self, question: str, choices: Sequence[str] = ()) -> str:
        """Put a question. A number picks one of the choices, and other text is a free answer."""
        self.transcript.question(question, choices)
        answer = await self.ask("A number, or your own answer: " if choices else "? ")
        by_number = {str(number): choice for number, choice in enumerate(choices, 1)}
        return by_number.get(answer.strip().removesuffix("."), answer)

    async def approve(self, request: ApprovalRequest) -> Approval:
        """Show the call, and ask until the user gives one of the possible answers."""
        self.transcript.approval(request)
        rules = ", ".join(request.rules)
        meanings = {"e": "edits the command"} if request.editable else {}
        if rules:
            meanings |= {
                "a": f"allows {rules} in this conversation",
                "s": "also saves that for this project",
            }
        if meanings:
            self.transcript.say(
                " · ".join(f"{key} {text}" for key, text in meanings.items()), "dim"
            )
        *offers, last = ["y", "n [reason]", *meanings]
        answers = f"{', '.join(offers)} or {last}"
        while True:
            typed = await self.ask(f"Allow? {answers}: ")
            word, _, reason = typed.strip().partition(" ")
            word = word.lower().rstrip(",.:")
            if word in ("n", "no"):
                return Approval(allowed=False, reason=reason.strip())
            if word in ("y", "yes") and not reason:
                return Approval(allowed=True)
            if word in ("a", "always", "s", "save") and rules and not reason:
                self.transcript.say(f"{rules} now runs without asking.", "dim")
                return Approval(allowed=True, always=True, save=word in ("s", "save"))
            if word not in ("e", "edit") or not request.editable or reason:
                self.transcript.say(f"Answer {answers}, and press Enter.", "dim")
            elif edited := await self._edited(request):
                return edited

    async def _edited(self, request: ApprovalRequest) -> Approval | None:
        """Let the user change the command. None if they leave it empty."""
        command = await self.ask("Run: ", str(request.arguments.get(request.editable, "")))
        if not command.strip():
            return None
        arguments = request.arguments | {request.editable: command}
        self.transcript.change_arguments(request.call_id, arguments)
        return Approval(allowed=True, arguments=arguments)

    @abstractmethod
    def _drawing(self) -> AbstractAsyncContextManager[None]:
        """Take over the terminal for the block, and leave only finished lines on it."""

    @abstractmethod
    def _draw_frame(self) -> None:
        """Print the lines that have been finished, and redraw the unfinished ones."""

    async def _draw_frames(self) -> None:
        while True:
            await asyncio.sleep(_FRAME_SECONDS)
            self.show_notes()
            self._draw_frame()
