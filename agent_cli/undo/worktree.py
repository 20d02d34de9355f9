"""Lists, reads and writes a project's files as they are on disk. No link is ever followed.

Git could not store the files for us: it knows one mode bit and no empty directory, and it converts
what it stores.
"""

# Paths are bytes here, which hold any name and cost a fraction of a Path.
# ruff: noqa: PTH101, PTH102, PTH115, PTH118, PTH120, PTH123, PTH208, PTH211
import hashlib
import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_cli.errors import AgentError
from agent_cli.system.placeholders import is_placeholder
from agent_cli.util.quick_dataclass import quick_dataclass

MAX_FILE_BYTES = 10_000_000
MAX_PROJECT_FILES = 200_000
MAX_PROJECT_BYTES = 500_000_000

ListIgnored = Callable[[bytes], set[bytes]]
"""A function that returns the ignored paths of the repository in a directory."""


class FileState(NamedTuple):
    """What is at a path. The default value stands for nothing."""

    mode: int = 0
    """The file type and permissions, as in `st_mode`."""
    digest: bytes = b""
    """The hash of the content, or the size and time of a file that could not be read."""

    @property
    def exists(self) -> bool:
        return self.mode != 0

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file_or_link(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode)


@quick_dataclass
class Scan:
    """The paths that were found in a repository."""

    stamps: dict[bytes, int]
    """For each path, a number that changes when the file does."""
    skipped: set[bytes]
    """The files and whole directories that were not looked at."""


def scan(root: bytes, excluded: Collection[bytes], list_ignored: ListIgnored) -> Scan:
    """List everything below the root that git does not ignore, in nested repositories too."""
    stamps: dict[bytes, int] = {}
    skipped = {*excluded, *list_ignored(root)}
    directories = [root]
    total_bytes = 0
    while directories:
        directory = directories.pop()
        try:
            entries = _entries(directory, skipped, list_ignored)
        except OSError:
            skipped.add(directory)
            continue
        for path, info in entries:
            if stat.S_ISDIR(info.st_mode):
                directories.append(path)
            elif info.st_size <= MAX_FILE_BYTES:
                total_bytes += info.st_size
            stamps[path] = hash(
                (info.st_mode, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns)
            )
        if len(stamps) > MAX_PROJECT_FILES or total_bytes > MAX_PROJECT_BYTES:
            raise AgentError(
                f"the project has over {MAX_PROJECT_FILES:,} files or "
                f"{MAX_PROJECT_BYTES // 10**6} MB that git does not ignore"
            )
    return Scan(stamps, skipped)


def _entries(
    directory: bytes, skipped: set[bytes], list_ignored: ListIgnored
) -> list[tuple[bytes, os.stat_result]]:
    """List a directory. If it is a nested repository, add what that ignores to `skipped`."""
    entries = []
    prefix = os.path.join(directory, b"")
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        names = os.listdir(directory)
        if b".git" in names and prefix + b".git" not in skipped:
            skipped.add(prefix + b".git")
            if not is_placeholder(Path(os.fsdecode(prefix + b".git"))):
                with suppress(AgentError):  # To git too, a broken repository is a plain directory.
                    skipped |= list_ignored(directory)
        for name in names:
            path = prefix + name
            if path in skipped:
                continue
            try:
                entries.append((path, os.lstat(name, dir_fd=descriptor)))
            except FileNotFoundError:
                continue
    finally:
        os.close(descriptor)
    return entries


def parent(path: bytes) -> bytes:
    return os.path.dirname(path)


def ancestors(path: bytes) -> list[bytes]:
    """The directories above a path, the nearest first."""
    directories = []
    while parent(path) != path:
        path = parent(path)
        directories.append(path)
    return directories


def children(directory: bytes) -> set[bytes]:
    """The paths in a directory, or none if it cannot be listed."""
    try:
        return {os.path.join(directory, name) for name in os.listdir(directory)}
    except OSError:
        return set()


def lstat(path: bytes) -> os.stat_result | None:
    """The path's metadata, or None if it is missing, inaccessible or behind a link."""
    try:
        if any(stat.S_ISLNK(os.lstat(directory).st_mode) for directory in ancestors(path)):
            return None
        return os.lstat(path)
    except OSError:
        return None


def read(path: bytes, info: os.stat_result | None) -> tuple[FileState, bytes | None]:
    """The path's state and content. A file that is too large or unreadable has no content."""
    if info is None:
        return FileState(), None
    content = _content(path, info)
    if content is None:
        return FileState(info.st_mode, b"%d %d" % (info.st_size, info.st_mtime_ns)), None
    return FileState(info.st_mode, hashlib.sha256(content).digest()), content


def current_state(path: bytes) -> FileState:
    state, _ = read(path, lstat(path))
    return state


def _content(path: bytes, info: os.stat_result) -> bytes | None:
    if stat.S_ISDIR(info.st_mode):
        return b""
    with suppress(OSError):
        if stat.S_ISLNK(info.st_mode):
            return os.readlink(path)
        if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_FILE_BYTES:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return file.read()
    return None


def remove(path: bytes) -> None:
    """Remove a file, a link or an empty directory, if there is one."""
    info = lstat(path)
    if info is None:
        return
    if stat.S_ISDIR(info.st_mode):
        os.rmdir(path)  # noqa: PTH106
    else:
        os.unlink(path)  # noqa: PTH108


def create(path: bytes, mode: int, content: bytes) -> None:
    """Create a file, a link or a directory. A directory is writable, whatever `mode` says."""
    parent_info = lstat(parent(path))
    if parent_info is None or not stat.S_ISDIR(parent_info.st_mode):
        raise NotADirectoryError(0, "its directory is gone")
    if stat.S_ISDIR(mode):
        os.mkdir(path, stat.S_IRWXU)
    elif stat.S_ISLNK(mode):
        os.symlink(content, path)
    else:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        set_mode(path, mode)


def set_mode(path: bytes, mode: int) -> None:
    """Set the permissions if the path has the file type of `mode`: chmod would follow a link."""
    info = lstat(path)
    if info and info.st_mode != mode and stat.S_IFMT(info.st_mode) == stat.S_IFMT(mode):
        os.chmod(path, stat.S_IMODE(mode))
