"""Appends each entry of a conversation to its file as it happens."""

import fcntl
import os
import time
from collections.abc import Callable
from typing import Self

from agent_cli.assistant.store import records, shelf
from agent_cli.assistant.store.records import Chosen, Contents
from agent_cli.config.resolve import Choice
from agent_cli.core.conversation import Entry
from agent_cli.messages import UserMessage
from agent_cli.text import one_line

_WHERE_TO = ("provider", "base_url")


class Journal:
    """One process at a time writes a file. A second one goes on in a copy."""

    def __init__(self, save: bool, warn: Callable[[str], None]) -> None:
        self._save, self._warn = save, warn
        self.id: str | None = None
        """None until there is a file."""
        self._file: int | None = None
        self._unwritten = bytearray()
        self.failing = False
        """Whether some of the conversation could not be written."""
        self._chosen = Chosen()
        self._take(Contents())

    @classmethod
    def resume(cls, prefix: str | None, save: bool, warn: Callable[[str], None]) -> Self:
        journal, name = cls(save, warn), shelf.find(prefix)
        obstacle = journal._lock(name) if save else None
        try:
            journal._take(contents := shelf.read(name))
        except BaseException:
            journal.close()
            raise
        if contents.damaged_line:
            obstacle = f"is damaged at line {contents.damaged_line} and opens as far as it is whole"
        if obstacle:
            warn(f"The conversation {name} {obstacle}. It stays as it is; this one is a copy.")
            journal.close()
            for record in contents.records:
                journal._unwritten += records.line(records.as_json(record))
        elif journal._file is not None:
            journal.id = name
            if os.pread(journal._file, 1, os.fstat(journal._file).st_size - 1) != b"\n":
                journal._unwritten += b"\n" + records.line(records.TORN)
        return journal

    def close(self) -> None:
        if self.failing:
            self._write()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def restore(self, choice: Choice) -> Choice:
        """The flags of this run, over those that the conversation was last held with."""
        kept = {key: value for key, value in vars(self._chosen).items() if value is not None}
        profile = kept.pop("profile", None)
        if choice.profile or any(key in choice.overrides for key in _WHERE_TO):
            profile, kept = choice.profile, {k: v for k, v in kept.items() if k == "system"}
        return Choice(profile, kept | choice.overrides)

    def remember(self, choice: Choice) -> None:
        """Saved with the next entry."""
        kept = {key: choice.overrides.get(key) for key in (*_WHERE_TO, "model", "system")}
        if (chosen := Chosen(choice.profile, **kept)) != self._chosen:
            self._chosen = chosen
            self._unwritten += records.line(records.as_json(chosen))

    def _take(self, contents: Contents) -> None:
        self.conversation, self._chosen = contents.conversation, contents.chosen
        if self._save:
            self.conversation.journal = self._append

    def _lock(self, name: str) -> str | None:
        """What keeps this process from writing the file, if anything does."""
        try:
            self._file = os.open(shelf.path_of(name), os.O_RDWR | os.O_APPEND)
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return "is open in another process"
        except OSError as error:
            return f"cannot be written ({error.strerror})"
        return None

    def _append(self, entry: Entry) -> None:
        """What cannot be written now is kept, and written with the next entry."""
        self._unwritten += records.line(records.as_json(entry))
        self._write()

    def _write(self) -> None:
        try:
            file = self._create() if self._file is None else self._file
            while self._unwritten:
                del self._unwritten[: os.write(file, self._unwritten)]
            self.failing = False
        except OSError as error:
            if not self.failing:
                self._warn(
                    f"Cannot save the conversation in {shelf.directory()}: {error.strerror}. "
                    "It goes on, and is saved if that clears up."
                )
            self.failing = True

    def _create(self) -> int:
        shelf.directory().mkdir(parents=True, exist_ok=True, mode=0o700)
        name = os.urandom(4).hex()
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
        self._file, self.id = os.open(shelf.path_of(name), flags, 0o600), name
        asked = (m.text for m in self.conversation.messages if isinstance(m, UserMessage))
        self._unwritten[:0] = records.line(
            {
                "format": records.FORMAT,
                "version": records.VERSION,
                "created": records.iso_time(time.time()),
                "title": one_line(next(asked, ""), 80),
            }
        )
        fcntl.flock(self._file, fcntl.LOCK_EX)
        return self._file
