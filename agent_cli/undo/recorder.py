"""Finds out what a turn changed, and writes it to the checkpoint store.

A table mirrors the project as it was last scanned. A scan that finds a file changed hands the old
state to every open turn, so a turn costs only what it changed.
"""

import math
import os
import stat
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from os import stat_result
from pathlib import Path
from typing import NamedTuple

from agent_cli.errors import AgentError, Warn
from agent_cli.undo import turn_lock, worktree
from agent_cli.undo.change_log import ChangeLog, FileChange, Origin
from agent_cli.undo.coverage import Coverage, Listing
from agent_cli.undo.turn_lock import CLOCK_TOLERANCE_SECONDS, CallTimes
from agent_cli.undo.worktree import FileState
from agent_cli.util.text import pluralize

# If the process died mid-call, a change to the call's path within this time counts as the tool's.
WRITE_GRACE_SECONDS = 2
MAX_SANDBOX_BYTES = 10_000_000_000
MAX_UNIGNORED_BYTES = 1_000_000_000
_NOTICEABLE_BYTES = 200_000_000
_NOTICEABLE_FILES = 20_000


class _Scope(NamedTuple):
    """What a turn's scans cover."""

    directories: list[bytes]
    is_everything: bool
    """Whether ignored files count."""
    skipped: set[bytes]
    """What the first scan left out."""

    @property
    def table(self) -> str:
        return "all_files" if self.is_everything else "files"

    def holds(self, path: bytes) -> bool:
        ancestors = worktree.ancestors(path)
        is_below = any(directory in ancestors for directory in self.directories)
        return is_below and self.skipped.isdisjoint((path, *ancestors))


