"""Finds the files under the working directory by any part of their path, for `@`."""

import asyncio
import heapq
import os
import re
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.files.secret_files import looks_secret, secrets_among
from agent_cli.process.git import find_root
from agent_cli.system.environment import Environment
from agent_cli.system.threads import in_thread
from agent_cli.undo.git_ignore import ignored_paths

MAX_MATCHES = 50

_MAX_PATHS = 300_000
_MAX_SCAN_SECONDS = 5
_FRESH_SECONDS = 2
_WAIT_FOR_A_RESCAN_SECONDS = 0.3
_SKIPPED_WITHOUT_GIT = frozenset({"node_modules", "venv", "__pycache__"})


class FileFinder:
    """Scans and searches on other threads, so that typing never waits for it."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._paths: list[str] | None = None
        self._scanned_at = 0.0
        self._scan: asyncio.Task[None] | None = None

    async def find(self, query: str, writable: Sequence[Path]) -> list[str]:
        """The best matches. Git is not run from the `writable` directories."""
        is_stale = time.monotonic() - self._scanned_at > _FRESH_SECONDS
        if self._scan is None or (self._scan.done() and is_stale):
            self._scan = asyncio.create_task(self._rescan(writable))
            await asyncio.wait([self._scan], timeout=_WAIT_FOR_A_RESCAN_SECONDS)
        if self._paths is None:
            await asyncio.wait([self._scan])
        return await in_thread(partial(best_matches, query, self._paths or []))

    async def _rescan(self, writable: Sequence[Path]) -> None:
        self._paths = await in_thread(partial(list_paths, self._environment, writable))
        self._scanned_at = time.monotonic()


def list_paths(environment: Environment, writable: Sequence[Path]) -> list[str]:
    """The relative paths that are neither ignored nor secret. A directory's ends in a slash."""
    top = str(environment.cwd).rstrip("/") + "/"
    deadline = time.monotonic() + _MAX_SCAN_SECONDS
    paths: list[str] = []
    root = find_root(environment.cwd)
    # Breadth first, so that a limit costs only the deepest files.
    pending = deque([(top, _ignored_in(str(root), environment, writable))])
    while pending and len(paths) < _MAX_PATHS:
        directory, ignored = pending.popleft()
        entries = _entries(directory)
        if directory != top and any(entry.name == ".git" for entry in entries):
            ignored = _ignored_in(directory, environment, writable)
        for entry in entries:
            if _is_left_out(entry, ignored):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((f"{entry.path}/", ignored))
                paths.append(f"{entry.path.removeprefix(top)}/")
            else:
                paths.append(entry.path.removeprefix(top))
        if time.monotonic() > deadline:
            break
    secrets = secrets_among(paths)
    return [path for path in paths if path not in secrets]


def best_matches(query: str, paths: Sequence[str]) -> list[str]:
    """The paths that contain the query, or else those that have its letters in order."""
    query = query.lower()
    matches = [path for path in paths if query in path.lower()]
    if not matches:
        letters = map(re.escape, query)
        in_order = re.compile("".join(f"[^{letter}]*+{letter}" for letter in letters))
        matches = [path for path in paths if in_order.match(path.lower())]
    return heapq.nsmallest(MAX_MATCHES, matches, key=partial(_rank, query))


def _rank(query: str, path: str) -> tuple[int, int, str]:
    """A match at the start is best, then one in the file's name. Shallow paths go first."""
    lowered = path.lower().removesuffix("/")
    name = lowered.rpartition("/")[2]
    if name.startswith(query) or lowered.startswith(query):
        place = 0
    elif query in name:
        place = 1
    else:
        place = 2
    return place, lowered.count("/"), lowered


def _ignored_in(
    repository: str, environment: Environment, writable: Sequence[Path]
) -> set[str] | None:
    """The absolute paths that git ignores. None if this is no repository, or if git fails."""
    if not os.path.lexists(Path(repository, ".git")):
        return None
    try:
        ignored = ignored_paths(os.fsencode(repository), environment, writable)
    except AgentError:
        return None
    return {os.fsdecode(path) for path in ignored}


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError:
        return []


def _is_left_out(entry: os.DirEntry[str], ignored: set[str] | None) -> bool:
    name = entry.name
    if not name.isprintable() or '"' in name:  # A mention could not name it.
        return True
    if entry.is_symlink() and looks_secret(Path(os.path.realpath(entry))):
        return True
    if ignored is not None:
        return entry.path in ignored
    is_directory = entry.is_dir(follow_symlinks=False)
    return is_directory and (name.startswith(".") or name in _SKIPPED_WITHOUT_GIT)
