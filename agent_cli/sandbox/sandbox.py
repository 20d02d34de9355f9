"""The sandbox: a command writes only to the project, sees no secrets, and has no network.

`visibility` and `protection` decide what is hidden and read-only. `bubblewrap` applies that.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from agent_cli.config.paths import config_dir, data_dir
from agent_cli.errors import ToolError, UsageError
from agent_cli.permissions.rules import Globs
from agent_cli.process.programs import trusted_path
from agent_cli.sandbox import failures, package_caches, protection, substitutes
from agent_cli.sandbox.bubblewrap import Bubblewrap, View
from agent_cli.sandbox.mount_monitor import monitored
from agent_cli.sandbox.mounts import (
    TMP,
    Access,
    Mount,
    access_to,
    is_inside,
    mounts_for,
    resolve,
)
from agent_cli.sandbox.placeholders import placeholders
from agent_cli.sandbox.visibility import Visibility
from agent_cli.system.environment import Environment

_SOCKET_VARIABLES = (
    *("CONTAINER_HOST", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "DOCKER_HOST", "GPG_AGENT_INFO"),
    *("SSH_AUTH_SOCK", "TMUX", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"),
)


class _Resources(NamedTuple):
    """What a sandbox has while it is open."""

    scratch: Path
    bubblewrap: Bubblewrap
    visibility: Visibility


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
    ) -> None:
        self._environment = environment
        self._root = root.resolve()
        self._writable = list(dict.fromkeys([self._root, *(path.resolve() for path in writable)]))
        self._network = network
        self._protected: frozenset[Path] = frozenset()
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
            temporary = TemporaryDirectory(prefix="agent-sandbox-", ignore_cleanup_errors=True)
            scratch = Path(cleanup.enter_context(temporary)).resolve()
            bubblewrap = Bubblewrap(self._environment, self._writable, scratch, self._network)
            cleanup.callback(bubblewrap.close)
            visibility = Visibility(self._environment, self._writable, self._network)
            resources = _Resources(scratch, bubblewrap, visibility)
            bubblewrap.check(self._view(resources, []))
            package_caches.seed_cargo_home(bubblewrap.tmp, self._environment, self._network)
            protection.freeze_imports(self._writable)
            self._resources = resources
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources = None
        self._cleanup.close()

    def protect(self, paths: Iterable[Path]) -> None:
        """Keep later commands from changing or creating these paths, which hold code we run."""
        self._protected |= {self._environment.cwd / path for path in paths}

    @contextmanager
    def confine(
        self, argv: list[str], *, denied: Globs | None = None, saved_results: Path | None = None
    ) -> Iterator[list[str]]:
        """Give the command line that runs `argv` in the sandbox. Run it once, inside the block.

        Raises ToolError if the command cannot be confined, or, at the end of the block, if it was
        killed because a guard was lost.
        """
        resources = self._resources
        if not resources:
            raise ToolError("The sandbox is not open, so the command did not run.")
        code = [*self._protected, *protection.project_code(self._environment, self._writable)]
        protected = protection.paths_to_protect(code, self._writable)
        with ExitStack() as stack:
            stack.enter_context(placeholders(protected, self._writable))
            temporary = TemporaryDirectory(dir=resources.scratch, ignore_cleanup_errors=True)
            files = Path(stack.enter_context(temporary))
            requested = resources.visibility.scan(denied) + mounts_for(protected, Access.READ_ONLY)
            if saved_results:
                requested += mounts_for([saved_results], Access.VISIBLE)
            view = self._view(resources, requested)

            contents = substitutes.without_tokens(self._root, resources.visibility.settings, view)
            hidden = [*contents, *view.paths_with(Access.HIDDEN)]
            search_path = trusted_path(self._environment, self._writable)
            contents |= substitutes.git_index(self._root, resources.bubblewrap, view, search_path)
            view = replace(view, substitutes=substitutes.write_copies(contents, files))

            info_file = files / "info.json"
            stack.enter_context(monitored(info_file, hidden, view.paths_with(Access.READ_ONLY)))
            yield resources.bubblewrap.command_line(view, argv, info_file)

    def explain_failure(self, output: str) -> str | None:
        """A sentence on how the sandbox probably made a command fail, judging by its output."""
        mounts = resolve(self._resources.visibility.system_mounts()) if self._resources else {}
        return failures.explain(output, self._environment, mounts, self._network)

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

    def _view(self, resources: _Resources, requested: list[Mount]) -> View:
        system = [*resources.visibility.system_mounts(), Mount(resources.scratch, Access.HIDDEN)]
        mounts = resolve([*system, *requested])
        links: dict[Path, Path] = {}
        for link, target in sorted(resources.visibility.links.items()):
            emptied = [path for path in link.parents if mounts.get(path) is Access.EMPTIED]
            is_missing = emptied and access_to(link, mounts) is Access.EMPTIED
            if is_missing and ".." not in link.parts and not is_inside(link, links):
                links[link] = target
        variables: dict[str, str | None] = dict.fromkeys(_SOCKET_VARIABLES)
        variables["TMPDIR"] = str(TMP)
        variables |= package_caches.variables(self._network)
        return View(mounts, links=links, variables=variables)
