"""Opens and replaces the file at a real path, and follows no link that was made meanwhile."""

import errno
import hashlib
import os
import stat
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

VERSION_BYTES = 5_000_001
"""How much of a file its version is taken from. Of the rest, only the length counts."""

# O_PATH also opens a directory that may be entered but not listed.
_DIRECTORY = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a named pipe would wait for ever.
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK
_REPLACING = threading.Lock()


def open_real(file: Path) -> BinaryIO:
    """Open a regular file to read it. Raises OSError, also if any part of the path is a link."""
    with _directory_of(file) as directory:
        return _open(file, directory, os.O_RDONLY)


def version_of(start: bytes, size: int) -> str:
    """Tells one content of a file from another, given its first `VERSION_BYTES` or more."""
    rest = str(size).encode() if size > VERSION_BYTES else b""
    return hashlib.sha256(start[:VERSION_BYTES] + rest).hexdigest()[:32]


def read_version(stream: BinaryIO) -> str:
    return version_of(stream.read(VERSION_BYTES), os.fstat(stream.fileno()).st_size)


def replace_if_unchanged(file: Path, expected: str | None, content: bytes) -> bool:
    """Write `content` if the file is still at the `expected` version, and say whether it was.

    `expected` is None for a file that should not exist yet; its directories are created. The
    owner, mode and extended attributes are kept.
    """
    draft = f".{uuid.uuid4().hex}.tmp"
    with _directory_of(file, create=True) as directory:
        try:
            is_drafted = _write_draft(file, draft, directory, content)
            with _REPLACING:
                if _current_version(file, directory) != expected:
                    return False
                if is_drafted:
                    os.replace(draft, file.name, src_dir_fd=directory, dst_dir_fd=directory)
                else:
                    _overwrite(file, directory, content)
                return True
        finally:
            with suppress(FileNotFoundError, PermissionError):
                os.unlink(draft, dir_fd=directory)


@contextmanager
def _directory_of(file: Path, *, create: bool = False) -> Iterator[int]:
    directory = os.open("/", _DIRECTORY)
    try:
        for name in file.parent.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory)
            parent, directory = directory, _open_entry(name, _DIRECTORY, directory, file)
            os.close(parent)
        yield directory
    finally:
        os.close(directory)


def _open_entry(name: str, flags: int, directory: int, file: Path) -> int:
    try:
        return os.open(name, flags, dir_fd=directory)
    except OSError as error:
        is_link = os.path.realpath(file) != str(file)
        cause = "a part of its path has become a symbolic link" if is_link else error.strerror
        raise OSError(errno.ELOOP if is_link else error.errno, cause, str(file)) from None


def _open(file: Path, directory: int, access: int) -> BinaryIO:
    descriptor = _open_entry(file.name, access | _FILE, directory, file)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", str(file))
    return os.fdopen(descriptor, "rb") if access == os.O_RDONLY else os.fdopen(descriptor, "wb")


def _current_version(file: Path, directory: int) -> str | None:
    try:
        with _open(file, directory, os.O_RDONLY) as stream:
            return read_version(stream)
    except FileNotFoundError:
        return None


def _write_draft(file: Path, draft: str, directory: int, content: bytes) -> bool:
    """False if no draft can take the file's place, since that needs rights that the user lacks."""
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(draft, flags, 0o666, dir_fd=directory), "wb") as stream:
            with suppress(FileNotFoundError), _open(file, directory, os.O_RDONLY) as original:
                _copy_attributes(original.fileno(), stream.fileno())
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
    except PermissionError:
        # Writing in place would change the other names of a hard link, which no rule has checked.
        if not file.exists() or file.stat().st_nlink > 1:
            raise
        return False
    return True


def _copy_attributes(original: int, draft: int) -> None:
    wanted, given = os.fstat(original), os.fstat(draft)
    if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
        os.fchown(draft, wanted.st_uid, wanted.st_gid)
    os.fchmod(draft, stat.S_IMODE(wanted.st_mode))
    # Access control lists are among these. Python has the functions on Linux alone.
    with suppress(OSError, AttributeError):
        for name in os.listxattr(original):
            with suppress(OSError):
                os.setxattr(draft, name, os.getxattr(original, name))


def _overwrite(file: Path, directory: int, content: bytes) -> None:
    with _open(file, directory, os.O_WRONLY) as stream:
        if hasattr(os, "posix_fallocate") and content:  # A full disk then leaves the old content.
            os.posix_fallocate(stream.fileno(), 0, len(content))
        stream.write(content)
        stream.truncate()
        os.fsync(stream.fileno())
