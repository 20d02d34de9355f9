"""The lines that the user has sent and the chat has not yet taken."""

import asyncio
import re
from collections import deque
from collections.abc import Callable

_COMMAND = re.compile(r"/([\w?-]*)(?:\s+(.*))?", re.DOTALL)


def as_command(line: str) -> tuple[str, str] | None:
    """Its name and argument. A path such as /etc/hosts, or a leading space, makes a message."""
    if line.startswith("!"):
        return "!", line[1:].strip()
    match = _COMMAND.fullmatch(line)
    return (match[1].lower(), (match[2] or "").strip()) if match else None


async def interruptible(work: asyncio.Task[None]) -> None:
    """Wait for work that the user may cancel. Only the caller's own cancellation is raised."""
    try:
        await work
    except asyncio.CancelledError:
        if (own := asyncio.current_task()) and own.cancelling():
            raise


class Inbox:
    def __init__(self) -> None:
        self.lines = deque[str]()
        self.interrupt: Callable[[], bool] = lambda: False
        """Stops the work in hand, and says whether there was any."""
        self.closed = False
        self._changed = asyncio.Event()

    def put(self, line: str) -> None:
        self.lines.append(line)
        self._changed.set()

    def close(self) -> None:
        self.closed = True
        self.interrupt()
        self._changed.set()

    async def next(self) -> str | None:
        while not self.lines and not self.closed:
            self._changed.clear()
            await self._changed.wait()
        return None if self.closed else self.lines.popleft()

    def take_messages(self) -> list[str]:
        """The messages up to the first command, which waits for the turn to end."""
        taken = []
        while self.lines and not as_command(self.lines[0]):
            taken.append(self.lines.popleft())
        return taken
