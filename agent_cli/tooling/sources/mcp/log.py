"""The end of a server's stderr, kept off the screen in a private file."""

import asyncio
from contextlib import suppress

from agent_cli.config import paths
from agent_cli.secrets import redact
from agent_cli.text import printable, tool_name

_KEPT_CHARACTERS = 100_000
_QUOTED_CHARACTERS = 1000
_SAVE_DELAY_SECONDS = 1


class Log:
    def __init__(self, server: str) -> None:
        self._path = paths.data_dir() / "logs" / f"mcp-{tool_name(server)}.log"
        self._text = ""
        self._next_save: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        # Redacted after joining and before cutting, since either can split a key.
        self._text = redact(self._text + text)[-_KEPT_CHARACTERS:]
        if not self._next_save:
            self._next_save = asyncio.get_running_loop().call_later(_SAVE_DELAY_SECONDS, self.save)

    def save(self) -> None:
        if self._next_save:
            self._next_save.cancel()
            self._next_save = None
            with suppress(OSError):  # A full disk is no reason to lose the server.
                paths.write_privately(self._path, self._text)

    def tail(self) -> str:
        """The last lines and where to find more, to end a message with."""
        if not (text := self._text.strip()):
            return ""
        return f"\nIts log, {self._path}, ends with:\n{printable(text[-_QUOTED_CHARACTERS:])}"
