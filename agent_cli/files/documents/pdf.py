"""Reads a PDF through PDFium, and draws its pages."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw

from agent_cli.files.documents.document import MAX_PDF_PAGES, Document, DocumentError
from agent_cli.files.documents.pdf_annotations import annotation_texts
from agent_cli.files.documents.pdf_layout import Box, Piece, is_within, page_lines
from agent_cli.files.documents.pdf_shapes import shape_marks
from agent_cli.files.documents.pdf_text import text_pieces
from agent_cli.files.images import encoded
from agent_cli.util.text import pluralize

PAGE_EDGE_PIXELS = 1_600

_SCAN = "[This page has no text. It is a scan or a picture.]"
_BLANK = "[This page is blank.]"
_DAMAGED = "[This page is damaged.]"
_UNSEEN = "[The rest lies outside the page's edges, and is not shown on it.]"
_GARBLED = "[The font of this page does not say which letters it draws, so its text is garbled.]"


def read_pdf(data: bytes, name: str) -> Document:
    """Raises DocumentError."""
    with _opened(data, name) as pdf:
        if len(pdf) > MAX_PDF_PAGES:
            raise DocumentError(f"{name} has over {MAX_PDF_PAGES:,} pages. Split it first.")
        pages = [_read_page(pdf, index) for index in range(len(pdf))]
        notes = list(_notes(pdf, pages, name))
    lines: list[str] = []
    starts = []
    for number, page in enumerate(pages, 1):
        starts.append(len(lines) + 1)
        lines += [f"[Page {number} of {len(pages)}]", *page, ""]
    is_scan = [_SCAN] in pages and all(page in ([_SCAN], [_BLANK]) for page in pages)
    return Document("\n".join(lines), "PDF", tuple(notes), tuple(starts), is_scan)


def draw_pages(data: bytes, name: str, numbers: Sequence[int]) -> list[bytes]:
    """A picture of each of these pages, counted from 1. Raises DocumentError."""
    pictures = []
    with _opened(data, name) as pdf:
        for number in numbers:
            if not 1 <= number <= len(pdf):
                raise DocumentError(f"{name} has pages 1 to {len(pdf):,}. Name one of those.")
            with closing(pdf[number - 1]) as page:
                pixels = page.render(scale=PAGE_EDGE_PIXELS / max(page.get_size())).to_pil()
                # Many scanned pages go in one request, and as PNG each takes megabytes.
                pictures.append(encoded(pixels, is_photo=len(numbers) > 1))
    return pictures


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Any]:
    try:
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            pdf.init_forms()
            yield pdf
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise DocumentError(f"{name} is locked. Save a copy without its password.") from None
        raise DocumentError(f"{name} is a damaged PDF. Download or export it again.") from None


def _read_page(pdf: Any, index: int) -> list[str]:
    try:
        with closing(pdf[index]) as page, closing(page.get_textpage()) as layer:
            pieces = text_pieces(layer.raw)
            angle = statistics.mode(piece.angle for piece in pieces) if pieces else 0
            written = list(annotation_texts(page, pdf.formenv, angle))
            if not pieces and not written:
                return [_SCAN if raw.FPDFPage_CountObjects(page) else _BLANK]
            floating = written + shape_marks(page, layer, pieces + written, angle)
            lines = _lines(pieces, floating, page.get_bbox())
    except pypdfium2.PdfiumError:
        return [_DAMAGED]
    text = "".join(piece.text for piece in pieces)
    unknown = sum(character == "\ufffd" or "\ue000" <= character <= "\uf8ff" for character in text)
    return [_GARBLED, *lines] if unknown > len(text) / 5 else lines


def _lines(pieces: list[Piece], floating: list[Piece], edges: Box) -> list[str]:
    """A page that was cut from a larger sheet keeps its neighbour's text, unseen."""
    shown = [piece for piece in pieces if is_within(piece, edges)]
    if len(shown) == len(pieces):
        return page_lines(pieces, floating)
    unseen = [piece for piece in pieces if not is_within(piece, edges)]
    return [*page_lines(shown, floating), "", _UNSEEN, *page_lines(unseen, [])]


def _notes(pdf: Any, pages: list[list[str]], name: str) -> Iterator[str]:
    unread = sum(page[0] in (_SCAN, _DAMAGED, _GARBLED) for page in pages)
    if unread:
        yield (
            f"{name} has no text that can be read on {unread:,} of its "
            f"{pluralize(len(pages), 'page')}. A scan needs OCR first."
        )
    if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
        yield f"{name} is an XFA form, whose content is not read. Print it to a new PDF first."
    if count := pdf.count_attachments():
        names = ", ".join(pdf.get_attachment(index).get_name() for index in range(min(count, 10)))
        yield f"Not read: {pluralize(count, 'file')} attached inside {name} ({names})."
