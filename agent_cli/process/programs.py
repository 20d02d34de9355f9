"""Finds the programs that agent itself starts, where no sandboxed command could have put them."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_cli.system.environment import Environment
from agent_cli.system.placeholders import really_exists

_MAX_LINKS = 40  # Linux follows no more in one path.


def writable_directories(environment: Environment) -> list[Path]:
    """The directories in which a sandboxed command could have left a program.

    Those are the working directory and its repository. The home directory, or one above it, does
    not count: the user's own programs are there.
    """
    cwd = environment.cwd
    repositories = [each for each in cwd.parents if really_exists(each / ".git")]
    return [each for each in (cwd, *repositories[:1]) if not environment.home.is_relative_to(each)]


def trusted_path(environment: Environment, writable: Sequence[Path]) -> str:
    """PATH without its relative entries, and without those in a writable directory."""
    kept = [entry for entry in _path_entries(environment) if _is_trusted(entry, writable)]
    # An empty PATH would mean the working directory.
    return os.pathsep.join(kept) or os.devnull


def find_program(name: str, environment: Environment, writable: Sequence[Path]) -> str | None:
    """The program's path, or None if there is none outside the writable directories."""
    for directory in _path_entries(environment):
        program = shutil.which(name, path=directory)
        if program and _is_trusted(program, writable):
            return program
    return None


def shell_command(line: str, environment: Environment, writable: Sequence[Path]) -> list[str]:
    """The arguments that run a command line: with bash if there is one, and otherwise with sh."""
    bash = find_program("bash", environment, writable)
    # Without --norc, bash reads ~/.bashrc when it seems to have been started over SSH.
    return [bash, "--norc", "-c", line] if bash else ["/bin/sh", "-c", line]


def links_in(path: Path) -> Iterator[Path]:
    """The real location of each symbolic link that is followed on the way to an absolute path."""
    remaining = list(path.parts)
    current = Path("/")
    followed = 0
    while remaining and followed < _MAX_LINKS:
        step = Path(os.path.normpath(current / remaining.pop(0)))
        try:
            remaining[:0] = step.readlink().parts
        except OSError:
            current = step
        else:
            followed += 1
            yield step


def _path_entries(environment: Environment) -> list[str]:
    return environment.variables.get("PATH", os.defpath).split(os.pathsep)


def _is_trusted(name: str, writable: Sequence[Path]) -> bool:
    """Whether the path is absolute, and neither it nor a link on the way to it is writable."""
    path = Path(name)
    if not path.is_absolute():
        return False
    places = [Path(os.path.realpath(path)), *links_in(path)]
    directories = [os.path.realpath(directory) for directory in writable]
    return not any(place.is_relative_to(each) for place in places for each in directories)
