"""What every way of drawing on a terminal offers."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TextIO

from agent_cli.frontends.streams import Streams

if TYPE_CHECKING:
    from agent_cli.frontends.render.transcript import Transcript
    from agent_cli.tooling.permissions import Decision, Question

FRAME_SECONDS = 0.05
_MOST_NOTES = 200


class Screen(ABC):
    def __init__(self, streams: Streams, terminal: TextIO) -> None:
        self.streams, self.terminal = streams, terminal
        self._notes = deque[tuple[str, str]](maxlen=_MOST_NOTES)

    @cached_property
    def transcript(self) -> "Transcript":
        """Made when first needed, so that a prompt need not wait for Rich."""
        from agent_cli.frontends.render.transcript import Transcript

        return Transcript(self.terminal)

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        with self.streams.capturing(lambda line: self._notes.append((line, "dim"))):
            async with self._drawing():
                frames = asyncio.create_task(self._frames())
                try:
                    yield
                finally:
                    frames.cancel()
                    self.show_notes()

    def warn(self, message: str) -> None:
        """Safe on any thread."""
        self._notes.append((message, "yellow"))

    def show_notes(self) -> None:
        while self._notes:
            self.transcript.say(*self._notes.popleft())

    @abstractmethod
    async def ask(self, label: str) -> str:
        """A line that the user typed after seeing the label, and never before."""

    async def consent(self, question: "Question") -> "Decision":
        from agent_cli.frontends.render.calls import question_block
        from agent_cli.tooling.permissions import Decision

        self.transcript.add([question_block(question)])
        while True:
            typed = await self.ask("Allow? y, n [reason] or a (always): ")
            word, _, reason = typed.strip().partition(" ")
            word = word.lower().rstrip(",.:")
            if word in ("y", "yes", "a", "always") and not reason:
                if always := word.startswith("a"):
                    self.transcript.say(f"{question.tool} now runs without asking.", "dim")
                return Decision(allowed=True, always=always)
            if word in ("n", "no"):
                return Decision(allowed=False, reason=reason.strip())
            self.transcript.say("Answer y, n or a, and press Enter.", "dim")

    @abstractmethod
    def _drawing(self) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    def _frame(self) -> None: ...

    async def _frames(self) -> None:
        while True:
            await asyncio.sleep(FRAME_SECONDS)
            self.show_notes()
            self._frame()
