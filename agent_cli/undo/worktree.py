"""Reads and writes a project's files as they are on disk. No link is ever followed.

Git could not store the files for us: it knows one mode bit and no empty directory, and it converts
what it stores.
"""

# Paths are bytes here, which hold any name and cost a fraction of a Path.
# ruff: noqa: PTH101, PTH102, PTH115, PTH118, PTH120, PTH123, PTH208, PTH211
import hashlib
import os
import stat
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from agent_cli.system.copying import copy_content

MAX_LOADED_BYTES = 10_000_000
"""A larger file is never held in memory, and is hashed only if a copy of it is wanted."""


class FileState(NamedTuple):
    """What is at a path. The default value stands for nothing."""

    mode: int = 0
    """The file type and permissions, as in `st_mode`."""
    digest: bytes = b""
    """The hash of the content, or the size and time of a file that was not read."""

    @property
    def exists(self) -> bool:
        return self.mode != 0

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file_or_link(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode)


def stamp(info: os.stat_result) -> int:
    """A number that changes when the file does."""
    return hash((info.st_mode, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns))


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


def unread_state(info: os.stat_result) -> FileState:
    return FileState(info.st_mode, b"%d %d" % (info.st_size, info.st_mtime_ns))


def read(path: bytes, info: os.stat_result) -> tuple[FileState, bytes | None]:
    """The path's state and content. A file that is too large or unreadable has no content."""
    content = _content(path, info)
    if content is None:
        return unread_state(info), None
    return FileState(info.st_mode, hashlib.sha256(content).digest()), content


def hashed_state(path: bytes, info: os.stat_result) -> FileState:
    """The state of a regular file of any size."""
    try:
        with open_file(path) as file:
            return FileState(info.st_mode, digest_of(file))
    except OSError:
        return unread_state(info)


def digest_of(file: BufferedReader) -> bytes:
    return hashlib.file_digest(file, "sha256").digest()


def current_state(path: bytes, *expected: FileState) -> FileState:
    """What is at the path. A large file is not read if its size and time are as expected."""
    info = lstat(path)
    if info is None:
        return FileState()
    if stat.S_ISREG(info.st_mode):
        is_known = unread_state(info) in expected
        return unread_state(info) if is_known else hashed_state(path, info)
    return read(path, info)[0]


def open_file(path: bytes) -> BufferedReader:
    """Open a regular file. This does not block, even if a pipe has taken its place."""
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _content(path: bytes, info: os.stat_result) -> bytes | None:
    if stat.S_ISDIR(info.st_mode):
        return b""
    with suppress(OSError):
        if stat.S_ISLNK(info.st_mode):
            return os.readlink(path)
        if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_LOADED_BYTES:
            with open_file(path) as file:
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


def create(path: bytes, mode: int, content: bytes | Path) -> None:
    """Create a file, a link or a directory. A directory is writable, whatever `mode` says.

    `content` may be the file that holds it.
    """
    parent_info = lstat(parent(path))
    if parent_info is None or not stat.S_ISDIR(parent_info.st_mode):
        raise NotADirectoryError(0, "its directory is gone")
    if stat.S_ISDIR(mode):
        os.mkdir(path, stat.S_IRWXU)
    elif stat.S_ISLNK(mode):
        os.symlink(content, path)
    else:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with content.open("rb") as source:
                    copy_content(source, file)
        set_mode(path, mode)


def set_mode(path: bytes, mode: int) -> None:
    """Set the permissions if the path has the file type of `mode`: chmod would follow a link."""
    info = lstat(path)
    if info and info.st_mode != mode and stat.S_IFMT(info.st_mode) == stat.S_IFMT(mode):
        os.chmod(path, stat.S_IMODE(mode))
