"""Passes the user's lines, and the wish to stop, from the keyboard to the chat."""

import asyncio
import re
from collections import deque

NEXT_MODE = "/mode next"
"""What Shift-Tab sends."""

_COMMAND = re.compile(r"/([\w?-]*)(?:\s+(.*))?", re.DOTALL)


def as_command(line: str) -> tuple[str, str] | None:
    """A command's name and argument. None for a message, such as /etc/hosts or ` /help`."""
    if line.startswith("!"):
        return "!", line[1:].strip()
    match = _COMMAND.fullmatch(line)
    if not match:
        return None
    return match[1].lower(), (match[2] or "").strip()


async def interruptible(work: asyncio.Task[None]) -> None:
    """Wait for work that the user may cancel. Only the caller's own cancellation is raised."""
    try:
        await work
    except asyncio.CancelledError:
        caller = asyncio.current_task()
        if caller and caller.cancelling():
            raise


class Inbox:
    """The lines that the user has sent and the chat has not yet taken."""

    def __init__(self) -> None:
        self.lines = deque[str]()
        self.closed = False
        self.work: asyncio.Task[None] | None = None
        """The turn or command that Ctrl-C and Esc stop."""
        self.startup: asyncio.Task[None] | None = None
        """The opening of the chat, which only leaving stops. None once the chat is up."""
        self._changed = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return self.work is not None and not self.work.done()

    def put(self, line: str) -> None:
        self.lines.append(line)
        self._changed.set()

    def put_first(self, line: str) -> None:
        self.lines.appendleft(line)
        self._changed.set()

    def interrupt(self) -> bool:
        """Stop the running turn or command, and return whether there was one."""
        return self.work is not None and self.work.cancel()

    def close(self) -> None:
        """Stop whatever runs, and end the chat."""
        self.closed = True
        self.interrupt()
        if self.startup:
            self.startup.cancel()
        self._changed.set()

    async def next(self) -> str | None:
        """Wait for the next line. Return None once the user has left."""
        while not self.lines and not self.closed:
            self._changed.clear()
            await self._changed.wait()
        return None if self.closed else self.lines.popleft()

    def take_back(self) -> list[str]:
        """Remove and return the lines that wait. A change of mode still takes place."""
        taken = [line for line in self.lines if line != NEXT_MODE]
        self.lines = deque(line for line in self.lines if line == NEXT_MODE)
        return taken

    def take_messages(self) -> list[str]:
        """Remove and return the messages before the first command, which waits for its turn."""
        taken = []
        while self.lines and not as_command(self.lines[0]):
            taken.append(self.lines.popleft())
        return taken
