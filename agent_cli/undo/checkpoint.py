"""The checkpoint of one running turn."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.errors import AgentError
from agent_cli.undo.recorder import Recorder
from agent_cli.undo.restore import NOT_STORED
from agent_cli.undo.turn_lock import TurnLock

if TYPE_CHECKING:
    from agent_cli.undo.checkpoints import Checkpoints

# Before a sandboxed command that follows a pause, the files are scanned for the user's edits. The
# pause must be long enough for a person, and so much longer than a scan that nobody notices that.
_MIN_PAUSE_SECONDS = 1
_MIN_PAUSE_IN_SCANS = 20
_FILE_CLOCK_LAG_SECONDS = 0.02


class Checkpoint:
    """Records the changes of one turn. It never raises: it warns, and the turn goes on."""

    def __init__(
        self,
        checkpoints: "Checkpoints",
        conversation: str | None,
        sandboxed: Sequence[Path],
        continuing: str | None,
    ) -> None:
        """`sandboxed` has the directories that the sandbox can write, if it is on."""
        self._checkpoints = checkpoints
        self._conversation = conversation
        self._sandboxed = sandboxed
        self._continuing = continuing
        self._id = os.urandom(8).hex()
        self._thread_lock = threading.Lock()
        self._interrupted = threading.Event()
        self._turn_lock: TurnLock | None = None
        self._files_being_written: set[bytes] = set()
        self._first_call: float | None = None
        self._scan_seconds = 0.0
        self._gap = "the sandbox was off when the turn began"
        """Why a sandboxed command could not be undone. Empty if it could."""
        self._closed = False

    def why_no_undo(self) -> str:
        """Save the files now. Says why a sandboxed command could not be undone, if that is so."""
        with self._thread_lock:
            if not self._closed and self._turn_lock is None:
                self._open()
            return f"What it changes could not be undone: {self._gap}." if self._gap else ""

    def interrupt(self) -> None:
        """Cut the first scan short, from any thread."""
        self._interrupted.set()

    def before_change(self, *paths: Path | None) -> None:
        """Note that a call which may change files begins, with the real paths that it names."""
        with self._thread_lock:
            self._first_call = self._first_call or time.time() - _FILE_CLOCK_LAG_SECONDS
            is_covered = any(paths) or self._sandboxed or self._checkpoints.in_repository
            if is_covered and not self._closed and self._turn_lock is None:
                self._open()
            if self._closed or self._turn_lock is None:
                return
            if not any(paths) and not self._gap:
                self._scan_after_a_pause(self._turn_lock)
            for path in filter(None, paths):
                self._save_before_write(bytes(path), self._turn_lock)
            with suppress(OSError):
                self._turn_lock.start_call()

    def after_change(self) -> None:
        """Note that a call has ended. What changes between calls counts as the user's work."""
        with self._thread_lock:
            if self._closed or self._turn_lock is None or not self._turn_lock.running_calls:
                return
            with suppress(OSError):
                self._turn_lock.end_call()
            if self._turn_lock.running_calls or not self._files_being_written:
                return
            # If this fails, `finish` saves the files instead.
            with suppress(AgentError), self._checkpoints.transaction() as recorder:
                for path in self._files_being_written:
                    recorder.after_write(self._id, path)
            self._files_being_written.clear()

    def finish(self) -> str | None:
        """End the turn. Return the checkpoint's id, or None if no file changed."""
        with self._thread_lock:
            was_closed, self._closed = self._closed, True
            if self._turn_lock is None:
                self._note_unrecorded()
            if was_closed or self._turn_lock is None:
                return None
            try:
                return self._id if self._record_changes(self._turn_lock) else None
            except AgentError as error:
                self._checkpoints.warn(
                    f"The checkpoint of this turn will be completed when it is next used. {error}"
                )
                return self._id
            finally:
                with suppress(OSError):
                    self._turn_lock.release()

    def _open(self) -> None:
        lock = None
        try:
            with self._checkpoints.transaction() as recorder:
                recorder.close_abandoned_turns()
                lock = TurnLock(recorder.lock_file(self._id))
                started = lock.times.turn_started
                recorder.open_turn(self._id, self._conversation, started, self._continuing)
                self._scan_before(recorder)
            self._turn_lock = lock
        except AgentError as error:
            self._closed = True
            self._gap = _clause(error)
            self._checkpoints.warn(f"No checkpoint was taken: this turn cannot be undone. {error}")
            if lock:
                lock.release()

    def _scan_before(self, recorder: Recorder) -> None:
        """Cover as much as can be: all that the sandbox can write, or what git does not ignore."""
        if self._sandboxed:
            try:
                recorder.scan_before(self._id, self._sandboxed, self._interrupted)
                self._gap = ""
            except AgentError as error:
                self._gap = _clause(error)
                self._warn("Undo does not cover all that commands do in this turn", error)
        if self._gap and self._checkpoints.in_repository:
            try:
                recorder.scan_before(self._id, [], self._interrupted)
            except AgentError as error:
                self._warn("Undo covers only the file tools in this turn", error)
        self._scan_seconds = recorder.listing_seconds

    def _scan_after_a_pause(self, lock: TurnLock) -> None:
        times = lock.times
        pause = time.time() - (times.periods[-1][1] if times.periods else times.turn_started)
        if pause > max(_MIN_PAUSE_SECONDS, _MIN_PAUSE_IN_SCANS * self._scan_seconds):
            # If this fails, the closing scan says why.
            with suppress(AgentError), self._checkpoints.transaction() as recorder:
                recorder.scan_between(self._id, lock.times)

    def _note_unrecorded(self) -> None:
        """Keep an undo of this turn from taking back the one before."""
        started, self._first_call = self._first_call, None
        if started and self._checkpoints.has_store:
            with suppress(AgentError), self._checkpoints.transaction() as recorder:
                recorder.log.add_unrecorded(started)

    def _warn(self, consequence: str, error: AgentError) -> None:
        if not self._interrupted.is_set():
            self._checkpoints.warn(f"{consequence}: {_clause(error)}.")

    def _save_before_write(self, path: bytes, lock: TurnLock) -> None:
        try:
            with self._checkpoints.transaction() as recorder:
                recorder.before_write(self._id, path, lock.times)
            self._files_being_written.add(path)
            if os.path.isdir(path):  # noqa: PTH112 - Path takes no bytes.
                with self._checkpoints.transaction() as recorder:
                    recorder.before_write_below(self._id, path)
        except AgentError as error:
            name = self._checkpoints.list_names([path])
            self._checkpoints.warn(f"Undo may not cover {name}. {error}")

    def _record_changes(self, lock: TurnLock) -> bool:
        """Close the turn in the store, and return whether any file changed."""
        with self._checkpoints.transaction() as recorder:
            log = recorder.log
            try:
                recorder.scan_after(self._id)
            except AgentError as error:
                self._warn("Undo will not remove what commands made in this turn", error)
            changes = recorder.close_turn(self._id, lock.times)
            uncovered = [
                path
                for path, old, new, _ in changes
                if not log.contents.has(old if old.exists else new)
            ]
            log.prune(since=lock.times.turn_started)
        if log.contents.directory.exists():
            # Only now, since the transaction that dropped them might have been rolled back.
            with suppress(AgentError), self._checkpoints.transaction() as recorder:
                recorder.log.contents.remove_unlisted_files()
        if uncovered:
            names = self._checkpoints.list_names(uncovered)
            self._checkpoints.warn(f"Undo will leave alone {names}: {NOT_STORED}.")
        return bool(changes)


def _clause(error: AgentError) -> str:
    return str(error).removesuffix(".")
