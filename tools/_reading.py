"""Reads files of any size in bounded memory: text, gzipped text, documents and images."""

import gzip
import io
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from _limits import MAX_SCRIPT_SECONDS, for_script

from agent_cli import Image, ToolError
from agent_cli.files import documents
from agent_cli.system.placeholders import is_placeholder
from agent_cli.tooling.file_paths import display_path

MAX_SECONDS = 10
MAX_EDITABLE_BYTES = 5_000_000
BLOCK_SIZE = 1 << 16
BOM = "\ufeff"
NOT_UTF8 = "is not UTF-8, and \ufffd stands for each byte that could not be read."

_SNIFFED_BYTES = 8192
_LINE_PIECE = re.compile(r"[^\n]{1,10000}\n?|\n")
_INVALID_BYTE = re.compile("[\udc80-\udcff]")


class LimitError(ToolError):
    """There was too much to look through. What was found so far is still valid."""


class BinaryFileError(ToolError):
    """The file is not text."""


class Deadline:
    """A time limit that long loops check, because nothing can stop a tool's thread from outside."""

    def __init__(self) -> None:
        self._seconds = MAX_SCRIPT_SECONDS if for_script() else MAX_SECONDS
        self._end = time.monotonic() + self._seconds

    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def check(self) -> None:
        if self.seconds_left() <= 0:
            raise LimitError(f"Stopped after {self._seconds} s of reading. Ask for a smaller part.")


def first_bytes(file: Path, count: int = _SNIFFED_BYTES) -> bytes:
    """The start of a regular file. Any other kind of file is an error."""
    if file.is_dir():
        if is_placeholder(file):
            raise ToolError(f"{display_path(file)} does not exist. Check the path.")
        raise ToolError(f"{display_path(file)} is a directory. Name a file in it.")
    # Opening a named pipe or a device can block for ever.
    if not file.is_file():
        raise ToolError(f"{display_path(file)} is a pipe, socket or device. Name a regular file.")
    with file.open("rb") as stream:
        return stream.read(count)


def refuse_binary(file: Path, start: bytes) -> None:
    if b"\0" in start:
        name = display_path(file)
        raise BinaryFileError(f"{name} is binary or UTF-16. Convert it to UTF-8 text first.")


def read_image(file: Path) -> Image | None:
    """The image that the file holds, or None if it is not one."""
    if not documents.image_type(first_bytes(file)):
        return None
    name = display_path(file)
    if file.stat().st_size > documents.MAX_IMAGE_BYTES:
        raise ToolError(
            f"{name} has over {documents.MAX_IMAGE_BYTES:,} bytes. Scale it down first."
        )
    return Image(file.read_bytes(), name)


def read_small_text(name: str) -> str | None:
    """What FileText gives for a small text file, several times faster. None for any other file."""
    if documents.formats.has_notebook_name(name):
        return None
    with suppress(OSError, UnicodeDecodeError), io.FileIO(name) as stream:
        data = stream.read(BLOCK_SIZE)
        if not stream.read(1) and b"\0" not in data and not documents.is_pdf(data):
            return normalize(data.decode())
    return None


class FileText:
    """A file's text with `\\n` line endings, which can be iterated over more than once."""

    def __init__(self, file: Path, *, hide_base64: bool = False) -> None:
        self._file = file
        self._name = display_path(file)
        start = first_bytes(file)
        self._is_gzipped = start.startswith(b"\x1f\x8b")
        self._text: str | None = None
        """The whole text, if it is not simply the file's bytes."""
        if documents.is_document(start, self._name):
            data = first_bytes(file, documents.MAX_DOCUMENT_BYTES + 1)
            self._text = documents.text_of(data, self._name)
        if hide_base64 and not self._is_gzipped and file.stat().st_size <= MAX_EDITABLE_BYTES:
            self._text = documents.without_base64("".join(self.blocks(Deadline())))

    def blocks(self, deadline: Deadline) -> Iterator[str]:
        """The text in consecutive parts. A byte that is not UTF-8 becomes a lone surrogate."""
        if self._text is not None:
            for start in range(0, len(self._text), BLOCK_SIZE):
                yield self._text[start : start + BLOCK_SIZE]
            return
        try:
            with gzip.open(self._file) if self._is_gzipped else self._file.open("rb") as stream:
                refuse_binary(self._file, stream.read(_SNIFFED_BYTES))
                stream.seek(0)
                with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text:
                    while block := text.read(BLOCK_SIZE):
                        deadline.check()
                        yield block
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ToolError(f"{self._name} is a damaged or unfinished gzip file.") from None

    def chunks(self, min_lines: int, max_length: int, deadline: Deadline) -> Iterator[str]:
        """The text in parts of whole lines. All but the last have at least `min_lines`."""
        pending = []
        line_count = 0
        for block in self.blocks(deadline):
            pending.append(block)
            line_count += block.count("\n")
            if line_count >= min_lines:
                lines, newline, rest = "".join(pending).rpartition("\n")
                yield lines + newline
                pending = [rest]
                line_count = 0
            elif len(pending) * BLOCK_SIZE > max_length:
                raise ToolError(f"{self._name} has lines too long for this pattern.")
        yield "".join(pending)

    def line_count(self, deadline: Deadline) -> int:
        count = 0
        block = "\n"
        for block in self.blocks(deadline):
            count += block.count("\n")
        return count if block.endswith("\n") else count + 1

    def lines_from(self, first: int, deadline: Deadline) -> Iterator[tuple[int, str]]:
        """Numbered lines. A long one comes in several pieces under the same number."""
        number = 1
        for block in self.blocks(deadline):
            newlines = block.count("\n")
            if number + newlines < first:
                number += newlines
                continue
            for piece in _LINE_PIECE.findall(block):
                if number >= first:
                    yield number, piece
                if piece.endswith("\n"):
                    number += 1


def normalize(text: str) -> str:
    """The text as read_file shows it: no byte-order mark, and `\\n` as the only line ending."""
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def replace_invalid(text: str) -> str:
    """The text with U+FFFD for each byte that is not UTF-8."""
    return text if text.isascii() else _INVALID_BYTE.sub("\ufffd", text)
