"""The one reader of files: text in any encoding, HTML, PDF, office files and notebooks."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import replace

from agent_cli.files.decoding import NotTextError, decode, with_unix_newlines
from agent_cli.files.documents.base64_values import count_base64_placeholders, without_base64
from agent_cli.files.documents.document import (
    MAX_DOCUMENT_BYTES,
    Document,
    DocumentError,
)
from agent_cli.files.documents.formats import (
    DOCUMENT_SUFFIXES,
    GZIP_SIGNATURE,
    SNIFFED_BYTES,
    damaged,
    damaged_gzip,
    has_notebook_name,
    is_document,
    is_html,
    is_office,
    is_pdf,
    not_read,
    too_large,
)
from agent_cli.files.documents.workers import in_worker
from agent_cli.files.images import Image

__all__ = [
    "MAX_DOCUMENT_BYTES",
    "Document",
    "DocumentError",
    "count_base64_placeholders",
    "draw_pages",
    "is_document",
    "is_html",
    "is_pdf",
    "read_document",
    "without_base64",
]

_KEPT_DOCUMENTS = 4
_recent: dict[tuple[bytes, str], Document] = {}
"""A model reads a long document in parts, and it is parsed only for the first."""


def read_document(
    data: bytes, name: str, *, render_html: bool = False, declared_encoding: str | None = None
) -> Document:
    """The text of a file of any kind that can be read. It blocks. Raises DocumentError.

    Args:
        name: For messages. Only a notebook needs its suffix, since the bytes tell the other kinds.
        render_html: If it is text, it is HTML. Give what the page shows, and not its source.
        declared_encoding: The one that an HTTP header names.
    """
    if data.startswith(GZIP_SIGNATURE):
        data = _unpacked(data, name)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise too_large(name)
    if not data and name.lower().endswith(DOCUMENT_SUFFIXES):
        raise damaged(name)
    if is_pdf(data, name):
        return _parsed("pdf:read_pdf", data, name)
    if is_office(data):
        return _parsed("office:read_office", data, name)
    try:
        decoded = decode(data, declared_encoding)
    except NotTextError:
        raise not_read(data[:SNIFFED_BYTES], name) from None
    note = decoded.note(name)
    document = Document(with_unix_newlines(decoded.text), notes=(note,) if note else ())
    if render_html:
        text = in_worker("web_pages:page_text", name, document.text)
        return replace(document, text=text, kind="HTML")
    if has_notebook_name(name):
        from agent_cli.files.documents.notebooks import notebook_text, parse_notebook

        if notebook := parse_notebook(document.text):
            return replace(document, text=without_base64(notebook_text(notebook)), kind="notebook")
    return document


def draw_pages(data: bytes, name: str, numbers: Sequence[int]) -> list[Image]:
    """A picture of each of these pages of a PDF, from 1. It blocks. Raises DocumentError."""
    if not is_pdf(data, name):
        raise DocumentError(f"{name} is not a PDF, and only a PDF's pages can be shown.")
    if len(data) > MAX_DOCUMENT_BYTES:
        raise too_large(name)
    pictures = in_worker("pdf:draw_pages", name, data, name, list(numbers))
    pages = zip(numbers, pictures, strict=True)
    return [Image(picture, f"{name}, page {number}") for number, picture in pages]


def _unpacked(data: bytes, name: str) -> bytes:
    import gzip
    import io

    try:
        with gzip.open(io.BytesIO(data)) as stream:
            return stream.read(MAX_DOCUMENT_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise damaged_gzip(name) from None


def _parsed(parser: str, data: bytes, name: str) -> Document:
    key = (hashlib.sha256(data).digest(), name)
    document = _recent.pop(key, None) or in_worker(parser, name, data, name)
    _recent[key] = document
    for old in list(_recent)[:-_KEPT_DOCUMENTS]:
        _recent.pop(old, None)
    return document
