"""Finds the files under the working directory by any part of their path, for `@`."""

import asyncio
import heapq
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from agent_cli.files import tree
from agent_cli.files.secret_files import is_secret, secret_paths
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root
from agent_cli.system.threads import in_thread

MAX_MATCHES = 50

_MAX_PATHS = 300_000
_MAX_SCAN_SECONDS = 5
_FRESH_SECONDS = 2
_WAIT_FOR_A_RESCAN_SECONDS = 0.3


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
    deadline = time.monotonic() + _MAX_SCAN_SECONDS
    in_repository = os.path.lexists(find_root(environment.cwd) / ".git")

    def is_left_out(entry: tree.Entry) -> bool:
        if not entry.name.isprintable() or '"' in entry.name:  # A mention could not name it.
            return True
        if entry.is_symlink():
            return is_secret(Path(entry), environment)
        return not in_repository and entry.name.startswith(".") and entry.is_dir()

    entries = tree.walk(
        environment.cwd, ignore=tree.GitIgnore(environment, writable), skip=is_left_out
    )
    slashes = {}
    with suppress(OSError):
        for entry in islice(entries, _MAX_PATHS):  # Breadth first: a limit costs only deep files.
            slashes[entry.path] = "/" if entry.is_dir(follow_symlinks=False) else ""
            if time.monotonic() > deadline:
                break
    secrets = secret_paths(slashes, environment)
    top = str(environment.cwd).rstrip("/") + "/"
    return [path.removeprefix(top) + end for path, end in slashes.items() if path not in secrets]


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
