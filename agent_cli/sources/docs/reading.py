"""Reads a file of any supported format, and splits its text into passages."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from agent_cli.files import documents
from agent_cli.files.documents import MAX_DOCUMENT_BYTES, DocumentError
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import fix_surrogates

MAX_PASSAGE_CHARACTERS = 1200
MIN_PASSAGE_CHARACTERS = 600
"""A passage of this length ends with its paragraph. A shorter one ends only at a heading."""

_MAX_HEADING_CHARACTERS = 200
_SNIFFED_BYTES = 8192
_SUBJECT = "It"
"""Stands for the file in a cause, which is shown beside the file's name."""
_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's.
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ESCAPED_BYTES_AS_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)
}
_RUN_OF_ESCAPED_BYTES = re.compile("[\udc80-\udcff]{4}")
_HEADING = re.compile(r"#{1,6} ")
_BREAKS = (". ", "。", " ")
"""Where a line that is too long for one passage is split, best first."""

Line = tuple[int, str]
"""A line's number and its text."""


@quick_dataclass
class Passage:
    lines: list[Line]
    heading: str
    """The last heading before it or in it."""
    page: int | None = None


@quick_dataclass
class Document:
    passages: Iterable[Passage]
    problem: str = ""
    """Why the file, or much of it, could not be read."""


def read_document(path: Path) -> Document:
    """The passages of the file at this real path. Raises DocumentError or OSError."""
    if path.resolve() != path:
        raise DocumentError("It was replaced by a link.")
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        data = file.read(_SNIFFED_BYTES)
        is_pdf = suffix == ".pdf" or documents.is_pdf(data)
        if not is_pdf and suffix != ".docx" and _is_binary(data):
            raise DocumentError("It is not text, HTML, PDF or .docx. Convert it to one of them.")
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise DocumentError(f"It has over {MAX_DOCUMENT_BYTES:,} bytes. Split it first.")
        data += file.read()
    if is_pdf:
        return _read_pdf(data)
    if suffix == ".docx":
        return Document(_split(_numbered(documents.docx_text(data, _SUBJECT))))
    if suffix in _HTML_SUFFIXES:
        from agent_cli.sources.docs.html_text import declared_encoding, visible_lines

        return Document(_split(visible_lines(_decode(data, declared_encoding(data)))))
    text = documents.text_of(data, path.name) or documents.without_base64(_decode(data))
    return Document(_split(_numbered(fix_surrogates(text))))


def _read_pdf(data: bytes) -> Document:
    pages = documents.pdf_pages(data, _SUBJECT)
    passages = (
        replace(passage, page=number)
        for number, text in enumerate(pages, 1)
        for passage in _split(_numbered(fix_surrogates(text)))
    )
    without_text = pages.count("")
    if without_text * 2 < len(pages):  # Many documents have a few blank pages.
        return Document(passages)
    problem = (
        f"It has no text on {without_text:,} of its {len(pages):,} pages, which may be scans. "
        "Run OCR on it first."
    )
    return Document(passages, problem)


def _marked_encoding(data: bytes) -> str | None:
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)


def _is_binary(start: bytes) -> bool:
    return b"\0" in start and not _marked_encoding(start)


def _decode(data: bytes, declared: str | None = None) -> str:
    """The text, with "\\n" for every line ending."""
    encoding = _marked_encoding(data) or declared
    if encoding:
        text = data.decode(encoding, "replace")
    else:
        text = data.decode("utf-8", "surrogateescape")
        # In Western text, bytes that are not UTF-8 stand alone. Other scripts have runs of them.
        if _RUN_OF_ESCAPED_BYTES.search(text):
            raise DocumentError("It is in an unknown encoding. Save it as UTF-8.")
        if not text.isascii():
            text = text.translate(_ESCAPED_BYTES_AS_WINDOWS_1252)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _numbered(text: str) -> Iterator[Line]:
    return enumerate(text.split("\n"), 1)


def _split(lines: Iterable[Line]) -> Iterator[Passage]:
    """Group lines into passages, which end at a heading or a blank line where they can."""
    current: list[Line] = []
    length = 0
    heading = ""
    has_body = False
    in_code_block = False
    for number, text in _short_lines(lines):
        if text.startswith("```"):
            in_code_block = not in_code_block
        is_heading = not in_code_block and bool(_HEADING.match(text))
        ends_here = (
            length + len(text) > MAX_PASSAGE_CHARACTERS
            or (is_heading and has_body)
            or (not text and length >= MIN_PASSAGE_CHARACTERS)
        )
        if current and ends_here:
            yield Passage(current, heading)
            current = []
            length = 0
            has_body = False
        if is_heading:
            heading = text[:_MAX_HEADING_CHARACTERS]
        elif text:
            has_body = True
        if text or current:
            current.append((number, text))
            length += len(text) + 1
    if current:
        yield Passage(current, heading)


def _short_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines, with each that is too long for a passage in pieces of the same number."""
    for number, text in lines:
        text = text.rstrip()
        start = 0
        while len(text) - start > MAX_PASSAGE_CHARACTERS:
            end = _break_position(text, start)
            yield number, text[start:end].rstrip()
            start = end
        yield number, text[start:]


def _break_position(text: str, start: int) -> int:
    limit = start + MAX_PASSAGE_CHARACTERS
    for separator in _BREAKS:
        position = text.rfind(separator, start + MIN_PASSAGE_CHARACTERS, limit)
        if position >= 0:
            return position + len(separator)
    return limit
