"""The view that a sandboxed command gets: what it may see and change, as ordered mounts."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple

from agent_cli.errors import ToolError

PROTECTED = (".git", ".agent", ".agents", ".claude", ".mcp.json")
"""A change to one of these can make git or this program run something later."""

HIDDEN_FILE_TEXT = "# The sandbox hides this file.\n"
TMP = Path("/tmp")
MAX_MOUNTS = 1_500  # bubblewrap accepts 9,000 arguments.


class Access(IntEnum):
    """What a command may do with a path. If two are given for one path, the higher one wins."""

    EMPTIED = auto()
    """Looks empty, except for what is mounted inside it."""
    VISIBLE = auto()
    """Readable, and outside every writable directory."""
    WRITABLE = auto()
    READ_ONLY = auto()
    """Protected, although it is inside a writable directory."""
    HIDDEN = auto()


class Mount(NamedTuple):
    """The access to a real path, and to everything below it."""

    path: Path
    access: Access


@dataclass(frozen=True)
class View:
    """What one command finds in the sandbox."""

    mounts: dict[Path, Access]
    links: Mapping[Path, Path] = field(default_factory=dict)
    """Symbolic links to create, and their targets."""
    substitutes: Mapping[Path, Path] = field(default_factory=dict)
    """Files, and the read-only copies that are mounted over them."""
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """Environment variables to set, or with None to remove."""
    network: bool = False

    def paths_with(self, access: Access) -> list[Path]:
        return [path for path, given in self.mounts.items() if given is access]


# What each access may be mounted over. Anywhere else it is redundant, or would expose something.
_MAY_MOUNT_OVER = {
    Access.EMPTIED: {Access.VISIBLE},
    Access.VISIBLE: {Access.EMPTIED, Access.HIDDEN},
    Access.WRITABLE: {Access.EMPTIED, Access.VISIBLE, Access.HIDDEN},
    Access.READ_ONLY: {Access.WRITABLE},
    Access.HIDDEN: {Access.VISIBLE, Access.WRITABLE, Access.READ_ONLY},
}
_BASE = {
    Path("/"): Access.VISIBLE,
    Path("/dev"): Access.EMPTIED,
    Path("/proc"): Access.EMPTIED,
    TMP: Access.EMPTIED,
}


def mounts_for(paths: Iterable[Path], access: Access) -> list[Mount]:
    """A mount for each of the paths that exists, at its real location."""
    return [Mount(path, access) for path in existing(paths)]


def existing(paths: Iterable[Path]) -> list[Path]:
    """The real locations of the paths that exist."""
    return [Path(os.path.realpath(path)) for path in paths if os.access(path, os.F_OK)]


def is_inside(path: Path, directories: Iterable[Path]) -> bool:
    """Whether the path is one of the directories, or is below one."""
    return any(path.is_relative_to(directory) for directory in directories)


def resolve(requested: Iterable[Mount]) -> dict[Path, Access]:
    """The mounts to make over a read-only system, parents before their children."""
    mounts = dict(_BASE)
    for path, access in sorted(set(requested)):
        enclosing = _enclosing(path, mounts)
        if mounts[enclosing] not in _MAY_MOUNT_OVER[access]:
            continue
        # A mount point cannot be renamed. Without these, a command could move a guarded file to
        # where the next command finds it unguarded, or put a link in its path.
        between = [parent for parent in reversed(path.parents) if enclosing in parent.parents]
        if mounts[enclosing] is Access.WRITABLE:
            mounts |= dict.fromkeys(between, Access.WRITABLE)
        elif enclosing == TMP:
            mounts |= dict.fromkeys(between[:1], Access.EMPTIED)
        mounts[path] = access
    if len(mounts) > MAX_MOUNTS:
        raise ToolError(
            f"The sandbox would have to guard over {MAX_MOUNTS:,} places, so the command did "
            "not run. The user must move the secret files, or give rules for whole directories."
        )
    return {path: access for path, access in mounts.items() if _BASE.get(path) is not access}


def access_to(path: Path, mounts: dict[Path, Access]) -> Access:
    """The access that resolved mounts give to a real path."""
    everything = _BASE | mounts
    return everything[_enclosing(path, everything)]


def _enclosing(path: Path, mounts: dict[Path, Access]) -> Path:
    return next(place for place in (path, *path.parents) if place in mounts)
