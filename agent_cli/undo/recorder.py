"""Finds out what a turn changed, and writes it to the checkpoint store.

The table `files` mirrors the project as it was last scanned. A scan that finds a file changed hands
the old state to every open turn, so a turn costs only what it changed.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from os import stat_result
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.undo import turn_lock, worktree
from agent_cli.undo.change_log import ChangeLog, FileChange, Origin
from agent_cli.undo.turn_lock import CLOCK_TOLERANCE_SECONDS, CallTimes
from agent_cli.undo.worktree import FileState, ListIgnored

# If the process died mid-call, a change to the call's path within this time counts as the tool's.
WRITE_GRACE_SECONDS = 2


class Recorder:
    """Opens and closes the turns of one project, within one transaction of its store."""

    def __init__(
        self, log: ChangeLog, root: bytes, excluded: Collection[bytes], list_ignored: ListIgnored
    ) -> None:
        self.log = log
        self._execute = log.execute
        self._root = root
        self._excluded = excluded
        self._list_ignored = list_ignored

    def lock_file(self, turn: str) -> Path:
        return self.log.file.with_name(f"{turn}.running")

    def open_turn(self, turn: str, conversation: str | None, started: float) -> None:
        self._execute(
            "INSERT INTO turns VALUES (?, ?, ?, 1, NULL, 0)", (turn, conversation, started)
        )

    def scan_before(self, turn: str) -> None:
        """Save the repository's files, so that the turn covers what any tool does to them."""
        skipped = b"\0".join(self._scan())
        self._execute("UPDATE turns SET skipped = ? WHERE id = ?", (skipped, turn))

    def scan_after(self, turn: str) -> None:
        """Find the changed files. If that fails, as after `rm -r .git`, new files are missed."""
        if self._skipped(turn) is None:
            return
        try:
            self._scan()
        except AgentError:
            self._execute(
                "INSERT OR IGNORE INTO changes (turn, path, old_mode, old_digest) "
                "SELECT ?, path, mode, digest FROM files",
                (turn,),
            )
            raise

    def before_write(self, turn: str, path: bytes, times: CallTimes) -> None:
        """Save the file that a call names, and note the directories that it may create."""
        skipped = self._skipped(turn)
        missing = [each for each in worktree.ancestors(path) if worktree.lstat(each) is None]
        for each in (path, *missing):
            if self._was_scanned(each, skipped):
                # An earlier call of this turn may have changed it. The scan saw it before that.
                self._add_change(turn, each, self._scanned_state(each))
            else:
                self._add_change(turn, each, self.log.save(each, worktree.lstat(each)))
        info = worktree.lstat(path)
        if info and times.changed_outside_calls(info):
            self._start_from_users_edit(turn, path, self.log.save(path, info))
        self._execute(
            "UPDATE changes SET named = 1, new_mode = NULL, new_digest = NULL "
            "WHERE turn = ? AND path = ?",
            (turn, path),
        )

    def after_write(self, turn: str, path: bytes) -> None:
        """Save the file as the call left it, in case the user edits it before the turn ends."""
        self._set_new_state(turn, path, self.log.save(path, worktree.lstat(path)), Origin.TOOL)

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
        for path, old_mode, old_digest, written_mode, written_digest, named in rows:
            old = FileState(old_mode, old_digest)
            info = worktree.lstat(path)
            new = self.log.save(path, info)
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
        if changes:
            self._execute("UPDATE turns SET open = 0, skipped = NULL WHERE id = ?", (turn,))
            self._execute("UPDATE unfinished SET is_latest = 0")
        else:
            self._execute("DELETE FROM turns WHERE id = ?", (turn,))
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

    def _scan(self) -> set[bytes]:
        """Bring `files` up to date. Return the paths that were skipped."""
        # File times are coarse, so a file that is newer may change again and keep its stamp.
        stable_before = time.time() - CLOCK_TOLERANCE_SECONDS
        scan = worktree.scan(self._root, self._excluded, self._list_ignored)
        known = dict(self._execute("SELECT path, stamp FROM files"))
        changed = [path for path, stamp in scan.stamps.items() if known.get(path) != stamp]
        deleted = known.keys() - scan.stamps.keys()
        for (turn,) in self._execute("SELECT id FROM turns WHERE open").fetchall():
            skipped = self._skipped(turn)
            for path in (*changed, *deleted) if skipped else ():
                # What was ignored when the turn began is not new, whatever .gitignore says now.
                if self._was_scanned(path, skipped):
                    self._add_change(turn, path, self._scanned_state(path))
        for path in deleted:
            self._execute("DELETE FROM files WHERE path = ?", (path,))
        for path in changed:
            info = worktree.lstat(path)
            stamp = scan.stamps[path] if info and info.st_ctime < stable_before else 0
            state = self.log.save(path, info)
            self._execute("REPLACE INTO files VALUES (?, ?, ?, ?)", (path, stamp, *state))
        return scan.skipped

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

    def _scanned_state(self, path: bytes) -> FileState:
        row = self._execute("SELECT mode, digest FROM files WHERE path = ?", (path,)).fetchone()
        return FileState(*row) if row else FileState()

    def _skipped(self, turn: str) -> set[bytes] | None:
        """The paths that the turn's first scan left out, or None if it had no scan."""
        row = self._execute("SELECT skipped FROM turns WHERE id = ?", (turn,)).fetchone()
        if row is None:
            raise AgentError(f"{self.log.file} was deleted during the turn.")
        return set(row[0].split(b"\0")) if row[0] else None

    def _was_scanned(self, path: bytes, skipped: set[bytes] | None) -> bool:
        if skipped is None:
            return False
        ancestors = worktree.ancestors(path)
        return self._root in ancestors and skipped.isdisjoint((path, *ancestors))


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
