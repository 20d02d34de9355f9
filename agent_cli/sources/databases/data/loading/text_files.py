"""Opens a text file that may be too large to decode at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from agent_cli.files.decoding import NotTextError, decode
from agent_cli.sources.databases.data.tables import UnreadableError

_SAMPLE_BYTES = 1 << 18


def encoding_of(path: Path) -> str:
    """Judged from the start, and from the lines further down that are not ASCII."""
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
        if b"\0" not in sample:  # UTF-16 has no such lines.
            sample += file.readline(_SAMPLE_BYTES)
            while len(sample) < 2 * _SAMPLE_BYTES and (more := file.read(_SAMPLE_BYTES)):
                more += file.readline(_SAMPLE_BYTES)
                if not more.isascii():
                    sample += b"".join(line for line in more.splitlines(True) if not line.isascii())
    try:
        return decode(sample).encoding
    except NotTextError:
        raise UnreadableError("It is binary, not text. Export it again.") from None


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Past its byte-order mark, and with every line ending in a line feed."""
    with path.open(encoding=encoding, errors="replace") as file:
        if file.read(1) != "\ufeff":
            file.seek(0)
        yield file
