"""Reads a project's files without following a link out of it."""

import os
import stat
from pathlib import Path

from agent_cli.errors import UsageError
from agent_cli.files.decoding import NotTextError, decode, with_unix_newlines
from agent_cli.files.secret_files import looks_secret
from agent_cli.util.option_names import advice

MAX_CONFIG_CHARACTERS = 1_000_000

_MAX_BYTES_IN_A_CHARACTER = 4


def follow_inside(path: Path, root: Path) -> Path:
    """Where a path really leads. Raises OSError if a link leads out of `root` or to a secret."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        raise OSError(None, f"it leads out of {root}", str(path))
    if real != path and looks_secret(real.relative_to(root)):
        raise OSError(None, "it leads to a file that may hold secrets", str(path))
    return real


def read_start(path: Path, limit: int) -> str:
    """The first characters of a text file. Raises OSError for anything else."""
    if not stat.S_ISREG(path.stat().st_mode):  # A pipe would never end.
        raise OSError(None, "it is not a regular file", str(path))
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(limit)
    except UnicodeError:  # Every run reads such files, and telling an encoding is slow to start.
        return _decode_start(path, limit)


def _decode_start(path: Path, limit: int) -> str:
    with path.open("rb") as file:
        data = file.read(limit * _MAX_BYTES_IN_A_CHARACTER)
    try:
        return with_unix_newlines(decode(data).text)[:limit]
    except NotTextError as error:
        raise OSError(None, str(error), str(path)) from None


def read_whole(path: Path, limit: int) -> str:
    """All of a text file. Raises OSError if it has more than `limit` characters."""
    text = read_start(path, limit + 1)
    if len(text) > limit:
        raise OSError(None, f"it is longer than {limit:,} characters", str(path))
    return text


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but False rather than an error for text that is too long for a name."""
    return os.path.isfile(path)  # noqa: PTH113


def unreadable(path: Path, cause: str) -> UsageError:
    """The error for a file whose restrictions hold without trust, and so must not be skipped."""
    ignore = advice(command="add --no-project", api="pass project=False")
    return UsageError(
        f"{path} may hold deny rules, and cannot be read: {cause}. Fix the file, or {ignore}."
    )
