"""Decides what a sandboxed command can see: the system and the toolchains, but no secrets."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agent_cli.config.paths import config_dir, data_dir
from agent_cli.errors import ToolError
from agent_cli.files.secret_files import SECRET_DIRECTORIES, is_secret_name
from agent_cli.permissions.rules import Globs
from agent_cli.sandbox.mounts import (
    PROTECTED,
    TMP,
    Access,
    Mount,
    existing,
    is_inside,
    mounts_for,
)
from agent_cli.sandbox.protection import git_directories
from agent_cli.system.environment import Environment

MAX_SCANNED_FILES = 1_000_000

_SOCKET_DIRECTORIES = (Path("/run"), Path("/var/run"), Path("/var/tmp"))
# These are in the home directory, and hold other people's code.
_TOOLCHAINS = (
    *(".asdf", ".bun", ".cabal", ".cargo", ".deno", ".dotnet", ".fnm", ".gem", ".ghcup"),
    *(".linuxbrew", ".local/lib", ".local/pipx", ".m2/repository", ".nix-profile"),
    *(".nuget/packages", ".nvm", ".opam", ".pyenv", ".rbenv", ".rustup", ".rvm", ".sdkman"),
    *(".virtualenvs", ".volta", ".conda/envs", ".cache/pypoetry/virtualenvs"),
    *(".local/share/fnm", ".local/share/gem", ".local/share/mise", ".local/share/pipx"),
    *(".local/share/pnpm", ".local/share/uv/python", ".local/share/uv/tools"),
    *(".local/share/virtualenvs", "anaconda3", "micromamba", "miniconda3", "miniforge3"),
    *("go/bin", "go/pkg"),
)
# These are in the home directory too. Commands get them with any tokens removed.
_SETTINGS = (
    *(".gitconfig", ".gitignore", ".gitignore_global", ".config/git/config", ".config/git/ignore"),
    *(".config/git/attributes", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"),
    *(".cargo/config.toml", ".config/go/env", ".config/mise/config.toml", ".tool-versions"),
)
# In other people's code, a cacert.pem or a secrets/ is needed, and is not a secret.
_DEPENDENCY_DIRECTORIES = {"node_modules", "site-packages"}
_ANY_NAME = "\0" * 9  # A rule that covers this name covers the whole directory.
# Unlike Path.is_dir(), this does not raise at a loop of links or at a directory we may not enter.
_is_directory = os.path.isdir


class Visibility:
    """The view of the file system for one sandbox. The project is the first writable directory."""

    def __init__(self, environment: Environment, writable: Sequence[Path], network: bool) -> None:
        self._environment = environment
        self._writable = writable
        self._home = environment.home.resolve()
        self._emptied = existing([*_SOCKET_DIRECTORIES, *self._listed_in("XDG_RUNTIME_DIR")])
        if self._home != Path("/"):
            self._emptied += existing([self._home])
        toolchains = [self._home / name for name in _TOOLCHAINS]
        settings = [self._home / name for name in _SETTINGS]
        self._toolchains = existing(toolchains)
        self.settings = existing(settings)
        """The user's settings for git and the package managers."""

        # This is decided once, so that a command cannot widen the view of the next one.
        wanted = [*toolchains, *settings, *self._installations()]
        if network:
            wanted.append(Path("/etc/resolv.conf"))
        wanted = [path for path in wanted if existing([path]) and self._may_show(path)]
        self._shown = [path for path in existing(wanted) if self._is_in_emptied(path)]
        self._repositories = list(filter(self._is_in_emptied, git_directories(writable[0])))
        self.links = {path: path.resolve() for path in wanted if path != path.resolve()}
        """Other names of what is shown, which emptying their directory would remove."""

    def system_mounts(self) -> list[Mount]:
        """The mounts that do not depend on what the project holds."""
        return [
            *mounts_for(self._writable, Access.WRITABLE),
            *mounts_for(self._emptied, Access.EMPTIED),
            *mounts_for([*self._shown, *self._repositories], Access.VISIBLE),
            *mounts_for([config_dir(), data_dir(), *_sockets_in_use()], Access.HIDDEN),
        ]

    def scan(self, denied: Globs | None) -> list[Mount]:
        """Find the files that must be hidden or read-only, as they are now."""
        scanner = _Scanner(denied)
        for directory in self._writable:
            scanner.scan(directory)
        for directory in self._toolchains:
            scanner.scan(directory, recursive=False)  # Their credentials are at the top.
        for path in set(self._shown):
            is_scanned = is_inside(path, [*self._toolchains, *self._writable])
            if path.is_relative_to(self._home) and path.is_dir() and not is_scanned:
                scanner.scan(path)
        for prefix in existing(denied.prefixes if denied else []):
            if scanner.is_denied(str(prefix), prefix.is_dir()):
                scanner.hide(prefix)
            elif prefix.name and prefix.is_dir() and not is_inside(prefix, self._writable):
                scanner.scan(prefix, by_name=False)
        return scanner.mounts

    def _installations(self) -> Iterator[Path]:
        """Where the programs and libraries are that a command is likely to need."""
        yield from (Path(sys.prefix), Path(sys.base_prefix))
        for variable in ("VIRTUAL_ENV", "PYTHONPATH", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"):
            yield from self._listed_in(variable)
        for directory in filter(self._may_show, self._listed_in("PATH")):
            yield directory
            yield self._installation_of(directory)
            if directory.is_relative_to(self._home) and not is_inside(directory, self._toolchains):
                for program in existing(filter(Path.is_symlink, directory.glob("*"))):
                    is_installed = program.parent.name == "bin"
                    yield self._installation_of(program.parent) if is_installed else program

    def _installation_of(self, directory: Path) -> Path:
        """The directory above a `bin`, unless that holds much more than one installation."""
        if directory.name == "bin" and self._may_show(directory.parent):
            return directory.parent
        return directory

    def _may_show(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        too_wide = (TMP, self._home / ".local", self._home / ".config")
        if real in too_wide or self._home.is_relative_to(real):
            return False
        # A command could make a path in the project lead anywhere.
        return not is_inside(path, self._writable)

    def _is_in_emptied(self, path: Path) -> bool:
        return is_inside(path.parent, [TMP, *self._emptied])

    def _listed_in(self, variable: str) -> list[Path]:
        entries = self._environment.variables.get(variable, "").split(os.pathsep)
        return [Path(entry) for entry in entries if entry.startswith("/")]


class _Scanner:
    """Walks directories, and collects mounts for the secret, denied and protected files in them."""

    def __init__(self, denied: Globs | None) -> None:
        self.mounts: list[Mount] = []
        self._denied = denied
        self._files_seen = 0

    def scan(self, top: Path, *, by_name: bool = True, recursive: bool = True) -> None:
        """Walk one directory. `by_name` says whether a secret name is a reason to hide a file."""
        pending = [(str(top), by_name)]
        while pending:
            directory, checks_names = pending.pop()
            for entry in self._entries(directory):
                if not self._visit(entry, checks_names) or not recursive:
                    continue
                checks_names_below = checks_names and entry.name not in _DEPENDENCY_DIRECTORIES
                if checks_names_below or self._denied:
                    pending.append((entry.path, checks_names_below))

    def hide(self, path: Path) -> None:
        self.mounts += mounts_for([path], Access.HIDDEN)

    def is_denied(self, path: str, is_directory: bool) -> bool:
        if self._denied is None:
            return False
        return self._denied.cover(f"{path}/{_ANY_NAME}" if is_directory else path)

    def _entries(self, directory: str) -> list[os.DirEntry[str]]:
        try:
            entries = list(os.scandir(directory))
        except OSError:  # A command could make it readable again.
            self.hide(Path(directory))
            return []
        self._files_seen += len(entries)
        if self._files_seen > MAX_SCANNED_FILES:
            raise ToolError(
                f"The sandbox stopped looking for secrets after {MAX_SCANNED_FILES:,} files, so "
                "the command did not run. The user must choose a smaller directory."
            )
        return entries

    def _visit(self, entry: os.DirEntry[str], checks_names: bool) -> bool:
        """Guard the entry if it needs that. Returns whether it is a directory to walk into."""
        is_directory = _is_directory(entry) if entry.is_symlink() else entry.is_dir()
        is_secret = checks_names and _is_secret(entry.name, is_directory)
        if is_secret or self.is_denied(entry.path, is_directory):
            self.hide(Path(entry))
            return False
        if entry.name in PROTECTED:
            self.mounts += mounts_for([Path(entry)], Access.READ_ONLY)
        if entry.name == ".git":
            self.mounts += mounts_for(git_directories(Path(entry).parent), Access.READ_ONLY)
            return False
        return entry.is_dir(follow_symlinks=False)


def _is_secret(name: str, is_directory: bool) -> bool:
    # A directory named .env is a virtual environment.
    if name.casefold() in SECRET_DIRECTORIES:
        return True
    return not is_directory and is_secret_name(name)


def _sockets_in_use() -> list[Path]:
    """The system's socket files. A read-only mount with no network still lets a command connect."""
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        return [Path(name) for name in set(re.findall(r"\d (/.+)", table))]
    return []
