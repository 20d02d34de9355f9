"""A screen that reads whole lines: for `agent ask`, and for a dumb terminal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TextIO

from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from agent_cli.system.terminal import discard_typed, read_typed
from agent_cli.terminal.screen import Screen
from agent_cli.terminal.streams import Streams, emit


class LineScreen(Screen):
    """Draws with Rich, and leaves the editing of a line to the terminal."""

    def __init__(self, streams: Streams, terminal: TextIO, keyboard: int | None) -> None:
        super().__init__(streams, terminal)
        self._keyboard = keyboard
        self._console = self.transcript.painter.console
        self._live: Live | None = None
        self._is_reading = False

    async def ask(self, label: str, start: str = "") -> str:
        assert self._keyboard is not None
        discard_typed(self._keyboard)
        answer = await self.read(label)
        if answer is None:  # The end of input refuses, and edits nothing.
            return "" if start else "no"
        return answer

    async def read(self, label: str) -> str | None:
        """Read a line, or all the lines of a paste. Return None at the end of input."""
        assert self._keyboard is not None
        self.flush()
        emit(self.terminal, label)
        typed = b""
        self._is_reading = True
        try:
            typed = await read_typed(self._keyboard)
        finally:
            self._is_reading = False
            if not typed.endswith(b"\n"):
                emit(self.terminal, "\n")
        if not typed:
            return None
        return typed.decode(self.terminal.encoding, "replace").removesuffix("\n")

    def flush(self) -> None:
        """Print the finished lines, and erase the unfinished ones."""
        self.show_notes()
        if self._live:
            self._live.update(Text())
            self._live.stop()
            self._live = None
        self.terminal.write(self.transcript.take())
        self.terminal.flush()

    @asynccontextmanager
    async def _drawing(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self.flush()

    def _draw_frame(self) -> None:
        if self._is_reading:
            return
        if not self._console.is_interactive:
            self.flush()
            return
        finished = self.transcript.take()
        unfinished = self.transcript.unfinished(max(self._console.height - 2, 2))
        if not self._live:
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(Text.from_ansi("\n".join(unfinished)), refresh=True)
        if finished:
            self._console.print(Segments([Segment(finished)]), crop=False)