class Recorder:
    """Opens and closes the turns of one project, within one transaction of its store."""

    def __init__(self, log: ChangeLog, root: Path, coverage: Coverage, inform: Warn) -> None:
        self.log = log
        self.listing_seconds = 0.0
        """How long the latest scan took to list the files."""
        self._coverage = coverage
        self._execute = log.execute
        self._save = log.contents.save
        self._has = log.contents.has
        self._root = root
        self._inform = inform

    def lock_file(self, turn: str) -> Path:
        return self.log.file.with_name(f"{turn}.running")

    def open_turn(
        self, turn: str, conversation: str | None, started: float, continuing: str | None
    ) -> None:
        self._execute(
            "INSERT INTO turns VALUES (?, ?, ?, 1, NULL, 0)", (turn, conversation, started)
        )
        self._execute(
            "INSERT INTO turn_details (turn, first_part) "
            "VALUES (?1, ifnull((SELECT first_part FROM turn_details WHERE turn = ?2), ?1))",
            (turn, continuing),
        )

    def scan_before(self, turn: str, sandboxed: Sequence[Path], must_stop: threading.Event) -> None:
        """Save the files, so that the turn covers what any tool does to them.

        Those are all in the directories `sandboxed`, or else those that git does not ignore.
        Raises AgentError if there are too many, or once `must_stop` is set.
        """
        scope = _Scope(list(map(bytes, sandboxed or [self._root])), bool(sandboxed), set())
        listing = self._list(scope)
        self._check_size(scope, listing)
        self._update_mirror(scope, listing, must_stop)
        skipped = b"\0".join(listing.skipped)
        self._execute("UPDATE turns SET skipped = ? WHERE id = ?", (skipped, turn))
        if sandboxed:
            query = "UPDATE turn_details SET directories = ? WHERE turn = ?"
            self._execute(query, (b"\0".join(scope.directories), turn))

    def scan_between(self, turn: str, times: CallTimes) -> None:
        """Save what the user has changed since the last call, before the next can destroy it."""
        if scope := self._scope(turn):
            listing = self._list(scope)
            for path in self._update_mirror(scope, listing):
                info = listing.found[path]
                is_users = times.changed_outside_calls(info) and not stat.S_ISDIR(info.st_mode)
                if is_users and scope.holds(path):
                    self._start_from_users_edit(turn, path, self._scanned_state(scope, path))

    def scan_after(self, turn: str) -> None:
        """Find the changed files. If that fails, as after `rm -r .git`, new files are missed."""
        scope = self._scope(turn)
        if scope is None:
            return
        try:
            self._update_mirror(scope, self._list(scope))
        except AgentError:
            for (path,) in self._execute(f"SELECT path FROM {scope.table}").fetchall():
                if scope.holds(path):
                    self._add_change(turn, path, self._scanned_state(scope, path))
            raise

    def before_write(self, turn: str, path: bytes, times: CallTimes) -> None:
        """Save the file that a call names, and note the directories that it may create."""
        scope = self._scope(turn)
        missing = [each for each in worktree.ancestors(path) if worktree.lstat(each) is None]
        for each in (path, *missing):
            if scope and scope.holds(each):
                # An earlier call of this turn may have changed it. The scan saw it before that.
                self._add_change(turn, each, self._scanned_state(scope, each))
            else:
                self._add_change(turn, each, self._save(each, worktree.lstat(each)))
        info = worktree.lstat(path)
        if info and times.changed_outside_calls(info):
            self._start_from_users_edit(turn, path, self._save(path, info))
        self._execute(
            "UPDATE changes SET named = 1, new_mode = NULL, new_digest = NULL "
            "WHERE turn = ? AND path = ?",
            (turn, path),
        )

    def before_write_below(self, turn: str, directory: bytes) -> None:
        """Save what a directory holds, as far as no scan has. Raises AgentError if it is large."""
        scope = self._scope(turn)
        found = self._coverage.everything([Path(os.fsdecode(directory))]).found
        unsaved = Listing(
            {path: found[path] for path in found if not (scope and scope.holds(path))}
        )
        if len(unsaved.found) > _NOTICEABLE_FILES or _total_bytes(unsaved) > _NOTICEABLE_BYTES:
            raise AgentError("It holds too much to copy.")
        for path, info in unsaved.found.items():
            self._add_change(turn, path, self._save(path, info))

    def after_write(self, turn: str, path: bytes) -> None:
        """Save the file as the call left it, in case the user edits it before the turn ends."""
        self._set_new_state(turn, path, self._save(path, worktree.lstat(path)), Origin.TOOL)

    def close_turn(
        self, turn: str, times: CallTimes, *, interrupted: bool = False
    ) -> list[FileChange]:
        """Record how the turn left its files, after `scan_after`. Return the changes."""
        rows = self._execute(
            "SELECT path, old_mode, old_digest, new_mode, new_digest, named FROM changes "
            "WHERE turn = ?",
            (turn,),
        ).fetchall()
        old_digests = {row[2] for row in rows}
        written_by_others = {
            path: new for _, path, new, named in self.log.concurrent_changes(turn) if named
        }
        for path, old_mode, old_digest, written_mode, written_digest, named in rows:
            old = FileState(old_mode, old_digest)
            info = worktree.lstat(path)
            new = self._save(path, info)
            if not named and written_by_others.get(path) == new:
                self._execute("DELETE FROM changes WHERE turn = ? AND path = ?", (turn, path))
                continue
            may_be_half_way = interrupted and named and written_mode is None
            origin = _origin(old, new, info, times, WRITE_GRACE_SECONDS if may_be_half_way else 0)
            if origin == Origin.OUTSIDE_CALLS and written_mode is not None:
                new = FileState(written_mode, written_digest)
                origin = Origin.TOOL
            elif origin == Origin.MOVED_IN and new.digest in old_digests:
                origin = Origin.TOOL  # It was renamed, and undo restores the original.
            elif origin != Origin.TOOL and interrupted:
                origin = Origin.AFTER_INTERRUPTION
            self._set_new_state(turn, path, new, origin)
        ended = min(time.time(), times.periods[-1][1] if interrupted else math.inf)
        self._execute("UPDATE turn_details SET ended = ? WHERE turn = ?", (ended, turn))
        return self._mark_closed(turn)

    def close_abandoned_turns(self) -> None:
        """Close the turns whose process died, or that could not be written when they ended."""
        for turn, started in self._execute("SELECT id, called FROM turns WHERE open").fetchall():
            lock_file = self.lock_file(turn)
            if turn_lock.is_locked(lock_file):
                continue
            with suppress(AgentError):
                self.scan_after(turn)
            times = turn_lock.abandoned_call_times(lock_file, started)
            self.close_turn(turn, times, interrupted=True)

    def has_open_turn(self) -> bool:
        return self._execute("SELECT 1 FROM turns WHERE open").fetchone() is not None

    def _mark_closed(self, turn: str) -> list[FileChange]:
        self._execute(
            "DELETE FROM changes "
            "WHERE turn = ? AND old_mode = new_mode AND old_digest = new_digest",
            (turn,),
        )
        self.log.delete_after_commit.append(self.lock_file(turn))
        changes = self.log.changes(turn)
        scope = self._scope(turn)
        if changes:
            self._execute("UPDATE turns SET open = 0, skipped = NULL WHERE id = ?", (turn,))
            self._execute("UPDATE unfinished SET is_latest = 0")
        else:
            if not (scope and scope.is_everything):
                self.log.add_unrecorded(self.log.start_time(turn))
            self._execute("DELETE FROM turns WHERE id = ?", (turn,))
            self._execute("DELETE FROM turn_details WHERE turn = ?", (turn,))
            self._execute("DELETE FROM earlier_changes WHERE turn = ?", (turn,))
        return changes

    def _start_from_users_edit(self, turn: str, path: bytes, edited: FileState) -> None:
        """Make undo go back to the user's version of a file, and no further."""
        differs = "turn = ? AND path = ? AND (new_mode IS NOT ? OR new_digest IS NOT ?)"
        self._execute(
            "INSERT INTO earlier_changes "
            "SELECT turn, path, old_mode, old_digest, new_mode, new_digest FROM changes "
            f"WHERE new_mode NOT NULL AND {differs}",
            (turn, path, *edited),
        )
        self._execute(
            f"UPDATE changes SET old_mode = ?, old_digest = ? WHERE {differs}",
            (*edited, turn, path, *edited),
        )

    def _list(self, scope: _Scope) -> Listing:
        """List the files. If they are too much to copy, the large ones are only noted."""
        started = time.monotonic()
        if scope.is_everything:
            directories = [Path(os.fsdecode(directory)) for directory in scope.directories]
            listing = self._coverage.everything(directories)
        else:
            listing = self._coverage.unignored(self._root)
        self.listing_seconds = time.monotonic() - started
        fits = _total_bytes(listing) <= _max_bytes(scope)
        self.log.contents.max_file_bytes = math.inf if fits else worktree.MAX_LOADED_BYTES
        return listing

    def _check_size(self, scope: _Scope, listing: Listing) -> None:
        largest = math.inf if scope.is_everything else self.log.contents.max_file_bytes
        if _total_bytes(listing, largest) > _max_bytes(scope):
            raise AgentError(f"the files take over {_max_bytes(scope) / 10**9:g} GB")

    def _update_mirror(
        self, scope: _Scope, listing: Listing, must_stop: threading.Event | None = None
    ) -> list[bytes]:
        """Bring the scope's table up to date, and return the paths that are new or changed.

        A turn's first scan gives `must_stop`. In the sandbox it fails if the copies do not fit.
        """
        # File times are coarse, so a file that is newer may change again and keep its stamp.
        stable_before = time.time() - CLOCK_TOLERANCE_SECONDS
        found = listing.found
        known = dict(self._execute(f"SELECT path, stamp FROM {scope.table}"))
        changed = [path for path in found if known.get(path) != worktree.stamp(found[path])]
        prefixes = tuple(directory.rstrip(b"/") + b"/" for directory in scope.directories)
        deleted = [path for path in known.keys() - found.keys() if path.startswith(prefixes)]
        if must_stop:
            self._prepare_to_copy(scope, [found[path].st_size for path in changed])
        self._tell_open_turns(scope.table, [*changed, *deleted])
        for path in deleted:
            self._execute(f"DELETE FROM {scope.table} WHERE path = ?", (path,))
        for path in changed:
            if must_stop and must_stop.is_set():
                raise AgentError("the checkpoint was interrupted")
            info = found[path]
            state = self._save(path, info)
            lacks_copy = scope.is_everything and state.is_file_or_link and not self._has(state)
            # With no stamp, the next scan tries again.
            stamp = worktree.stamp(info) if info.st_ctime < stable_before and not lacks_copy else 0
            self._execute(f"REPLACE INTO {scope.table} VALUES (?, ?, ?, ?)", (path, stamp, *state))
        return changed

    def _prepare_to_copy(self, scope: _Scope, sizes: list[int]) -> None:
        size = sum(each for each in sizes if each <= self.log.contents.max_file_bytes)
        if scope.is_everything and not self.log.contents.has_room(size):
            raise AgentError(f"the disk of {self.log.file.parent} has no room for copies")
        if size > _NOTICEABLE_BYTES or len(sizes) > _NOTICEABLE_FILES:
            self._inform(
                f"Saving {pluralize(len(sizes), 'file')} ({size / 10**6:,.0f} MB) for undo. "
                "Later turns save only what has changed."
            )

    def _tell_open_turns(self, table: str, paths: list[bytes]) -> None:
        for (turn,) in self._execute("SELECT id FROM turns WHERE open").fetchall():
            scope = self._scope(turn)
            if scope and scope.table == table:
                # What was ignored when the turn began is not new, whatever .gitignore says now.
                for path in filter(scope.holds, paths):
                    self._add_change(turn, path, self._scanned_state(scope, path))

    def _add_change(self, turn: str, path: bytes, old: FileState) -> None:
        self._execute(
            "INSERT OR IGNORE INTO changes (turn, path, old_mode, old_digest) VALUES (?, ?, ?, ?)",
            (turn, path, *old),
        )

    def _set_new_state(self, turn: str, path: bytes, new: FileState, origin: Origin) -> None:
        self._execute(
            "UPDATE changes SET new_mode = ?, new_digest = ?, doubtful = ? "
            "WHERE turn = ? AND path = ?",
            (*new, origin.value, turn, path),
        )

    def _scanned_state(self, scope: _Scope, path: bytes) -> FileState:
        query = f"SELECT mode, digest FROM {scope.table} WHERE path = ?"
        return FileState(*self._execute(query, (path,)).fetchone() or ())

    def _scope(self, turn: str) -> _Scope | None:
        """None if the turn had no first scan."""
        row = self._execute(
            "SELECT skipped, directories FROM turns LEFT JOIN turn_details ON turn = id "
            "WHERE id = ?",
            (turn,),
        ).fetchone()
        if row is None:
            raise AgentError(f"{self.log.file} was deleted during the turn.")
        skipped, directories = row
        if skipped is None:
            return None
        tops = (directories or bytes(self._root)).split(b"\0")
        return _Scope(tops, bool(directories), set(skipped.split(b"\0")))


def _max_bytes(scope: _Scope) -> int:
    return MAX_SANDBOX_BYTES if scope.is_everything else MAX_UNIGNORED_BYTES


def _total_bytes(listing: Listing, largest: float = math.inf) -> int:
    return sum(info.st_size for info in listing.found.values() if info.st_size <= largest)


def _origin(
    old: FileState, new: FileState, info: stat_result | None, times: CallTimes, grace_seconds: float
) -> Origin:
    """Judge from a file's time of change how it came to be as it is."""
    if info is None:
        return Origin.TOOL
    if new.is_directory and old.exists:
        return Origin.TOOL  # A directory's time changes with its entries, so it tells little.
    if times.changed_outside_calls(info, grace_seconds):
        return Origin.OUTSIDE_CALLS
    if times.changed_before_turn(info) and not old.exists and not new.is_directory:
        return Origin.MOVED_IN
    return Origin.TOOL
