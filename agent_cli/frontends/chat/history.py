"""What was typed in earlier chats."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from agent_cli.secrets import redact


class PrivateHistory(FileHistory):
    """Readable by its owner alone, free of keys, and never a reason to fail."""

    def __init__(self, path: Path, *, save: bool) -> None:
        super().__init__(path)
        self._path, self._save = path, save

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        if self._save:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
                super().store_string(redact(string))
