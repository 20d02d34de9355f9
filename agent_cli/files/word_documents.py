"""Reads the text of a Word document (.docx), with its headings, lists and tables."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml.ns import qn

MAX_UNPACKED_BYTES = 200_000_000

_Element = Any
"""An lxml element. python-docx's own objects skip tracked insertions, forms and text boxes."""

_PARAGRAPH = qn("w:p")
_TABLE = qn("w:tbl")
_ROW = qn("w:tr")
_CELL = qn("w:tc")
_RUN = qn("w:r")
_NOT_SHOWN = {
    qn("w:del"),
    qn("w:moveFrom"),
    # A second copy of a text box, for older programs.
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}


class TooLargeError(Exception):
    """The document's parts would take too much memory."""


def read_lines(data: bytes) -> list[str]:
    """The body's paragraphs and table rows, as they read with all tracked changes accepted."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise TooLargeError
    document = docx.Document(io.BytesIO(data))
    # A style's id is in the author's language, while the name of a built-in one is English.
    prefixes = {style.style_id: _markdown_prefix(style.name or "") for style in document.styles}
    return list(_block_lines(document.element.body, prefixes))


def _markdown_prefix(style_name: str) -> str:
    if heading := re.fullmatch(r"Heading ([1-9])", style_name):
        return "#" * int(heading[1]) + " "
    if style_name == "Title":
        return "# "
    return "- " if style_name.startswith(("List Bullet", "List Number")) else ""


def _block_lines(container: _Element, prefixes: dict[str, str]) -> Iterator[str]:
    for block in _outermost(container, _PARAGRAPH, _TABLE):
        if block.tag == _TABLE:
            yield from _table_lines(block)
            continue
        text = "".join(run.text for run in _outermost(block, _RUN)).strip()
        if text:
            is_list_item = block.pPr is not None and block.pPr.numPr is not None
            prefix = prefixes.get(block.style) or ("- " if is_list_item else "")
            yield prefix + text
        # A text box holds paragraphs of its own.
        yield from _block_lines(block, prefixes)


def _table_lines(table: _Element) -> Iterator[str]:
    for row in _outermost(table, _ROW):
        cells = []
        for cell in _outermost(row, _CELL):
            cells.append(" ".join(_block_lines(cell, {})).replace("\n", " "))
            cells += [""] * (cell.grid_span - 1)
        if any(cells):
            yield f"| {' | '.join(cells)} |"


def _outermost(parent: _Element, *tags: str) -> Iterator[_Element]:
    """The descendants with one of these tags that are not inside another such descendant."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _NOT_SHOWN:
            yield from _outermost(child, *tags)
