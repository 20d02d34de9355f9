"""Looks through directories for the files that must be hidden or read-only, before each command.

After the command it finds what is new, since nothing can be mounted over a missing file.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from agent_cli.errors import ToolError
from agent_cli.files.secret_files import (
    SCANNED_BYTES,
    SECRET_DIRECTORIES,
    holds_private_key,
    is_secret_name,
)
from agent_cli.files.tree import Entry, walk
from agent_cli.sandbox.mounts import PROTECTED, Access, Mount, existing, mounts_for
from agent_cli.sandbox.protection import git_directories

MAX_SCANNED_FILES = 1_000_000
_MAX_SHARED_FILES = 200
_SHORTEST_KEY_BYTES = 60
_CLOCK_TOLERANCE_SECONDS = 2
# In other people's code, a cacert.pem or a secrets/ is needed, and is not a secret.
_DEPENDENCY_DIRECTORIES = ("node_modules", "site-packages")
_ANY_NAME = "\0" * 9  # A rule that covers this name covers the whole directory.
# Unlike Path.is_dir(), this does not raise at a loop of links or at a directory we may not enter.
_is_directory = os.path.isdir

KeyFiles = dict[str, tuple[int, bool]]
"""For each file that has been read: its time of change, and whether it must be hidden."""


class PathSet(Protocol):
    """The paths that some rules cover."""

    @property
    def prefixes(self) -> Sequence[Path]:
        """The paths that the patterns spell out before their first wildcard."""

    def cover(self, path: str | Path) -> bool: ...


def covers(rules: PathSet | None, path: str, is_directory: bool) -> bool:
    """Whether the rules cover a file, or all that a directory could hold."""
    return rules is not None and rules.cover(f"{path}/{_ANY_NAME}" if is_directory else path)


class Scan:
    """The guards for one command."""

    def __init__(
        self, unreadable: PathSet | None, unwritable: PathSet | None, key_files: KeyFiles
    ) -> None:
        """`key_files` is kept up to date, so that a later scan reads only what has changed."""
        self.unreadable = unreadable
        self.unwritable = unwritable
        self._key_files = key_files
        self._started = time.time() - _CLOCK_TOLERANCE_SECONDS
        self._guarded: dict[str, Access] = {}
        self._open_directories: set[str] = set()
        """The directories in which the command can create something."""
        self._hard_links: dict[tuple[int, int, int], list[str]] = defaultdict(list)
        self._files_seen = 0

    def add_writable(self, top: Path, protected: set[Path]) -> None:
        """Guard the secret, denied and protected files in a directory that commands can change."""
        self._guarded |= dict.fromkeys(map(str, existing(protected)), Access.READ_ONLY)
        if covers(self.unwritable, str(top), is_directory=True):
            self._guarded[str(top)] = Access.READ_ONLY
        else:
            self._open_directories.add(str(top))
        for entry in self._walk(top, recursive=True, by_name=True):
            self._guard_writable(entry, top)

    def add_readable(self, top: Path, *, recursive: bool = True, by_name: bool = True) -> None:
        """Hide what is denied below `top` and, if `by_name`, what has a secret name."""
        for _ in self._walk(top, recursive=recursive, by_name=by_name):
            pass

    def hide(self, path: str | Path) -> None:
        self._guarded[str(path)] = Access.HIDDEN

    def mounts(self) -> list[Mount]:
        guarded = self._guarded | self._hard_link_guards()
        return [each for path in guarded for each in mounts_for([Path(path)], guarded[path])]

    def created(self) -> Iterator[Entry]:
        """The entries of the directories that have changed since the scan, but for guarded ones."""
        for directory in self._open_directories:
            with suppress(OSError):
                if os.lstat(directory).st_ctime >= self._started and _is_real(directory):
                    yield from self._entries_to_check(Path(directory))

    def _entries_to_check(self, directory: Path) -> Iterator[Entry]:
        def is_known(entry: Entry) -> bool:
            is_open = entry.path in self._open_directories and entry.is_dir(follow_symlinks=False)
            is_dependency = entry.name in _DEPENDENCY_DIRECTORIES and not self.unwritable
            return is_open or is_dependency or entry.path in self._guarded

        return walk(directory, skip=is_known)

    def _walk(self, top: Path, *, recursive: bool, by_name: bool) -> Iterator[Entry]:
        """The entries that are not hidden. Those that must be are noted on the way."""
        has_rules = bool(self.unreadable or self.unwritable)
        start = len(str(top))

        def skip(entry: Entry) -> bool:
            self._count()
            is_directory = _is_directory(entry) if entry.is_symlink() else entry.is_dir()
            checks_name = by_name and not (has_rules and _is_in_dependency(entry.path[start:]))
            is_secret = checks_name and _has_secret_name(entry.name, is_directory)
            if is_secret or covers(self.unreadable, entry.path, is_directory):
                self.hide(entry.path)
                self._note_hard_link(entry)
                return True
            if entry.name == ".git":
                found = [entry.path, *map(str, git_directories(Path(entry).parent))]
                for path in found:
                    self._guarded.setdefault(path, Access.READ_ONLY)
                return True
            if entry.name in _DEPENDENCY_DIRECTORIES and is_directory and not has_rules:
                return True
            return is_directory and not recursive

        # A command could make a directory that cannot be listed readable again.
        try:
            yield from walk(top, skip=skip, on_left_out=lambda path, _: self.hide(path))
        except OSError:
            self.hide(top)

    def _guard_writable(self, entry: Entry, top: Path) -> None:
        path = entry.path
        is_open = path.rpartition("/")[0] in self._open_directories and path not in self._guarded
        if is_open and (entry.name in PROTECTED or self._is_unwritable(entry)):
            self._guarded[path] = Access.READ_ONLY
            is_open = False
        if entry.is_dir(follow_symlinks=False):
            if is_open:
                self._open_directories.add(path)
        elif entry.is_file(follow_symlinks=False):
            has_rules = self.unreadable or self.unwritable
            if has_rules and _is_in_dependency(path[len(str(top)) :]):
                return
            if self._is_key_file(entry):
                self.hide(path)
            if is_open:
                self._note_hard_link(entry)

    def _is_unwritable(self, entry: Entry) -> bool:
        return self.unwritable is not None and covers(
            self.unwritable, entry.path, _is_directory(entry)
        )

    def _is_key_file(self, entry: Entry) -> bool:
        """Whether the file holds a private key, or cannot be read and so has no copy for undo."""
        try:
            status = entry.stat(follow_symlinks=False)
            changed, verdict = self._key_files.get(entry.path, (0, False))
            if changed != status.st_ctime_ns:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with os.fdopen(os.open(entry, flags), "rb", buffering=0) as file:
                    size = min(status.st_size, SCANNED_BYTES)
                    verdict = size >= _SHORTEST_KEY_BYTES and holds_private_key(file.read(size))
                # File times are coarse, so a file that is newer may change again unseen.
                is_settled = status.st_ctime < self._started
                self._key_files[entry.path] = (status.st_ctime_ns if is_settled else 0, verdict)
        except OSError as error:
            return isinstance(error, PermissionError)
        return verdict

    def _note_hard_link(self, entry: Entry) -> None:
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            if status.st_nlink > 1 and entry.is_file(follow_symlinks=False):
                self._hard_links[status.st_dev, status.st_ino, status.st_nlink].append(entry.path)

    def _hard_link_guards(self) -> dict[str, Access]:
        """Hide the other names of a hidden file, and protect a file that has a name elsewhere."""
        hidden: list[str] = []
        shared: list[str] = []
        for (_, _, count), names in self._hard_links.items():
            if any(self._guarded.get(name) is Access.HIDDEN for name in names):
                hidden += names
            elif len(set(names)) < count:
                shared += names
        if len(shared) > _MAX_SHARED_FILES:  # There is a limit on mounts.
            shared = [name.rpartition("/")[0] for name in shared]
        return dict.fromkeys(shared, Access.READ_ONLY) | dict.fromkeys(hidden, Access.HIDDEN)

    def _count(self) -> None:
        self._files_seen += 1
        if self._files_seen > MAX_SCANNED_FILES:
            raise ToolError(
                f"The sandbox stopped looking for secrets after {MAX_SCANNED_FILES:,} files, so "
                "the command did not run. The user must choose a smaller directory."
            )


@lru_cache(maxsize=200_000)
def _has_secret_name(name: str, is_directory: bool) -> bool:
    # A directory named .env is a virtual environment.
    return name.casefold() in SECRET_DIRECTORIES or (not is_directory and is_secret_name(name))


def _is_in_dependency(relative_path: str) -> bool:
    return any(f"/{name}/" in relative_path for name in _DEPENDENCY_DIRECTORIES)


def _is_real(directory: str) -> bool:
    """Whether a command has not put a link in the directory's place, or above it."""
    return os.path.realpath(directory) == directory
