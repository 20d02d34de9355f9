"""Records what each turn does to files, shows it, and undoes it.

The modules that do the work are imported on first use, because most runs change no file.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config.paths import data_dir
from agent_cli.errors import AgentError
from agent_cli.process.git import run_git
from agent_cli.system.environment import Environment
from agent_cli.system.placeholders import is_placeholder, really_exists
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, pluralize, printable

if TYPE_CHECKING:
    from agent_cli.undo.change_log import ChangeLog
    from agent_cli.undo.diffs import ChangedFile
    from agent_cli.undo.recorder import Recorder
    from agent_cli.undo.restore import Steps
    from agent_cli.undo.turn_lock import TurnLock

MAX_LISTED_NAMES = 30
_GIT_TIMEOUT_SECONDS = 2
_JOB_WARNING = (
    "A background job is running in this project. Undo does not cover what it writes between tool "
    "calls, and it may change these files again. /jobs, in its chat, can stop it."
)


@quick_dataclass
class UndoPlan:
    """What an undo or a redo would do, or did. Paths in the project start from its root."""

    ids: tuple[str, ...]
    """The checkpoints, oldest first."""
    redo: bool
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)
    """The files that are not touched, each with the reason."""
    failed: dict[str, str] = field(default_factory=dict)
    """The files that `apply` could not change, each with the cause. The next undo tries again."""
    copies: Path | None = None
    """The directory for the files that the undo removes or overwrites, if there are any."""
    resumes: bool = False
    """Whether this goes on with an undo or a redo that failed or was interrupted."""
    warnings: tuple[str, ...] = ()
    """Sentences on what the undo cannot cover, to show before the user agrees to it."""

    @property
    def changes_files(self) -> bool:
        return bool(self.restored or self.removed)


class Checkpoints:
    """The checkpoints of one project.

    Every method but `begin` blocks, and raises AgentError if the store cannot be used.
    """

    def __init__(
        self,
        environment: Environment,
        root: Path,
        store: Path,
        warn: Callable[[str], None],
        *,
        writable: Sequence[Path] = (),
        data_directory: Path | None = None,
    ) -> None:
        """Prepare to keep a project's checkpoints in the directory `store`.

        `writable` lists the directories besides the project that commands can write, from which
        git is never run. An undo keeps its copies in `data_directory`, because `store` may be a
        temporary directory.
        """
        self.root = root.resolve()
        self.warn = warn
        self._environment = environment
        self._writable = [self.root, *writable]
        self._data_directory = data_directory or data_dir()
        self._file = store / f"{hashlib.sha256(bytes(self.root)).hexdigest()[:24]}.sqlite"

    @property
    def in_repository(self) -> bool:
        return really_exists(self.root / ".git")

    def begin(self, conversation: str | None) -> "Checkpoint":
        """Create a turn's checkpoint. Nothing is stored until a tool may change a file."""
        return Checkpoint(self, conversation)

    def changed_files(self, ids: Sequence[str], path: str | None = None) -> "list[ChangedFile]":
        """List the files that these checkpoints, given oldest first, changed.

        Undone checkpoints and the user's own edits are left out. `path` limits the list to a file
        or a directory, and starts from the working directory.
        """
        if not ids or not self._file.exists():
            return []
        from agent_cli.undo import diffs

        under = os.fsencode(os.path.normpath(self._environment.path(path))) if path else None
        with self.transaction() as recorder:
            recorder.close_abandoned_turns()
            in_effect = recorder.log.closed_turns(undone=False)
            turns = [turn for turn in ids if turn in in_effect]
            files = diffs.changed_files(recorder.log, turns, self.relative_name, under)
        return [replace(file, diff=redact(file.diff)) for file in files]

    def diff(self, ids: Sequence[str], path: str | None = None) -> str:
        """A summary and then a unified diff of `changed_files`. It is empty if there are none."""
        from agent_cli.undo import diffs

        files = self.changed_files(ids, path)
        if not files:
            return ""
        return diffs.summary(files) + "\n\n" + "".join(file.diff for file in files)

    def plan(
        self, ids: str | Sequence[str] | None = None, *, redo: bool = False
    ) -> UndoPlan | None:
        """Work out an undo or a redo of these checkpoints, or else of the latest one.

        It changes no file and marks nothing as undone, so a plan can be dropped. If the last undo
        or redo was not finished, the plan is for that one, whatever `ids` says. The result is None
        if there is nothing to undo or redo.
        """
        if not self._file.exists():
            return None
        from agent_cli.process.job import has_running_job
        from agent_cli.undo import restore

        with self._exclusive_log() as log:
            turns = _choose_turns(log, [ids] if isinstance(ids, str) else ids, redo)
            if not turns:
                return None
            steps = restore.find_steps(log, turns, redo=redo)
            resumes = bool(log.unfinished_turns(only_latest=True))
            started = log.start_time(turns[0])
        warnings = () if redo else self.commit_warnings(started)
        if has_running_job(self.root):
            warnings += (_JOB_WARNING,)
        plan = self._describe(UndoPlan(turns, redo, resumes=resumes, warnings=warnings), steps)
        copies = self._copies_directory(plan)
        if copies and (restore.needs_copies(steps.changes) or copies.exists()):
            return replace(plan, copies=copies)
        return plan

    def commit_warnings(self, since: float) -> tuple[str, ...]:
        """A warning that the commits made since this time stay, if git can tell of any."""
        if not self.in_repository:
            return ()
        # Unlike `git log`, this never runs the repository's program for checking signatures.
        arguments = ["rev-list", "--oneline", f"--max-age={int(since)}", "HEAD", "--"]
        try:
            output = run_git(
                self.root,
                arguments,
                self._environment,
                self._writable,
                timeout=_GIT_TIMEOUT_SECONDS,
            )
        except AgentError:  # A repository without a commit has no HEAD.
            return ()
        commits = output.splitlines()
        if not commits:
            return ()
        latest = printable(one_line(redact(commits[0].decode(errors="replace")), 80))
        count = pluralize(len(commits), "commit")
        return (f"Undo keeps the {count} that git has had since the turn began. Latest: {latest}",)

    def apply(self, plan: UndoPlan) -> UndoPlan:
        """Carry out a plan, and return what was really done: files may have changed since."""
        from agent_cli.undo import restore

        # The mark is committed before any file changes, so that it outlives a kill.
        with self._exclusive_log() as log:
            steps = restore.find_steps(log, plan.ids, redo=plan.redo)
            log.mark_unfinished(plan.ids)
        agreed = {*plan.restored, *plan.removed}
        for step in steps.changes:
            if self.relative_name(step.path) not in agreed:
                steps.left_alone[step.path] = restore.CHANGED_SINCE
        steps.changes = [step for step in steps.changes if step.path not in steps.left_alone]

        copies = self._copies_directory(plan)
        with self._exclusive_log() as log:
            failed = restore.Restorer(log, self.root, copies).run(steps)
            steps.changes = [step for step in steps.changes if step.path not in failed]
            changed = [step.path for step in steps.changes]
            if plan.resumes:
                changed += steps.already_done
            log.add_notices(plan.ids[-1], changed, redone=plan.redo)
            if not failed:
                log.mark_finished(plan.ids, redone=plan.redo)
        return replace(
            self._describe(plan, steps),
            failed={self.relative_name(path): failed[path] for path in sorted(failed)},
            copies=copies if copies and copies.exists() else None,
        )

    def take_notice(self, conversation: str, checkpoints: Sequence[str] = ()) -> str:
        """Return, once, what the model must be told of undos and redos. It never raises.

        `checkpoints` are those of the conversation, which in a fork include its parent's.
        """
        notices: dict[bytes, bool] = {}
        if self._file.exists():
            # If the store cannot be used, the next checkpoint says why.
            with suppress(AgentError), self.transaction() as recorder:
                notices = recorder.log.take_notices(conversation, checkpoints)
        undone = [path for path in sorted(notices) if not notices[path]]
        redone = [path for path in sorted(notices) if notices[path]]
        sentences = []
        if undone:
            sentences.append(
                "The user undid your changes to these files, which are as they were before: "
                f"{self.list_names(undone)}."
            )
        if redone:
            sentences.append(
                f"The user brought back your changes to these files: {self.list_names(redone)}."
            )
        return " ".join(sentences)

    @contextmanager
    def transaction(self) -> "Iterator[Recorder]":
        """Open the project's store for one transaction."""
        from agent_cli.undo.change_log import open_log
        from agent_cli.undo.git_ignore import ignored_paths
        from agent_cli.undo.recorder import Recorder

        excluded = [bytes(path.resolve()) for path in (self._file.parent, self._data_directory)]
        excluded += map(bytes, self._placeholders())
        list_ignored = partial(
            ignored_paths, environment=self._environment, writable=self._writable
        )
        with open_log(self._file) as log:
            yield Recorder(log, bytes(self.root), excluded, list_ignored)

    def relative_name(self, path: bytes) -> str:
        return os.fsdecode(path).removeprefix(f"{self.root}/")

    def list_names(self, paths: Sequence[bytes]) -> str:
        """The names of these files, or of the first of them, for use in a sentence."""
        from agent_cli.undo.diffs import display_name

        names = [display_name(self.relative_name(path)) for path in paths[:MAX_LISTED_NAMES]]
        unlisted = len(paths) - len(names)
        return ", ".join(names) + (f" and {unlisted:,} more" if unlisted else "")

    @contextmanager
    def _exclusive_log(self) -> "Iterator[ChangeLog]":
        """Open the store for one transaction, provided that no turn is changing files."""
        with self.transaction() as recorder:
            recorder.close_abandoned_turns()
            if recorder.has_open_turn():
                raise AgentError(
                    "A turn is still running in this project. Wait for it, or stop it."
                )
            yield recorder.log

    def _placeholders(self) -> list[Path]:
        """The sandbox's empty directories at the root. They last as long as a job does."""
        try:
            return list(filter(is_placeholder, self.root.iterdir()))
        except OSError:
            return []

    def _copies_directory(self, plan: UndoPlan) -> Path | None:
        if plan.redo:
            return None
        return self._data_directory / "undone" / f"{self.root.name[:50]}-{plan.ids[-1]}"

    def _describe(self, plan: UndoPlan, steps: "Steps") -> UndoPlan:
        name = self.relative_name
        return replace(
            plan,
            restored=[name(step.path) for step in steps.changes if step.new.exists],
            removed=[name(step.path) for step in steps.changes if not step.new.exists],
            left_alone={name(path): reason for path, reason in sorted(steps.left_alone.items())},
        )


