"""Recognizes images and documents, and gives the text of a PDF, a Word file or a notebook."""

import re
import threading
import time
from bisect import bisect_right
from contextlib import closing
from dataclasses import dataclass

from agent_cli.errors import ToolError
from agent_cli.files.decoding import NotTextError, decode, with_unix_newlines
from agent_cli.files.images import Image as Image
from agent_cli.files.images import image_type as image_type

MAX_IMAGE_BYTES = 10_000_000
MAX_DOCUMENT_BYTES = 50_000_000
MAX_PDF_PAGES = 2_000
MIN_BASE64_CHARACTERS = 1_000
PDF_SECONDS = 20

_PDFIUM_LOCK = threading.Lock()
"""PDFium allows one call at a time in a process, even on different documents."""
_ZIP_SIGNATURE = b"PK\x03\x04"
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
"""Starts the container in which Office keeps both encrypted files and its old formats."""


class DocumentError(ToolError):
    """A document gives no text. The message names the file, the cause and the next step."""


class PdfError(DocumentError):
    """A PDF is a scan, encrypted, damaged or too large."""


@dataclass(frozen=True)
class Document:
    """What a file says."""

    text: str
    """With `\\n` line endings. Headings, lists and tables are in Markdown."""
    kind: str = "text"
    """As people call it: `text`, `HTML`, `PDF`, `Word`, `Excel` and so on."""
    notes: tuple[str, ...] = ()
    """Sentences to show with the text: its encoding, or how many pages are scans."""
    page_starts: tuple[int, ...] = ()
    """In a PDF, the number of the line that reads `[Page 2 of 9]`, for each page."""
    is_scan: bool = False
    """It is a PDF with no text at all."""

    def page_of(self, line_number: int) -> int | None:
        return bisect_right(self.page_starts, line_number) or None


def read_document(
    data: bytes, name: str, *, render_html: bool = False, declared_encoding: str | None = None
) -> Document:
    """The text of a file of any kind that can be read. It blocks. Raises DocumentError."""
    if (text := text_of(data, name)) is not None:
        lines = enumerate(text.split("\n"), 1)
        starts = [n for n, line in lines if re.fullmatch(r"\[Page \d+ of \d+\]", line)]
        return Document(text, "PDF" if starts else "Word", page_starts=tuple(starts))
    try:
        decoded = decode(data, declared_encoding)
    except NotTextError:
        raise DocumentError(f"{name} is binary, not text or a document.") from None
    note = decoded.note(name)
    return Document(with_unix_newlines(decoded.text), notes=(note,) if note else ())


def is_pdf(data: bytes) -> bool:
    """Whether a file that starts with these bytes is a PDF. The first 1,024 are enough."""
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*%PDF-\d", data[:1024]))


def is_docx(data: bytes, name: str) -> bool:
    """Whether a file that starts with these bytes is a Word document, encrypted or not."""
    return name.lower().endswith(".docx") and data.startswith((_ZIP_SIGNATURE, _OLE_SIGNATURE))


