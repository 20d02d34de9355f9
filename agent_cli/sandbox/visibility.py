"""Decides what a sandboxed command can see: the system and the toolchains, but no secrets."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agent_cli.sandbox.mounts import TMP, Access, Mount, existing, is_inside, mounts_for
from agent_cli.sandbox.protection import git_directories
from agent_cli.sandbox.scan import Scan, covers
from agent_cli.system.environment import Environment
from agent_cli.system.paths import config_dir, data_dir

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
# What a program in `bin` may need beside it. The rest of a hidden directory is its user's data.
_INSTALLED = ("bin", "include", "lib", "lib64", "libexec", "share")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Visibility:
    """The view of the file system for one sandbox. The project is the first writable directory."""

    def __init__(self, environment: Environment, writable: Sequence[Path]) -> None:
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
        wanted = [*toolchains, *settings, *self._installations(), Path("/etc/resolv.conf")]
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

    def scan_outside(self, scan: Scan) -> None:
        """Find what must be hidden outside the writable directories, as it is now."""
        for directory in self._toolchains:
            scan.add_readable(directory, recursive=False)  # Their credentials are at the top.
        for path in set(self._shown):
            is_scanned = is_inside(path, [*self._toolchains, *self._writable])
            if path.is_relative_to(self._home) and path.is_dir() and not is_scanned:
                scan.add_readable(path)
        for prefix in existing(scan.unreadable.prefixes if scan.unreadable else []):
            if covers(scan.unreadable, str(prefix), prefix.is_dir()):
                scan.hide(prefix)
            elif prefix.name and prefix.is_dir() and not is_inside(prefix, self._writable):
                scan.add_readable(prefix, by_name=False)

    def _installations(self) -> Iterator[Path]:
        """Where the programs and libraries are that a command is likely to need."""
        yield from (Path(sys.prefix), Path(sys.base_prefix))
        for variable in ("VIRTUAL_ENV", "PYTHONPATH", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"):
            yield from self._listed_in(variable)
        for directory in filter(self._may_show, self._listed_in("PATH")):
            yield directory
            yield from self._installation_of(directory)
            if directory.is_relative_to(self._home) and not is_inside(directory, self._toolchains):
                for program in existing(filter(Path.is_symlink, directory.glob("*"))):
                    is_installed = program.parent.name == "bin"
                    yield from self._installation_of(program.parent) if is_installed else [program]

    def _installation_of(self, directory: Path) -> list[Path]:
        """The directory above a `bin`, unless that holds more than one installation."""
        prefix = directory.parent
        if directory.name != "bin" or not self._may_show(prefix):
            return [directory]
        is_environment = any(os.path.lexists(prefix / name) for name in _ENVIRONMENT_MARKS)
        if str(prefix.resolve()).startswith(f"{self._home}/.") and not is_environment:
            return [prefix / name for name in _INSTALLED]
        return [prefix]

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


def _sockets_in_use() -> list[Path]:
    """The system's socket files. A read-only mount with no network still lets a command connect."""
    with suppress(OSError):
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        return [Path(name) for name in set(re.findall(r"\d (/.+)", table))]
    return []
