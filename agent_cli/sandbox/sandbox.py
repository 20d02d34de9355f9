"""The sandbox: a command writes only to the project, sees no secrets, and has no network."""

import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from agent_cli.errors import ToolError, UsageError
from agent_cli.process.watchdog import removed_if_orphaned
from agent_cli.sandbox import failures, leftovers, protection, substitutes, variables
from agent_cli.sandbox.bubblewrap.launcher import Bubblewrap
from agent_cli.sandbox.bubblewrap.monitor import monitored
from agent_cli.sandbox.bubblewrap.placeholders import placeholders
from agent_cli.sandbox.mounts import Access, Mount, View, access_to, is_inside, mounts_for, resolve
from agent_cli.sandbox.scan import KeyFiles, PathSet, Scan, covers
from agent_cli.sandbox.visibility import Visibility
from agent_cli.system import locks
from agent_cli.system.environment import Environment
from agent_cli.system.paths import config_dir, data_dir

_SCRATCH_PREFIX = "agent-sandbox-"


class _Resources(NamedTuple):
    """What a sandbox has while it is open."""

    scratch: Path
    bubblewrap: Bubblewrap
    visibility: Visibility
    git_index: substitutes.GitIndex


class Sandbox:
    """Confines commands while it is open, as a context manager.

    Its commands may overlap. They share a private /tmp, and reach each other's ports.
    """

    def __init__(
        self,
        environment: Environment,
        root: Path,
        writable: Sequence[Path] = (),
        network: bool = False,
        passed_variables: Collection[str] = (),
    ) -> None:
        """`passed_variables` has patterns of names that commands get although they are secret."""
        self._environment = environment
        self._root = root.resolve()
        self._writable = list(dict.fromkeys([self._root, *(path.resolve() for path in writable)]))
        self._network = network
        self._passed_variables = passed_variables
        self._protected: frozenset[Path] = frozenset()
        self._project_code = protection.ProjectCode(environment, self._writable)
        self._key_files: KeyFiles = {}
        self._resources: _Resources | None = None
        self._cleanup = ExitStack()

    def __str__(self) -> str:
        network = "with the network" if self._network else "no network"
        return f"on, {network}, writes to {', '.join(map(str, self._writable))}"

    def __enter__(self) -> Self:
        """Raises UsageError with the cause if the sandbox cannot start."""
        self._validate()
        self.protect(protection.startup_code(self._environment, self._writable))
        try:
            protection.paths_to_protect(self._protected, self._writable)
        except ToolError as error:
            raise UsageError(str(error)) from None
        with ExitStack() as cleanup:
            scratch = cleanup.enter_context(_scratch_directory())
            bubblewrap = Bubblewrap(self._environment, self._writable, scratch, self._network)
            cleanup.callback(bubblewrap.close)
            visibility = Visibility(self._environment, self._writable)
            git_index = substitutes.GitIndex(self._root, bubblewrap.run)
            resources = _Resources(scratch, bubblewrap, visibility, git_index)
            bubblewrap.check(self._view(resources, [], self._network))
            variables.seed_caches(bubblewrap.tmp, self._environment)
            protection.freeze_imports(self._writable)
            self._resources = resources
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources = None
        self._cleanup.close()

    def protect(self, paths: Iterable[Path]) -> None:
        """Keep later commands from changing or creating these paths, which hold code we run.

        A directory that holds the working directory is left out, or no work could be done.
        """
        cwd = self._environment.cwd
        self._protected |= {cwd / path for path in paths if not cwd.is_relative_to(cwd / path)}

    @contextmanager
    def confine(
        self,
        argv: list[str],
        *,
        unreadable: PathSet | None = None,
        unwritable: PathSet | None = None,
        network: bool = False,
        read_only: bool = False,
        saved_results: Path | None = None,
        background: bool = False,
    ) -> Iterator[list[str]]:
        """Give the command line that runs `argv` in the sandbox. Run it once, inside the block.

        Args:
            network: Open the network for this command.
            read_only: Let it write only to /tmp.
            saved_results: A directory of ours that it may read.
            background: It is a job, so new files may well be the user's.

        Raises:
            ToolError: The command cannot be confined. Or, at the end of the block: it was killed
                because a guard was lost, or it has created what it may not.
        """
        resources = self._resources
        if not resources:
            raise ToolError("The sandbox is not open, so the command did not run.")
        code = [*self._protected, *self._project_code.paths()]
        protected = protection.paths_to_protect(code, self._writable)
        with ExitStack() as stack:
            if not read_only:
                reserved = protected | self._reserved_directories(unwritable)
                stack.enter_context(placeholders(reserved, self._writable))
            scan = Scan(unreadable, unwritable, self._key_files)
            for directory in self._writable:
                scan.add_writable(directory, protected)
            resources.visibility.scan_outside(scan)
            requested = scan.mounts()
            requested += mounts_for([saved_results] if saved_results else [], Access.VISIBLE)
            view = self._view(resources, requested, network or self._network, read_only)

            temporary = TemporaryDirectory(dir=resources.scratch, ignore_cleanup_errors=True)
            files = Path(stack.enter_context(temporary))
            contents = substitutes.without_tokens(self._root, resources.visibility.settings, view)
            hidden = [*contents, *view.paths_with(Access.HIDDEN)]
            contents |= resources.git_index.substitute(view)
            view = replace(view, substitutes=substitutes.write_copies(contents, files))

            info_file = files / "info.json"
            if not read_only:
                stack.enter_context(leftovers.disarming(scan, view, only_repositories=background))
            stack.enter_context(monitored(info_file, hidden, view.paths_with(Access.READ_ONLY)))
            yield resources.bubblewrap.command_line(view, argv, info_file)

    def explain_failure(
        self, output: str, *, network: bool = False, read_only: bool = False
    ) -> str | None:
        """A sentence on how the sandbox probably made a command fail, judging by its output."""
        return failures.explain(
            output,
            self._environment,
            resolve(self._resources.visibility.system_mounts()) if self._resources else {},
            network=network or self._network,
            read_only=read_only,
            withheld=variables.withheld(self._environment.variables, self._passed_variables),
        )

    def _reserved_directories(self, unwritable: PathSet | None) -> set[Path]:
        """The directories in which rules forbid all writing. A missing one must stay empty."""
        prefixes = (
            {Path(os.path.realpath(each)) for each in unwritable.prefixes} if unwritable else ()
        )
        return {
            path
            for path in prefixes
            if is_inside(path.parent, self._writable)
            and covers(unwritable, str(path), is_directory=True)
            and not covers(unwritable, str(path), is_directory=False)
        }

    def _validate(self) -> None:
        if sys.platform != "linux":
            raise UsageError(
                "The sandbox needs bubblewrap, which runs only on Linux, not on macOS. "
                "Turn the sandbox off, or work in a Linux container."
            )
        own_directories = [config_dir().resolve(), data_dir().resolve()]
        home = self._environment.home.resolve()
        for directory in self._writable:
            if not directory.is_dir():
                raise UsageError(f"The sandbox cannot find the directory {directory}.")
            if home.is_relative_to(directory) or directory in own_directories:
                raise UsageError(
                    f"The sandbox cannot let commands write to {directory}: they could change your "
                    "start-up files or settings. Work in a project's own directory."
                )
            if (directory / ".git").is_symlink():
                raise UsageError(
                    f"The sandbox cannot protect {directory / '.git'}, which is a link. "
                    "Replace it with a file that says 'gitdir: PATH', or turn the sandbox off."
                )
        for directory in own_directories:
            if is_inside(directory, self._writable):
                # Only what exists can be hidden. Otherwise a command could create it.
                directory.mkdir(parents=True, exist_ok=True, mode=0o700)

    def _view(
        self, resources: _Resources, requested: list[Mount], network: bool, read_only: bool = False
    ) -> View:
        system = [*resources.visibility.system_mounts(), Mount(resources.scratch, Access.HIDDEN)]
        mounts = resolve([*system, *requested])
        if read_only:
            mounts |= {path: Access.READ_ONLY for path in mounts if mounts[path] is Access.WRITABLE}
        links: dict[Path, Path] = {}
        for link, target in sorted(resources.visibility.links.items()):
            emptied = [path for path in link.parents if mounts.get(path) is Access.EMPTIED]
            is_missing = emptied and access_to(link, mounts) is Access.EMPTIED
            if is_missing and ".." not in link.parts and not is_inside(link, links):
                links[link] = target
        changed = variables.changes(
            self._environment.variables, self._passed_variables, resources.bubblewrap.tmp, network
        )
        return View(mounts, links=links, variables=changed, network=network)


@contextmanager
def _scratch_directory() -> Iterator[Path]:
    """A directory for the private /tmp. It is locked, which tells it from an abandoned one."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*/lock"):
        with suppress(OSError):  # The watchdog removes them, unless the power failed.
            if lock.parent.lstat().st_uid == os.getuid():
                with lock.open("rb") as file:
                    if locks.try_lock(file):
                        shutil.rmtree(lock.parent, ignore_errors=True)
    with TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        with removed_if_orphaned(scratch), (scratch / "new").open("wb") as new_lock:
            locks.lock(new_lock)
            (scratch / "new").rename(scratch / "lock")
            yield scratch
