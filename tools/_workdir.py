"""Keeps the file tools inside the working directory, and walks it."""

import os
import time
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from agent_cli import ToolError
from agent_cli.secret_files import looks_secret

SECONDS = 10
MOST_ENTRIES = 200_000
NOT_ENTERED = {".git", ".hg", ".svn", ".venv", "venv", ".tox", "node_modules", "__pycache__"}
NOT_ENTERED |= {".mypy_cache", ".pytest_cache", ".ruff_cache"}


class LimitError(ToolError):
    """There was too much to look through. What was found so far still holds."""


class Deadline:
    """Nothing can stop a tool's thread from outside, so long loops check this."""

    def __init__(self) -> None:
        self._end = time.monotonic() + SECONDS

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise LimitError(f"Stopped after {SECONDS} s of reading. Ask for a smaller part.")


def inside(path: str | Path) -> Path:
    """The real location of the path, which need not exist but must be in the working directory."""
    real = Path(os.path.realpath(Path(path).expanduser()))
    # At a loop, realpath gives up and leaves the rest of the path unresolved.
    if any(map(Path.is_symlink, [real, *real.parents])):
        raise ToolError(f"{path} is a loop of symbolic links. Choose another path.")
    if not real.is_relative_to(Path.cwd()):
        raise ToolError(f"{path} leads outside the working directory. Use a path within it.")
    return real


def holds_secrets(path: str | Path, **_: object) -> bool:
    """Judges the name given and the name it links to. It fits `confirm=` as it is."""
    return looks_secret(Path(path)) or looks_secret(inside(path))


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()))


def walk(path: str, glob: str, deadline: Deadline) -> Iterator[Path]:
    """What matches the glob at or below the path, nearest first. No link is followed."""
    top = inside(path)
    if not top.exists():
        raise ToolError(f"{path} does not exist. List '.' to see what does.")
    # In fnmatch a single star already crosses directories.
    glob = glob.removeprefix("./").replace("**/", "*").lower() or "*"
    for entry in _below(top) if top.is_dir() else [top]:
        deadline.check()
        names = entry.name, str(entry.relative_to(top)), shown(entry)
        if any(fnmatchcase(name.lower(), glob) for name in names):
            yield entry


def _below(top: Path) -> Iterator[Path]:
    waiting = deque([top])
    room = MOST_ENTRIES
    while waiting:
        directory = waiting.popleft()
        try:
            with os.scandir(directory) as scan:
                entries = sorted(islice(scan, room), key=lambda entry: entry.name)
        except OSError:
            if directory == top:
                raise
            continue
        for entry in entries:
            yield Path(entry)
            if entry.is_dir(follow_symlinks=False) and entry.name not in NOT_ENTERED:
                waiting.append(Path(entry))
        if not (room := room - len(entries)):
            raise LimitError(f"Stopped after {MOST_ENTRIES:,} entries. Choose a subdirectory.")
