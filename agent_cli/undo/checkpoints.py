"""The checkpoints of a project: shows what each turn did to files, and undoes it."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from pathlib import Path

from agent_cli.errors import AgentError, Warn
from agent_cli.files.tree import GitIgnore
from agent_cli.process.git import run_git
from agent_cli.process.job import has_running_job
from agent_cli.system.environment import Environment
from agent_cli.system.paths import data_dir
from agent_cli.system.placeholders import is_placeholder, really_exists
from agent_cli.undo import diffs, restore
from agent_cli.undo.change_log import ChangeLog, open_log
from agent_cli.undo.checkpoint import Checkpoint
from agent_cli.undo.coverage import Coverage
from agent_cli.undo.recorder import Recorder
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, pluralize, printable

MAX_LISTED_NAMES = 30
_GIT_TIMEOUT_SECONDS = 2
_LISTING_TIMEOUT_SECONDS = 60
_UNRECORDED = (
    "The latest turn ran tools, but changed nothing that undo covers: outside the sandbox, that "
    "leaves out what a command does to ignored files, or outside a git repository. The next undo "
    "is for the turn before it."
)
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
    unrecorded: float | None = None
    """If the plan only steps over a turn that has no checkpoint: when that began."""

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
        warn: Warn,
        *,
        writable: Sequence[Path] = (),
        data_directory: Path | None = None,
        inform: Warn = lambda text: None,
    ) -> None:
        """Prepare to keep a project's checkpoints in the directory `store`.

        `writable` lists the directories besides the project that commands can write. Git is never
        run from them. An undo keeps its copies in `data_directory`, because `store` may be a
        temporary directory.
        """
        self.root = root.resolve()
        self.warn = warn
        self._inform = inform
        self._environment = environment
        self._writable = list(dict.fromkeys([self.root, *(path.resolve() for path in writable)]))
        self._data_directory = data_directory or data_dir()
        self._file = store / f"{hashlib.sha256(bytes(self.root)).hexdigest()[:24]}.sqlite"

    @property
    def in_repository(self) -> bool:
        return really_exists(self.root / ".git")

    @property
    def has_store(self) -> bool:
        return self._file.exists()

    def begin(
        self, conversation: str | None, *, sandboxed: bool = False, continuing: str | None = None
    ) -> Checkpoint:
        """Create a turn's checkpoint. Nothing is stored until a tool may change a file.

        Args:
            sandboxed: Cover all that a sandboxed command can change.
            continuing: The checkpoint of this turn from before it waited. They are undone as one.
        """
        return Checkpoint(self, conversation, self._writable if sandboxed else [], continuing)

    def changed_files(self, ids: Sequence[str], path: str | None = None) -> list[diffs.ChangedFile]:
        """List the files that these checkpoints, given oldest first, changed.

        Undone checkpoints and the user's own edits are left out. `path` limits the list to a file
        or a directory, and starts from the working directory.
        """
        if not ids or not self._file.exists():
            return []
        under = os.fsencode(os.path.normpath(self._environment.path(path))) if path else None
        with self.transaction() as recorder:
            recorder.close_abandoned_turns()
            in_effect = recorder.log.closed_turns(undone=False)
            turns = [turn for turn in ids if turn in in_effect]
            files = diffs.changed_files(recorder.log, turns, self.relative_name, under)
        return [replace(file, diff=redact(file.diff)) for file in files]

    def diff(self, ids: Sequence[str], path: str | None = None) -> str:
        """A summary and then a unified diff of `changed_files`. It is empty if there are none."""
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
        with self._exclusive_log() as log:
            turns = _choose_turns(log, [ids] if isinstance(ids, str) else ids, redo)
            if not turns:
                return None
            resumes = bool(log.unfinished_turns(only_latest=True))
            wants_latest = ids is None and not redo and not resumes
            if wants_latest and (unrecorded := self._unrecorded_change(log, after=turns[-1])):
                return UndoPlan((), redo, warnings=(_UNRECORDED,), unrecorded=unrecorded)
            steps = restore.find_steps(log, turns, redo=redo)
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
        if plan.unrecorded:
            with self._exclusive_log() as log:
                log.drop_unrecorded(plan.unrecorded)
            return plan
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
    def transaction(self) -> Iterator[Recorder]:
        """Open the project's store for one transaction."""
        with open_log(self._file) as log:
            yield Recorder(log, self.root, self._coverage(), self._inform)

    def relative_name(self, path: bytes) -> str:
        return os.fsdecode(path).removeprefix(f"{self.root}/")

    def list_names(self, paths: Sequence[bytes]) -> str:
        """The names of these files, or of the first of them, for use in a sentence."""
        names = [diffs.display_name(self.relative_name(path)) for path in paths[:MAX_LISTED_NAMES]]
        unlisted = len(paths) - len(names)
        return ", ".join(names) + (f" and {unlisted:,} more" if unlisted else "")

    @contextmanager
    def _exclusive_log(self) -> Iterator[ChangeLog]:
        """Open the store for one transaction, provided that no turn is changing files."""
        with self.transaction() as recorder:
            recorder.close_abandoned_turns()
            if recorder.has_open_turn():
                raise AgentError(
                    "A turn is still running in this project. Wait for it, or stop it."
                )
            yield recorder.log

    def _coverage(self) -> Coverage:
        excluded = [path.resolve() for path in (self._file.parent, self._data_directory)]
        with suppress(OSError):  # The sandbox's empty directories last as long as a job does.
            excluded += filter(is_placeholder, self.root.iterdir())
        git = GitIgnore(self._environment, self._writable, _LISTING_TIMEOUT_SECONDS)
        return Coverage(git, set(map(str, excluded)))

    def _unrecorded_change(self, log: ChangeLog, after: str) -> float | None:
        """When the latest turn began that may have changed files without a checkpoint.

        Whoever undoes it does not mean the turn before. One that has only read is passed over.
        """
        while started := log.latest_unrecorded(after):
            if self._coverage().has_changed(self.root, started):
                return started
            log.drop_unrecorded(started)
        return None

    def _copies_directory(self, plan: UndoPlan) -> Path | None:
        if plan.redo:
            return None
        return self._data_directory / "undone" / f"{self.root.name[:50]}-{plan.ids[-1]}"

    def _describe(self, plan: UndoPlan, steps: restore.Steps) -> UndoPlan:
        name = self.relative_name
        return replace(
            plan,
            restored=[name(step.path) for step in steps.changes if step.new.exists],
            removed=[name(step.path) for step in steps.changes if not step.new.exists],
            left_alone={name(path): reason for path, reason in sorted(steps.left_alone.items())},
        )


def _choose_turns(log: ChangeLog, ids: Sequence[str] | None, redo: bool) -> tuple[str, ...]:
    unfinished = log.unfinished_turns(only_latest=True)
    if unfinished:
        return tuple(unfinished)
    candidates = log.closed_turns(undone=redo)
    wanted = log.with_other_parts(candidates[-1:] if ids is None else ids)
    return tuple(sorted((turn for turn in candidates if turn in wanted), key=log.start_time))
