"""Takes in a stream of any length, and keeps a text that is too long for a prompt as a file."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from agent_cli.errors import UsageError
from agent_cli.files.decoding import NotTextError, decode
from agent_cli.files.images import image_type, too_large_to_scale
from agent_cli.system.paths import data_dir
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact

MAX_TEXT_BYTES = 2_000_000_000

_BLOCK_BYTES = 1 << 20


@quick_dataclass
class LargeText:
    """A text that is not held in memory."""

    name: str
    file: IO[bytes]
    offset: int = 0

    def blocks(self) -> Iterator[bytes]:
        position = self.offset
        while block := os.pread(self.file.fileno(), _BLOCK_BYTES, position):
            position += len(block)
            yield block

    def __del__(self) -> None:
        self.file.close()


def take_in(descriptor: int, read: Callable[[int], bytes], name: str) -> bytes | LargeText:
    """All that `read` gives for an open file or pipe.

    Raises:
        UsageError, DocumentError: It is past a limit, which is noticed as soon as it can be.
    """
    start = bytearray(read(_BLOCK_BYTES))
    if not start:
        return b""
    from agent_cli.files.documents import MAX_DOCUMENT_BYTES

    while len(start) <= MAX_DOCUMENT_BYTES:
        if not (block := read(_BLOCK_BYTES)):
            return bytes(start)
        start += block
    _require_text(bytes(start[:_BLOCK_BYTES]), name)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        _require_within_limit(status.st_size, name)
        offset = os.lseek(descriptor, 0, os.SEEK_CUR) - len(start)
        return LargeText(name, os.fdopen(os.dup(descriptor), "rb"), offset)
    # The usual temporary directory is often in memory.
    data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    text = LargeText(name, tempfile.TemporaryFile(dir=data_dir()))  # noqa: SIM115
    text.file.write(start)
    while block := read(_BLOCK_BYTES):
        text.file.write(block)
        _require_within_limit(text.file.tell(), name)
    text.file.flush()
    return text


def keep(blocks: Iterable[bytes], directory: Path) -> Path:
    """Save a text in a new file of the directory, with any key masked. Raises OSError."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, path = tempfile.mkstemp(dir=directory, prefix="input-", suffix=".txt")
    try:
        with os.fdopen(descriptor, "wb") as file:
            for lines in _in_whole_lines(blocks):
                # Latin-1 gives every byte back as it was, and keys are ASCII.
                file.write(redact(lines.decode("latin-1")).encode("latin-1"))
    except BaseException:
        Path(path).unlink()
        raise
    return Path(path)


def _in_whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        end = (block.rfind(b"\n") + 1) or (block.rfind(b" ") + 1) or len(block)
        yield rest + block[:end]
        rest = block[end:]
    yield rest


def _require_text(start: bytes, name: str) -> None:
    from agent_cli.files.documents.formats import SNIFFED_BYTES, is_document, not_read, too_large

    if image_type(start):
        raise too_large_to_scale(name)
    if is_document(start, name):
        raise too_large(name)
    try:
        decode(start)
    except NotTextError:
        raise not_read(start[:SNIFFED_BYTES], name) from None


def _require_within_limit(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_TEXT_BYTES // 10**9} GB. Send a part.")
