"""Gives the text of a file of any size, in parts that take bounded memory."""

import gzip
import io
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from agent_cli.errors import ToolError
from agent_cli.files.atomic import open_real
from agent_cli.files.decoding import UTF_8, Decoded, NotTextError, decode
from agent_cli.files.documents import MAX_DOCUMENT_BYTES, is_document, read_document
from agent_cli.files.documents.formats import (
    GZIP_SIGNATURE,
    SNIFFED_BYTES,
    ZIP_SIGNATURE,
    damaged_gzip,
    is_office,
    is_pdf,
    not_read,
)

MAX_SECONDS = 50
BLOCK_CHARACTERS = 1 << 16
SAMPLE_BYTES = 5_000_000
"""The encoding of a larger file is judged from this much of its start."""


class LimitError(ToolError):
    """There was too much to look through. What was found so far is still valid."""


class NotPlainError(ToolError):
    """The file is a PDF or an office file, and only plain text was wanted."""


class Deadline:
    """A time limit that long loops check, because nothing can stop a tool's thread from outside."""

    def __init__(self) -> None:
        self._seconds = MAX_SECONDS
        self._end = time.monotonic() + self._seconds

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise LimitError(f"Stopped after {self._seconds} s of reading. Ask for a smaller part.")


class FileText:
    """What `read_document` gives for the file at a real path, which can be gone through again.

    Raises:
        DocumentError, OSError: It gives no text.
    """

    def __init__(
        self, file: Path, name: str, *, render_html: bool = False, documents: bool = True
    ) -> None:
        self._file = file
        self._name = name
        with self._bytes() as stream:
            self._start = stream.read(SAMPLE_BYTES)
            is_whole = not stream.read(1)
        self._text: str | None = None
        self._encoding = UTF_8
        self.kind = "text"
        self.notes: tuple[str, ...] = ()
        signature = self._start[:SNIFFED_BYTES]
        if not documents and (is_pdf(signature) or is_office(signature)):
            is_archive = signature.startswith(ZIP_SIGNATURE) and Path(name).suffix
            raise not_read(signature, name) if is_archive else NotPlainError(name)
        if is_whole or render_html or is_document(signature, name):
            self._read_whole(is_whole, render_html)
        else:
            self._detect_encoding()

    def chunks(self, max_line_length: int, deadline: Deadline) -> Iterator[str]:
        """The text in parts that end with a line, unless that line is longer than the limit."""
        with ExitStack() as stack:
            if self._text is None:
                stream = stack.enter_context(self._bytes())
                codec = "utf-8-sig" if self._encoding == UTF_8 else self._encoding
                text: IO[str] = io.TextIOWrapper(stream, codec, "replace")
            else:
                text = io.StringIO(self._text)
            while block := text.read(BLOCK_CHARACTERS):
                deadline.check()
                chunk = block if block.endswith("\n") else block + text.readline(max_line_length)
                if self._text is None and "\ufffd" in chunk:  # The sample may not have shown it.
                    marred = Decoded("", self._encoding, has_invalid_bytes=True)
                    self.notes = (marred.note(self._name) or "",)
                yield chunk

    def line_count(self, deadline: Deadline) -> int:
        count = 0
        chunk = "\n"
        for chunk in self.chunks(BLOCK_CHARACTERS, deadline):
            count += chunk.count("\n")
        return count if chunk.endswith("\n") else count + 1

    def _read_whole(self, is_whole: bool, render_html: bool) -> None:
        data = self._start
        if not is_whole:
            with self._bytes() as stream:
                data = stream.read(MAX_DOCUMENT_BYTES + 1)
        document = read_document(data, self._name, render_html=render_html)
        self._text = document.text
        self.kind = document.kind
        self.notes = document.notes

    def _detect_encoding(self) -> None:
        try:
            decoded = decode(self._start)
        except NotTextError:
            raise not_read(self._start[:SNIFFED_BYTES], self._name) from None
        self._encoding = decoded.encoding
        note = decoded.note(self._name)
        self.notes = (note,) if note else ()

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        with open_real(self._file) as stream:
            is_gzipped = stream.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE
            stream.seek(0)
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzipped else stream
            except (gzip.BadGzipFile, EOFError, zlib.error):
                raise damaged_gzip(self._name) from None
