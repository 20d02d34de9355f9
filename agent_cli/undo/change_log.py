"""The checkpoint store: a SQLite file for each project, with each content stored once.

| Table | Holds |
|---|---|
| `contents` | File contents, by digest |
| `files` | What git does not ignore, as it was last scanned |
| `all_files` | What the sandbox can write, as it was last scanned |
| `turns` | A row for each checkpoint. `called` is its start, and `undone` orders the undos |
| `turn_details` | When it ended, the checkpoint that it continues, and the sandbox's directories |
| `unrecorded` | When each turn began that ran tools and has no checkpoint |
| `changes` | Each path's state before and after a turn |
| `earlier_changes` | What a turn did to a file before the user edited it in mid-turn |
| `unfinished` | The turns whose undo or redo has begun and not ended |
| `news` | Undone files that the turn's own conversation has not been told of |
| `notices`, `notified` | The same for its forks, and when each was last told |
"""

import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from enum import IntEnum
from os import fsdecode
from pathlib import Path
from typing import NamedTuple

from agent_cli.errors import AgentError
from agent_cli.undo.contents import Contents
from agent_cli.undo.worktree import FileState

MAX_TURNS = 100
MAX_AGE_DAYS = 30
MAX_HISTORY_BYTES = 2_000_000_000
LOCK_TIMEOUT_SECONDS = 120

