"""Finds the code in writable directories that would later run outside the sandbox."""

import os
import re
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from agent_cli.errors import AgentError, ToolError, UsageError
from agent_cli.process.git import run_git
from agent_cli.process.programs import find_program, links_in
from agent_cli.sandbox.mounts import PROTECTED, existing, is_inside
from agent_cli.system.environment import Environment
from agent_cli.tooling.toolbox import TOOLBOX

_PACKAGE = Path(__file__).parents[1]
_GIT_TIMEOUT_SECONDS = 30
_LIST_CONFIG = ("config", "--list", "--show-origin", "--null")
_GIT_FILES = ("config", "config.worktree", "HEAD")  # An include can depend on the branch.
_GIT_INCLUDE = re.compile(r"include(if\..*)?\.path")
_GIT_COMMAND = re.compile(
    r".*\.(askpass|clean|command|driver|editor|external|fsmonitor|helper|pager|process|program"
    r"|smudge|sshcommand|textconv)"
)

_GitSetting = tuple[Path, str, str]
"""The file, the key and the value."""


def startup_code(environment: Environment, writable: Sequence[Path]) -> list[Path]:
    """The directories from which this program, or the user's shell, loads code without asking.

    Raises UsageError if one is a whole writable directory, which cannot be made read-only.
    """
    installation = [sys.prefix, sys.base_prefix, _PACKAGE, TOOLBOX]
    if site.ENABLE_USER_SITE:
        installation.append(site.getusersitepackages())
    sources = {
        "agent's own installation": [Path(str(path)) for path in installation],
        "PYTHONPATH": _search_path("PYTHONPATH", environment),
        "LD_LIBRARY_PATH": _search_path("LD_LIBRARY_PATH", environment),
    }
    found = []
    for source, paths in sources.items():
        for path in existing(paths):
            if path in writable:
                raise UsageError(
                    f"The sandbox cannot let commands write to {path}: {source} includes it, so "
                    "what they write there would run outside the sandbox. Take it out of "
                    f"{source}, where an empty entry also means the working directory."
                )
        found += paths
    # A "." on the PATH cannot be protected. This program ignores it: see process/programs.py.
    too_wide = [*writable, environment.cwd]
    return found + [path for path in _search_path("PATH", environment) if path not in too_wide]


class ProjectCode:
    """The project's config and git's, whether or not it exists yet, and the code that it names."""

    def __init__(self, environment: Environment, writable: Sequence[Path]) -> None:
        self._environment = environment
        self._writable = writable
        self._root = writable[0]
        self._known: tuple[dict[Path, object], list[_GitSetting]] | None = None
        """The versions of git's config files, and what git last read in them."""

    def paths(self) -> Iterator[Path]:
        # Only at the root: a placeholder for .git further down would pass for a project's root.
        for name in PROTECTED:
            yield Path(os.path.realpath(self._root / name))
        repositories = git_directories(self._root)
        for repository in repositories:
            yield from existing([repository / "hooks", *repository.glob("hooks/*")])
        if any(path.joinpath("HEAD").exists() for path in repositories):
            for setting in self._git_config(repositories):
                yield from self._named_by(*setting)

    def _named_by(self, origin: Path, key: str, value: str) -> Iterator[Path]:
        """The hooks directory, an included file, or the scripts of a filter or another helper."""
        environment = self._environment
        if key == "core.hookspath":
            hooks = environment.path(value, self._root)
            # Husky's hooks, in .husky/_, run the scripts one level up.
            yield hooks.parent if hooks.name == "_" else hooks
        elif _GIT_INCLUDE.fullmatch(key):
            yield Path(os.path.normpath(environment.path(value, origin.parent)))
        elif _GIT_COMMAND.fullmatch(key):
            from agent_cli.process.command_files import command_files  # It loads the parser.

            files = command_files(value.removeprefix("!"), self._root, home=environment.home)
            yield from (path for path in files.code if not self._root.is_relative_to(path))

    def _git_config(self, repositories: list[Path]) -> list[_GitSetting]:
        """The settings that hold in the project. Git is asked again only after a change."""
        known = self._known
        if known and all(version_of(path) == version for path, version in known[0].items()):
            return known[1]
        environment = self._environment
        config_home = environment.variables.get("XDG_CONFIG_HOME") or "~/.config"
        files = [environment.path("~/.gitconfig"), environment.path(config_home) / "git/config"]
        files += [each / name for each in repositories for name in _GIT_FILES]
        versions = {path: version_of(path) for path in files}
        settings = list(_read_git_config(environment, self._writable))
        for origin, key, value in settings:
            included = self._named_by(origin, key, value) if _GIT_INCLUDE.fullmatch(key) else ()
            for path in (origin, *included):
                versions.setdefault(path, version_of(path))
        self._known = versions, settings
        return settings


