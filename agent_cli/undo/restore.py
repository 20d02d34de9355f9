"""Works out the steps of an undo or a redo, and carries them out on disk.

An undo moves each file that it would remove or overwrite to a directory of copies: the file may be
a backup, or may have been moved in, and nothing about it would show that. Every step can be
repeated, so a restore that stopped at any point is finished by running it again.
"""

import os
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.undo import worktree
from agent_cli.undo.change_log import ChangeLog, FileChange, Origin
from agent_cli.undo.worktree import FileState

CHANGED_SINCE = "it was changed since"
NOT_STORED = "too large or unreadable, so no copy was stored"
_ORIGIN_REASONS = {
    Origin.AFTER_INTERRUPTION: "the turn was cut off, and this change may be a later one",
    Origin.OUTSIDE_CALLS: "it was changed while no tool was running",
    Origin.MOVED_IN: "it is older than the turn, which moved it here",
    Origin.SHARED: "a turn that ran at the same time may have made this change",
}
# A file is written under this name and then renamed. It is fixed, so that the next run finds it.
_TEMPORARY_NAME = b".agent-undo.tmp"


@dataclass
class Steps:
    """What an undo or a redo has to do."""

    changes: list[FileChange] = field(default_factory=list)
    """Each leads from what is on disk to what should be. A directory precedes its entries."""
    left_alone: dict[bytes, str] = field(default_factory=dict)
    """The paths that must not be touched, each with the reason."""
    already_done: dict[bytes, FileState] = field(default_factory=dict)
    """The paths that are as they should be."""


def find_steps(log: ChangeLog, turns: Sequence[str], *, redo: bool) -> Steps:
    """Compare the changes of these turns, given oldest first, with what is on disk."""
    resuming = not set(turns).isdisjoint(log.unfinished_turns())
    steps = Steps()
    planned: dict[bytes, FileChange] = {}
    for change in _combined_changes(log, turns, redo):
        wanted = change if redo else change._replace(old=change.new, new=change.old)
        current = worktree.current_state(change.path, change.old, change.new)
        if current == wanted.new:
            steps.already_done[change.path] = current
            continue
        if resuming and _is_half_done(wanted, current):
            wanted = wanted._replace(old=current)
        reason = _reason_to_leave(log, wanted, current, planned, redo)
        if reason:
            steps.left_alone[change.path] = reason
        else:
            planned[change.path] = wanted
    for path, step in reversed(list(planned.items())):
        if step.old.is_directory and not step.new.is_directory:
            entries = worktree.children(path) - {_temporary_file(path)}
            if not entries <= planned.keys():
                steps.left_alone[path] = "it holds other files"
                del planned[path]
    steps.changes = list(planned.values())
    return steps


def _combined_changes(log: ChangeLog, turns: Sequence[str], redo: bool) -> list[FileChange]:
    """One change for each path. It reaches back no further than the user's last edit."""
    combined: dict[bytes, FileChange] = {}
    for turn in turns:
        shared = set() if redo else log.shared_changes(turn, besides=turns)
        for change in log.changes(turn):
            if change.path in shared:
                change = change._replace(origin=Origin.SHARED)
            earlier = combined.get(change.path)
            if earlier and earlier.new == change.old and earlier.origin == Origin.TOOL:
                change = change._replace(old=earlier.old)
            combined[change.path] = change
    return sorted(combined.values())


def _is_half_done(wanted: FileChange, current: FileState) -> bool:
    """Whether an interrupted restore can have left this state."""
    if current.is_directory:
        return wanted.old.is_directory or wanted.new.is_directory
    return not current.exists


def _reason_to_leave(
    log: ChangeLog,
    wanted: FileChange,
    current: FileState,
    planned: dict[bytes, FileChange],
    redo: bool,
) -> str | None:
    if wanted.origin != Origin.TOOL:
        return _ORIGIN_REASONS[wanted.origin]
    if not log.contents.has(wanted.new):
        return NOT_STORED
    if current != wanted.old:
        return CHANGED_SINCE
    # A file too large to store is only ever moved aside, to make way for the one it replaced.
    makes_way = not redo and wanted.new.exists and current.is_file_or_link
    if not log.contents.has(current) and not makes_way:
        return NOT_STORED
    parent = worktree.parent(wanted.path)
    parent_state = planned[parent].new if parent in planned else worktree.current_state(parent)
    if wanted.new.exists and not parent_state.is_directory:
        return "its directory is gone"
    return None


def needs_copies(changes: Sequence[FileChange]) -> bool:
    """Whether the steps take away a content that they put nowhere else."""
    restored = _restored_digests(changes)
    return any(step.old.is_file_or_link and step.old.digest not in restored for step in changes)


def _restored_digests(changes: Sequence[FileChange]) -> set[bytes]:
    return {step.new.digest for step in changes if step.new.is_file_or_link}


