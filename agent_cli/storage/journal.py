"""Appends each record of a conversation to its file as it happens."""

import os
import time
from pathlib import Path

from agent_cli.core.conversation import Conversation, Entry, begins_a_turn
from agent_cli.errors import AgentError, UsageError, Warn
from agent_cli.messages import UserMessage
from agent_cli.storage import catalog, records
from agent_cli.storage.records import Contents, Dated, Ended, Note, SavedSettings, Stopped, Waited
from agent_cli.system import locks
from agent_cli.util.option_names import advice
from agent_cli.util.text import one_line


class OpenElsewhereError(UsageError):
    """Another process is writing the conversation."""


class Journal:
    """A conversation and its file. One process at a time writes it; a second gets a copy."""

    def __init__(self, cwd: Path, *, save: bool, warn: Warn, user: str | None = None) -> None:
        self.id: str | None = None
        """None until there is a file."""
        self.future_id = _new_id()
        """The id that it has or will have. It tells unsaved conversations apart too."""
        self.failing = False
        """Whether some of the conversation could not be written."""
        self.saves = save
        self._cwd = cwd
        self._warn = warn
        self._parent: str | None = None
        self._name: str | None = None
        self._file: int | None = None
        self._unwritten = bytearray()
        self._adopt(Contents(header={"user": user}))

    @property
    def conversation(self) -> Conversation:
        return self.contents.conversation

    @property
    def settings(self) -> SavedSettings:
        return self.contents.settings

    @property
    def began_in(self) -> str | None:
        return self.contents.header.get("directory")

    @property
    def user(self) -> str | None:
        """Whom a server's client has named as the user."""
        return self.contents.header.get("user")

    def resume(
        self,
        conversation_id: str,
        *,
        as_copy: bool = False,
        before: int | None = None,
        may_copy: bool = True,
    ) -> None:
        """Go on with a saved conversation, in this journal, which must be empty."""
        obstacle = self._lock(conversation_id) if self.saves and not as_copy else None
        if obstacle and not may_copy:
            raise OpenElsewhereError(f"The conversation {conversation_id} {obstacle}.")
        contents = catalog.read(conversation_id)
        if contents.damaged_line:
            obstacle = f"is damaged at line {contents.damaged_line} and opens as far as it is whole"
        if obstacle:
            self._warn(
                f"The conversation {conversation_id} {obstacle}. "
                "It stays as it is; this one is a copy."
            )
            self.close()
        if self._file is None:
            self.copy(contents, conversation_id, before)
            return
        self._adopt(contents)
        self.id = self.future_id = conversation_id
        last_byte = os.pread(self._file, 1, os.fstat(self._file).st_size - 1)
        if last_byte != b"\n":
            self._unwritten += b"\n" + records.line(records.TORN)
        if contents.version < records.VERSION:
            self._unwritten += records.header_line()

    def copy(self, original: Contents, parent: str | None, before: int | None = None) -> None:
        """Fill this journal, which must be empty, with a conversation that it leaves as it is.

        With `before`, the copy ends where the message of that index was about to be sent.
        """
        contents = Contents(header=original.header)
        for record, written_at in original.records[: _records_before(original, before)]:
            if not isinstance(record, Waited | Stopped | Ended):  # A copy waits for nothing.
                contents.add(record, written_at)
        self._adopt(contents)
        self._parent = parent
        if self.saves:
            self._unwritten += b"".join(records.record_line(*each) for each in contents.records)

    def close(self) -> None:
        if self.failing:
            self.flush()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def rename(self, name: str, *, may_share: bool = False) -> None:
        """Name the conversation. If there is no file yet, it gets the name when it is made.

        With `may_share`, it may be the name of earlier conversations, and means this one from now.
        """
        if not self.saves:
            remedy = advice(command="Drop --no-save.", api="Pass the name as `save`.")
            raise UsageError(f"A conversation that is not saved has no name. {remedy}")
        catalog.check_name(name, self.id, may_share=may_share)
        self._name = name
        if self.id:
            catalog.save_name(self.id, name)

    def remember(self, settings: SavedSettings) -> None:
        """Keep the settings. Until there is a file, they wait for the first message."""
        if settings != self.settings:
            self.contents.settings = settings
            self.note(settings)

    def note(self, record: Note) -> None:
        self._queue(record)
        if self.id:
            self.flush()

    def flush(self) -> None:
        """Write what is queued. What cannot be written now is tried again with the next record."""
        if not self.saves:
            return
        try:
            file = self._create() if self._file is None else self._file
            while self._unwritten:
                written = os.write(file, self._unwritten)
                del self._unwritten[:written]
            self.failing = False
        except OSError as error:
            if not self.failing:
                self._warn(
                    f"Cannot save the conversation in {catalog.directory()}: {error.strerror}. "
                    "It goes on, and is saved if that clears up."
                )
            self.failing = True

    def _adopt(self, contents: Contents) -> None:
        self.contents = contents
        contents.conversation.on_add = self._append

    def _lock(self, conversation_id: str) -> str | None:
        """Open the file for writing. Returns what prevents that, if anything does."""
        try:
            self._file = os.open(catalog.path_of(conversation_id), os.O_RDWR | os.O_APPEND)
            return None if locks.try_lock(self._file) else "is open in another process"
        except OSError as error:
            return f"cannot be written ({error.strerror})"

    def _append(self, entry: Entry) -> None:
        self._queue(entry)
        self.flush()

    def _queue(self, record: records.Record) -> None:
        dated = Dated(record, records.now())
        self.contents.records.append(dated)
        if self.saves:
            self._unwritten += records.record_line(*dated)

    def _create(self) -> int:
        catalog.directory().mkdir(parents=True, exist_ok=True, mode=0o700)
        new_id = self.future_id
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
        self._file = os.open(catalog.path_of(new_id), flags, 0o600)
        self.id = new_id
        self._unwritten[:0] = records.header_line(
            created=records.iso_time(time.time()),
            title=self._title(),
            directory=str(self._cwd),
            parent=self._parent,
            user=self.user,
        )
        locks.lock(self._file)
        if self._parent:
            catalog.share_results(self._parent, new_id)
        try:
            if self._name:
                catalog.save_name(new_id, self._name)
        except AgentError as error:
            self._warn(str(error))
        return self._file

    def _title(self) -> str:
        for message in self.conversation.messages:
            if isinstance(message, UserMessage):
                return one_line(message.own_text, 80)
        return ""


def _new_id() -> str:
    while True:
        new_id = os.urandom(4).hex()
        if not catalog.path_of(new_id).exists():
            return new_id


def _records_before(contents: Contents, index: int | None) -> int:
    """How many records there were before the turn that begins at this index of the messages."""
    if index is None:
        return len(contents.records)
    messages = contents.conversation.messages
    if not (0 <= index < len(messages) and begins_a_turn(messages[index])):
        raise ValueError("no turn begins at that message")
    return next(n for n, each in enumerate(contents.records) if each.record is messages[index])