def _choose_turns(log: "ChangeLog", ids: Sequence[str] | None, redo: bool) -> tuple[str, ...]:
    unfinished = log.unfinished_turns(only_latest=True)
    if unfinished:
        return tuple(unfinished)
    candidates = log.closed_turns(undone=redo)
    if ids is None:
        return tuple(candidates[-1:])
    return tuple(turn for turn in ids if turn in candidates)


class Checkpoint:
    """Records the changes of one turn. It never raises: it warns, and the turn goes on."""

    def __init__(self, checkpoints: Checkpoints, conversation: str | None) -> None:
        self._checkpoints = checkpoints
        self._conversation = conversation
        self._id = os.urandom(8).hex()
        self._thread_lock = threading.Lock()
        self._turn_lock: TurnLock | None = None
        self._files_being_written: set[bytes] = set()
        self._closed = False

    def before_change(self, path: Path | None) -> None:
        """Note that a call which may change files begins. `path` is the real path that it names."""
        with self._thread_lock:
            if self._closed or not (path or self._checkpoints.in_repository or self._turn_lock):
                return
            if self._turn_lock is None:
                self._open()
            if self._turn_lock is None:
                return
            if path:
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
            if self._closed or self._turn_lock is None:
                self._closed = True
                return None
            self._closed = True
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
        from agent_cli.undo.turn_lock import TurnLock

        lock = None
        try:
            with self._checkpoints.transaction() as recorder:
                recorder.close_abandoned_turns()
                lock = TurnLock(recorder.lock_file(self._id))
                recorder.open_turn(self._id, self._conversation, lock.times.turn_started)
                if self._checkpoints.in_repository:
                    self._scan(recorder.scan_before, "Undo covers only the file tools in this turn")
            self._turn_lock = lock
        except AgentError as error:
            self._closed = True
            self._checkpoints.warn(f"No checkpoint was taken: this turn cannot be undone. {error}")
            if lock:
                lock.release()

    def _scan(self, scan: Callable[[str], None], consequence: str) -> None:
        try:
            scan(self._id)
        except AgentError as error:
            self._checkpoints.warn(f"{consequence}: {str(error).removesuffix('.')}.")

    def _save_before_write(self, path: bytes, lock: "TurnLock") -> None:
        try:
            with self._checkpoints.transaction() as recorder:
                recorder.before_write(self._id, path, lock.times)
            self._files_being_written.add(path)
        except AgentError as error:
            name = self._checkpoints.list_names([path])
            self._checkpoints.warn(f"Undo may not cover {name}. {error}")

    def _record_changes(self, lock: "TurnLock") -> bool:
        """Close the turn in the store, and return whether any file changed."""
        from agent_cli.undo.restore import NOT_STORED

        with self._checkpoints.transaction() as recorder:
            log = recorder.log
            self._scan(recorder.scan_after, "Undo will not remove what commands made in this turn")
            changes = recorder.close_turn(self._id, lock.times)
            uncovered = [
                path
                for path, old, new, _ in changes
                if not log.can_restore(old if old.exists else new)
            ]
            log.prune()
        if uncovered:
            names = self._checkpoints.list_names(uncovered)
            self._checkpoints.warn(f"Undo will leave alone {names}: {NOT_STORED}.")
        return bool(changes)