def has_notebook_name(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def is_document(data: bytes, name: str) -> bool:
    """Whether `text_of` is worth calling for a file that starts with these 1,024 bytes."""
    return is_pdf(data) or is_docx(data, name) or has_notebook_name(name)


def text_of(data: bytes, name: str) -> str | None:
    """The text of a PDF, a Word document or a notebook, or None for any other file. It blocks.

    Raises:
        DocumentError: The file is a PDF or a Word document that gives no text.
    """
    if is_pdf(data):
        return pdf_text(data, name)
    if is_docx(data, name):
        return docx_text(data, name)
    if not has_notebook_name(name) or len(data) > MAX_DOCUMENT_BYTES:
        return None
    from agent_cli.files.notebooks import notebook_text, parse_notebook

    notebook = parse_notebook(data)
    return without_base64(notebook_text(notebook)) if notebook else None


def docx_text(data: bytes, name: str) -> str:
    """A Word document's text, with a line for each paragraph and each table row. It blocks.

    Raises:
        DocumentError: The document is encrypted, damaged, too large or without text.
    """
    if len(data) > MAX_DOCUMENT_BYTES:
        raise DocumentError(f"{name} has over {MAX_DOCUMENT_BYTES:,} bytes. Split it first.")
    if data.startswith(_OLE_SIGNATURE):
        raise DocumentError(
            f"{name} is encrypted, or in Word's old format. Save it as .docx without a password."
        )
    from agent_cli.files.word_documents import TooLargeError, read_lines

    try:
        lines = read_lines(data)
    except TooLargeError:
        raise DocumentError(f"{name} is too large when unpacked. Split it first.") from None
    except Exception:  # The ZIP reader, the XML parser and python-docx each raise their own.
        raise DocumentError(f"{name} is a damaged Word document. Save it again.") from None
    if not lines:
        raise DocumentError(f"{name} has no text. If it holds scans, run OCR on them first.")
    return "\n".join(lines) + "\n"


def without_base64(text: str) -> str:
    """The text with a placeholder for each long base64 value in a data URL or in quotes."""

    def placeholder(match: re.Match[str]) -> str:
        start, value = match.groups()
        # Hex digits, a gene sequence or a row of slashes fit the alphabet too.
        if all(re.search(characters, value) for characters in ("[G-Z]", "[g-z]", "[0-9]")):
            return f"{start}[{len(value):,} characters of base64, left out]"
        return match[0]

    pattern = rf"""(base64,|["'])([A-Za-z0-9+/]{{{MIN_BASE64_CHARACTERS},}}={{0,2}})"""
    return re.sub(pattern, placeholder, text)


def count_base64_placeholders(text: str) -> int:
    """How many of the placeholders that `without_base64` writes are in the text."""
    return len(re.findall(r"\[[\d,]+ characters of base64, left out\]", text))


def pdf_text(data: bytes, name: str) -> str:
    """A PDF's text, with a line such as `[Page 2 of 9]` before each page. See `pdf_pages`."""
    pages = pdf_pages(data, name)
    return "\n".join(
        f"[Page {number} of {len(pages)}]\n{text or '[No text: it is blank, or a scan.]'}\n"
        for number, text in enumerate(pages, 1)
    )


def pdf_pages(data: bytes, name: str) -> list[str]:
    """The text of each page of a PDF, which is empty for a blank or scanned page. It blocks.

    Raises:
        PdfError: The PDF is encrypted, damaged, too large or without any text.
    """
    if len(data) > MAX_DOCUMENT_BYTES:
        raise PdfError(f"{name} is a PDF of over {MAX_DOCUMENT_BYTES:,} bytes. Split it first.")
    with _PDFIUM_LOCK:
        pages = _extract_pages(data, name)
    if not any(pages):
        raise PdfError(f"{name} has no text, so it may be a scan. Run OCR on it first.")
    return pages


def _extract_pages(data: bytes, name: str) -> list[str]:
    import pypdfium2  # type: ignore[import-untyped]

    pages = []
    deadline = time.monotonic() + PDF_SECONDS
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            if len(document) > MAX_PDF_PAGES:
                raise PdfError(f"{name} has over {MAX_PDF_PAGES:,} pages. Split it first.")
            for page in document:
                if time.monotonic() >= deadline:
                    raise PdfError(f"{name} takes over {PDF_SECONDS} s to read. Split it first.")
                # Left to the garbage collector, these would be closed outside the lock.
                with closing(page), closing(page.get_textpage()) as layer:
                    text = layer.get_text_bounded()
                # U+0002 is how PDFium gives a hyphen at the end of a line.
                pages.append(text.replace("\r\n", "\n").replace("\x02", "-").strip())
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise PdfError(f"{name} is locked. Save a copy without its password.") from None
        raise PdfError(f"{name} is a damaged PDF. Download or export it again.") from None
    return pages