_COPIES_SUFFIX = ".copies"
_SCANNED = "SELECT digest FROM files UNION SELECT digest FROM all_files"
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS contents (digest PRIMARY KEY, packed);
CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, stamp, mode, digest) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS all_files (path PRIMARY KEY, stamp, mode, digest) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS turn_details (turn PRIMARY KEY, first_part, ended, directories);
CREATE TABLE IF NOT EXISTS unrecorded (started);
CREATE TABLE IF NOT EXISTS turns (id PRIMARY KEY, conversation, called, open, skipped, undone);
CREATE TABLE IF NOT EXISTS changes (
    turn, path, old_mode, old_digest, new_mode, new_digest, named DEFAULT 0, doubtful DEFAULT 0,
    PRIMARY KEY (turn, path)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS earlier_changes (turn, path, old_mode, old_digest, new_mode, new_digest);
CREATE TABLE IF NOT EXISTS unfinished (turn PRIMARY KEY, is_latest);
CREATE TABLE IF NOT EXISTS news (conversation, path, redone, PRIMARY KEY (conversation, path));
CREATE TABLE IF NOT EXISTS notices (turn, path, redone, time, PRIMARY KEY (turn, path));
CREATE TABLE IF NOT EXISTS notified (conversation PRIMARY KEY, time);
"""


class Origin(IntEnum):
    """How a change came about. It is stored in the column `doubtful`."""

    TOOL = 0
    AFTER_INTERRUPTION = 1
    """The turn was cut off, and the change may be later work."""
    OUTSIDE_CALLS = 2
    """The file was changed during the turn, while no tool was running."""
    MOVED_IN = 3
    """The file is older than the turn, and came with a directory from a place not covered."""
    SHARED = 4
    """A turn that ran at the same time has the same change. This one is never stored."""


class FileChange(NamedTuple):
    """The states of one path before and after a change."""

    path: bytes
    old: FileState
    new: FileState
    origin: Origin = Origin.TOOL


@contextmanager
def open_log(file: Path) -> Iterator["ChangeLog"]:
    """Open the store for one transaction, which other threads and processes wait for."""
    try:
        file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.parent.mkdir(mode=0o700, exist_ok=True)
        if not file.exists():  # Closing a descriptor would drop another thread's lock.
            file.touch(0o600)
        with closing(sqlite3.connect(file, timeout=LOCK_TIMEOUT_SECONDS)) as database, database:
            database.executescript(_SCHEMA)
            log = ChangeLog(file, database)
            yield log
        for path in log.delete_after_commit:
            path.unlink(missing_ok=True)
    except sqlite3.OperationalError as error:
        raise AgentError(
            f"Cannot use {file}: {error}. Check that the disk has room and can be written."
        ) from None
    except (sqlite3.Error, zlib.error) as error:
        raise AgentError(f"Cannot use {file}: {error}. If it is damaged, delete it.") from None
    except OSError as error:
        name = fsdecode(error.filename or file)
        raise AgentError(f"Cannot use {name}: {error.strerror}.") from None


class ChangeLog:
    """An open checkpoint store. `Recorder` writes the turns that this class reads."""

    def __init__(self, file: Path, database: sqlite3.Connection) -> None:
        self.file = file
        self.execute = database.execute
        self.delete_after_commit: list[Path] = []
        self.contents = Contents(file.with_suffix(_COPIES_SUFFIX), database)

    # Turns

    def changes(self, turn: str) -> list[FileChange]:
        """A closed turn's changes. Each directory comes before what is in it."""
        rows = self.execute(
            "SELECT path, old_mode, old_digest, new_mode, new_digest, doubtful FROM changes "
            "WHERE turn = ? ORDER BY path",
            (turn,),
        )
        return [_change(*row) for row in rows]

    def earlier_changes(self, turn: str) -> list[FileChange]:
        """A turn's changes that the user built on during that turn, oldest first."""
        rows = self.execute(
            "SELECT path, old_mode, old_digest, new_mode, new_digest FROM earlier_changes "
            "WHERE turn = ? ORDER BY rowid",
            (turn,),
        )
        return [_change(*row) for row in rows]

    def closed_turns(self, *, undone: bool) -> list[str]:
        """The turns that are in effect, or those that were undone. The latest comes last."""
        rows = self.execute(
            "SELECT id FROM turns WHERE NOT open AND (undone > 0) = ? ORDER BY undone, rowid",
            (undone,),
        )
        return [turn for (turn,) in rows]

    def with_other_parts(self, turns: Sequence[str]) -> set[str]:
        """These checkpoints, and those of the same turns: one that waited has several."""
        first_parts = dict(self.execute("SELECT turn, first_part FROM turn_details"))
        wanted = {first_parts.get(turn) for turn in turns}
        return {*turns, *(turn for turn in first_parts if first_parts[turn] in wanted)}

    def concurrent_changes(self, turn: str) -> list[tuple[str, bytes, FileState, bool]]:
        """What the turns in effect that overlapped this one left, and whether a call named it."""
        rows = self.execute(
            "SELECT other.id, path, new_mode, new_digest, named "
            "FROM turns own JOIN turn_details own_details ON own_details.turn = own.id, "
            "turns other JOIN turn_details details ON details.turn = other.id "
            "CROSS JOIN changes ON changes.turn = other.id "
            "WHERE own.id = ?1 AND other.id != ?1 AND NOT other.undone "
            "AND other.called < ifnull(own_details.ended, 1e999) "
            "AND own.called < ifnull(details.ended, 1e999) AND new_mode AND NOT doubtful",
            (turn,),
        )
        return [(other, path, FileState(*new), named) for other, path, *new, named in rows]

    def shared_changes(self, turn: str, besides: Sequence[str]) -> set[bytes]:
        """The paths that a concurrent turn claims too. The last to be undone restores them."""
        others = {row[1:3] for row in self.concurrent_changes(turn) if row[0] not in besides}
        query = "SELECT path, new_mode, new_digest FROM changes WHERE turn = ? AND NOT named"
        rows = self.execute(query, (turn,)) if others else ()
        return {path for path, *new in rows if (path, FileState(*new)) in others}

    def add_unrecorded(self, started: float) -> None:
        self.execute("INSERT INTO unrecorded VALUES (?)", (started,))

    def latest_unrecorded(self, after: str) -> float | None:
        """When the latest turn without a checkpoint began, if that was after this checkpoint."""
        query = "SELECT max(started) FROM unrecorded WHERE started > ?"
        started: float | None = self.execute(query, (self.start_time(after),)).fetchone()[0]
        return started

    def drop_unrecorded(self, started: float) -> None:
        self.execute("DELETE FROM unrecorded WHERE started >= ?", (started,))

    def start_time(self, turn: str) -> float:
        """When the turn first ran a tool that may change files."""
        return float(self.execute("SELECT called FROM turns WHERE id = ?", (turn,)).fetchone()[0])

    def unfinished_turns(self, *, only_latest: bool = False) -> list[str]:
        """The turns that are partly undone, or only those that no new turn has followed."""
        rows = self.execute(
            "SELECT id FROM turns JOIN unfinished ON turn = id WHERE is_latest OR NOT ? "
            "ORDER BY turns.rowid",
            (only_latest,),
        )
        return [turn for (turn,) in rows]

    def mark_unfinished(self, turns: Sequence[str]) -> None:
        for turn in turns:
            self.execute("REPLACE INTO unfinished VALUES (?, 1)", (turn,))

    def mark_finished(self, turns: Sequence[str], *, redone: bool) -> None:
        """Record that these turns, given oldest first, were undone or redone in full."""
        order = "0" if redone else "(SELECT max(undone) + 1 FROM turns)"
        for turn in reversed(turns):
            self.execute(f"UPDATE turns SET undone = {order} WHERE id = ?", (turn,))
            self.execute("DELETE FROM unfinished WHERE turn = ?", (turn,))

    # Notices for the model

    def add_notices(self, turn: str, paths: Sequence[bytes], *, redone: bool) -> None:
        now = time.time()
        for path in paths:
            self.execute("REPLACE INTO notices VALUES (?, ?, ?, ?)", (turn, path, redone, now))
            self.execute(
                "REPLACE INTO news SELECT conversation, ?, ? FROM turns "
                "WHERE id = ? AND conversation NOT NULL",
                (path, redone, turn),
            )

    def take_notices(self, conversation: str, turns: Sequence[str]) -> dict[bytes, bool]:
        """The paths that a conversation must be told of, each with whether it was redone."""
        rows = self.execute("SELECT path, redone FROM news WHERE conversation = ?", (conversation,))
        notices = dict(rows)
        since = self._last_notified(conversation, turns)
        rows = self.execute(
            "SELECT turn, path, redone FROM notices WHERE time > ? ORDER BY time", (since,)
        )
        notices |= {path: redone for turn, path, redone in rows if turn in turns}
        if notices:
            self.execute("DELETE FROM news WHERE conversation = ?", (conversation,))
            self.execute("REPLACE INTO notified VALUES (?, ?)", (conversation, time.time()))
        return notices

    def _last_notified(self, conversation: str, turns: Sequence[str]) -> float:
        rows = self.execute("SELECT time FROM notified WHERE conversation = ?", (conversation,))
        times: list[float] = [notified for (notified,) in rows]
        # Each turn began with the notices up to then, also a turn that a fork inherited.
        rows = self.execute("SELECT id, called FROM turns")
        times += [started for turn, started in rows if turn in turns]
        return max(times, default=0)

    # Limits

    def prune(self, since: float) -> None:
        """Drop the turns past the limits, and the stores of projects that are no longer used.

        `since` is when the turn began that has just ended.
        """
        oldest_time = time.time() - MAX_AGE_DAYS * 24 * 60 * 60
        rows = self.execute("SELECT id, called FROM turns WHERE NOT open ORDER BY rowid").fetchall()
        kept = [turn for turn, started in rows[-MAX_TURNS:] if started >= oldest_time]
        expired = [turn for turn, _ in rows if turn not in kept]
        copies = self.contents.directory
        has_new_copies = copies.exists() and copies.stat().st_mtime >= since
        if expired or has_new_copies or self._database_bytes() > MAX_HISTORY_BYTES:
            self._drop(expired)
            self.execute("DELETE FROM notified WHERE time < ?", (oldest_time,))
            self.execute("DELETE FROM unrecorded WHERE started < ?", (oldest_time,))
            while len(kept) > 1 and self._history_bytes() > MAX_HISTORY_BYTES:
                self._drop([kept.pop(0)])
        for other in self.file.parent.iterdir():
            with suppress(OSError):
                if other != self.file and other.is_file() and other.stat().st_mtime < oldest_time:
                    shutil.rmtree(other.with_suffix(_COPIES_SUFFIX), ignore_errors=True)
                    other.unlink()

    def _drop(self, turns: list[str]) -> None:
        """Delete these turns, and every content that is no longer needed."""
        for turn in turns:
            self.execute("DELETE FROM turns WHERE id = ?", (turn,))
            for table in ("turn_details", "changes", "earlier_changes", "unfinished", "notices"):
                self.execute(f"DELETE FROM {table} WHERE turn = ?", (turn,))
        self.execute(
            "DELETE FROM contents WHERE digest IN (SELECT digest FROM contents "
            f"EXCEPT SELECT digest FROM ({_SCANNED}) "
            "EXCEPT SELECT old_digest FROM changes EXCEPT SELECT new_digest FROM changes "
            "EXCEPT SELECT old_digest FROM earlier_changes "
            "EXCEPT SELECT new_digest FROM earlier_changes)"
        )

    def _history_bytes(self) -> int:
        """The size of the contents that the project no longer has."""
        (size,) = self.execute(
            "SELECT total(CASE typeof(packed) WHEN 'integer' THEN packed ELSE length(packed) END) "
            f"FROM contents WHERE digest NOT IN ({_SCANNED})"
        ).fetchone()
        return int(size)

    def _database_bytes(self) -> int:
        used_pages = self._pragma("page_count") - self._pragma("freelist_count")
        return used_pages * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return int(self.execute(f"PRAGMA {name}").fetchone()[0])


def _change(
    path: bytes, old_mode: int, old_digest: bytes, new_mode: int, new_digest: bytes, origin: int = 0
) -> FileChange:
    old = FileState(old_mode, old_digest)
    new = FileState(new_mode, new_digest)
    return FileChange(path, old, new, Origin(origin))