def version_of(path: Path) -> object:
    """A value that changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def paths_to_protect(paths: Iterable[Path], writable: Sequence[Path]) -> set[Path]:
    """The real locations of those paths that a command could otherwise change.

    A link cannot be made read-only, so its directory is. Raises ToolError if that is a whole
    writable directory.
    """
    paths = set(paths)
    # Python prefers a compiled file to its source.
    paths |= {path.parent / "__pycache__" for path in paths if path.suffix == ".py"}
    real = {Path(os.path.realpath(path)) for path in paths}
    for path in paths:
        for link in links_in(path):
            if link.parent in writable and not is_inside(link, real):
                raise ToolError(
                    f"The sandbox cannot protect {path}, which runs outside it, because a command "
                    f"could replace the link {link}. The user must name its real path instead."
                )
            if is_inside(link, writable) and not is_inside(link, real):
                real.add(link.parent)
    inside = {path for path in real if is_inside(path, writable)}
    return {path for path in inside if inside.isdisjoint(path.parents)}


def git_directories(worktree: Path) -> list[Path]:
    """The `.git` directory, or else where the `.git` file of a worktree or a submodule leads."""
    dot_git = worktree / ".git"
    found = []
    with suppress(OSError, ValueError):
        if not dot_git.is_file():
            return existing([dot_git])
        own = worktree / dot_git.read_text().removeprefix("gitdir:").strip()
        found.append(own)
        found.append(own / (own / "commondir").read_text().strip())
    return existing(found)


def freeze_imports(writable: Sequence[Path]) -> None:
    """Keep this process from importing top-level modules that later appear in these directories.

    A script's own directory and an editable install are on `sys.path`, yet must stay writable.
    The effect outlasts the sandbox, as the files do.
    """
    for entry in sys.path:
        directory = Path(os.path.realpath(entry))
        if is_inside(directory, writable) and directory.is_dir():
            key = entry or str(directory)  # Python's key for "" is the working directory.
            if not isinstance(sys.path_importer_cache.get(key), _FrozenFinder):
                sys.path_importer_cache[key] = _FrozenFinder(directory)


class _FrozenFinder:
    """Finds only the modules that a directory held when this was created."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._names = {path.name.partition(".")[0] for path in directory.iterdir()}

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        if fullname.rpartition(".")[2] not in self._names:
            return None
        # With a slash at the end, the directory gets an ordinary finder, and not this one again.
        return PathFinder.find_spec(fullname, [f"{self._directory}/"], target)


def _search_path(variable: str, environment: Environment) -> list[Path]:
    value = environment.variables.get(variable)
    return [environment.cwd / entry for entry in value.split(os.pathsep)] if value else []


def _read_git_config(environment: Environment, writable: Sequence[Path]) -> Iterator[_GitSetting]:
    root = writable[0]
    if not find_program("git", environment, writable):
        return
    try:
        listing = run_git(root, _LIST_CONFIG, environment, writable, timeout=_GIT_TIMEOUT_SECONDS)
    except AgentError:
        raise ToolError(
            "The sandbox cannot read git's config to protect its hooks, so the command did not "
            "run. The user can see the cause with: git config --list"
        ) from None
    fields = os.fsdecode(listing).split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        if value:
            yield root / origin.removeprefix("file:"), key, value
