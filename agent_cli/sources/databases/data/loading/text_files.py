"""Opens a text file that may be too large to decode at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from agent_cli.files.decoding import NotTextError, decode
from agent_cli.sources.databases.data.tables import UnreadableError

_SAMPLE_BYTES = 1 << 18


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        is_utf_16 = b"\0" in start
        sample = start if is_utf_16 else _telling_lines(start, file) or start
    try:
        return decode(sample).encoding
    except NotTextError:
        raise UnreadableError("It is binary, not text. Export it again.") from None


def _telling_lines(chunk: bytes, file: BinaryIO) -> bytes:
    """The first lines that are not ASCII, however far down they are."""
    sample = b""
    while chunk and len(sample) < _SAMPLE_BYTES:
        following = file.read(_SAMPLE_BYTES)
        if not chunk.isascii():
            lines = chunk.splitlines(keepends=True)
            if following:  # Its end may be half of a character.
                following = lines.pop() + following
            sample += b"".join(line for line in lines if not line.isascii())
        chunk = following
    return sample


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Past its byte-order mark, and with every line ending in a line feed."""
    with path.open(encoding=encoding, errors="replace") as file:
        if file.read(1) != "\ufeff":
            file.seek(0)
        yield file