def _temporary_file(directory: bytes) -> bytes:
    return directory + b"/" + _TEMPORARY_NAME


def _remove_temporary_files(paths: Sequence[bytes]) -> None:
    """Remove what a killed run may have left beside these paths."""
    for directory in {worktree.parent(path) for path in paths}:
        with suppress(OSError):
            worktree.remove(_temporary_file(directory))


class Restorer:
    """Carries out the steps of one undo or redo."""

    def __init__(self, log: ChangeLog, root: Path, copies: Path | None) -> None:
        """`copies` is the directory for displaced files. A redo has none, and deletes them."""
        self._log = log
        self._root = root
        self._copies = copies
        self._moved_aside: dict[Path, FileState] = {}
        self._failed: dict[bytes, str] = {}

    def run(self, steps: Steps) -> dict[bytes, str]:
        """Return the paths that could not be changed, each with the cause."""
        changes = steps.changes
        # An interrupted run may have made a directory read-only before it was filled.
        unchanged = [FileChange(path, state, state) for path, state in steps.already_done.items()]
        all_steps = sorted([*changes, *unchanged])
        try:
            self._for_each(all_steps, self._make_writable)
            _remove_temporary_files([*steps.left_alone, *(step.path for step in all_steps)])
            self._for_each(changes[::-1], self._clear)
            self._for_each(changes, self._write)
        finally:
            for step in reversed(all_steps):
                self._attempt(step, self._set_directory_mode)
        if not self._failed:
            self._delete_duplicate_copies(changes)
        return self._failed

    def _for_each(self, changes: list[FileChange], action: Callable[[FileChange], None]) -> None:
        for step in changes:
            if step.path not in self._failed:
                self._attempt(step, action)

    def _attempt(self, step: FileChange, action: Callable[[FileChange], None]) -> None:
        try:
            action(step)
        except OSError as error:
            self._failed.setdefault(step.path, (error.strerror or str(error)).lower())

    def _make_writable(self, step: FileChange) -> None:
        if step.old.is_directory:
            worktree.set_mode(step.path, step.old.mode | stat.S_IRWXU)

    def _set_directory_mode(self, step: FileChange) -> None:
        """Give a directory its final mode, or its former one if it could not be removed."""
        state = step.new if step.new.is_directory else step.old
        if state.is_directory:
            worktree.set_mode(step.path, state.mode)

    def _clear(self, step: FileChange) -> None:
        """Take away what is at the path, unless `_write` can replace it."""
        if step.old.is_directory and not step.new.is_directory:
            worktree.remove(step.path)
        elif step.old.is_file_or_link and not step.new.is_file_or_link:
            self._move_aside(step)

    def _write(self, step: FileChange) -> None:
        if step.new.is_directory:
            if not worktree.current_state(step.path).is_directory:
                worktree.create(step.path, step.new.mode, b"")
        elif step.new.exists:
            temporary = _temporary_file(worktree.parent(step.path))
            try:
                worktree.create(temporary, step.new.mode, self._log.contents.source(step.new))
                self._move_aside(step)
                os.replace(temporary, step.path)  # noqa: PTH105 - the paths are bytes.
            finally:
                worktree.remove(temporary)

    def _move_aside(self, step: FileChange) -> None:
        if self._copies is None:
            worktree.remove(step.path)
            return
        # The file is read again, because the user may have saved it since the steps were found.
        state = worktree.current_state(step.path, step.old)
        if not state.exists:
            return
        path = Path(os.fsdecode(step.path))
        self._copies.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        copy = _unused_path(self._copies / self._relative(path))
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.move(path, copy)
        except BaseException:
            if os.path.lexists(path):  # A move to another file system stopped half way.
                copy.unlink(missing_ok=True)
            raise
        self._moved_aside[copy] = state

    def _relative(self, path: Path) -> Path:
        if path.is_relative_to(self._root):
            return path.relative_to(self._root)
        return "outside the project" / path.relative_to(path.anchor)

    def _delete_duplicate_copies(self, changes: list[FileChange]) -> None:
        """Delete the copies whose content is back in the project, as after a rename."""
        restored = _restored_digests(changes)
        for copy, state in self._moved_aside.items():
            if state.digest in restored:
                with suppress(OSError):
                    copy.unlink()
                    self._remove_empty_parents(copy)

    def _remove_empty_parents(self, copy: Path) -> None:
        """Remove the directories above a copy. Raises OSError at the first that is not empty."""
        for directory in copy.parents:
            directory.rmdir()
            if directory == self._copies:
                return


def _unused_path(path: Path) -> Path:
    """The path itself, or a numbered one if an earlier undo of the turn left a copy there."""
    candidate = path
    number = 1
    while os.path.lexists(candidate):
        number += 1
        candidate = path.with_name(f"{path.name[:50]}.{number}")
    return candidate
