"""The details of an .ods file, whose cells hold the text that they show beside their values."""

import re
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from itertools import product
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from agent_cli.files.documents import marks
from agent_cli.sources.databases.data.loading.details.cells import (
    CellDetails,
    cell_name,
    text_if_raised,
)
from agent_cli.sources.databases.data.loading.grid import Merge

_OFFICE, _TABLE, _TEXT, _STYLE, _NUMBER = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "table", "text", "style", "datastyle")
)
_LIBREOFFICE_KIND = (
    "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
)
_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#N/?[AVD]|Err:\d+")
_PADDED = re.compile(r"0\d+")
_DURATION = re.compile(r"(-?)PT(\d+)H(\d+)M(\d+)(?:\.\d*)?S")


def read(archive: zipfile.ZipFile) -> dict[str, CellDetails]:
    styles = _Styles()
    if "styles.xml" in archive.namelist():
        styles.add(ElementTree.fromstring(archive.read("styles.xml")))
    details = {}
    sheet = _Sheet(styles)
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == f"{_TABLE}table-row":
                sheet.add_row(element)
                element.clear()
            elif element.tag == f"{_TABLE}table-column":
                sheet.add_column(element)
            elif element.tag == f"{_TABLE}table":
                details[element.get(f"{_TABLE}name", "")] = sheet.details
                sheet = _Sheet(styles)
            elif element.tag == f"{_OFFICE}automatic-styles":
                styles.add(element)
    return details


class _Styles:
    def __init__(self) -> None:
        self.marks: dict[str, str] = {}
        """Of the styles that raise or lower text, by name."""
        self._scaled: dict[str, str] = {}
        self._formats: dict[str, str] = {}

    def add(self, root: Element) -> None:
        for style in root.iter(f"{_STYLE}style"):
            name = style.get(f"{_STYLE}name", "")
            inherited = self._formats.get(style.get(f"{_STYLE}parent-style-name", ""), "")
            self._formats[name] = style.get(f"{_STYLE}data-style-name", inherited)
            for look in style.iter(f"{_STYLE}text-properties"):
                if not (position := look.get(f"{_STYLE}text-position", "0")).startswith("0"):
                    is_low = position.startswith(("sub", "-"))
                    self.marks[name] = marks.LOWERED if is_low else marks.RAISED
        for style in root.iterfind(f".//{_NUMBER}number/.."):
            for number in style.iter(f"{_NUMBER}number"):
                if thousands := number.get(f"{_NUMBER}display-factor", "").count("000"):
                    self._scaled[style.get(f"{_STYLE}name", "")] = "0" + "," * thousands

    def scaling_code(self, style: str) -> str:
        """As Excel would write it, if the style shows thousands or millions."""
        return self._scaled.get(self._formats.get(style, ""), "")


class _Sheet:
    def __init__(self, styles: _Styles) -> None:
        self.details = CellDetails()
        self._styles = styles
        self._number = 1
        self._column_starts = [0]
        self._column_styles: list[str] = []

    def add_column(self, column: Element) -> None:
        self._column_starts.append(self._column_starts[-1] + _count(column, "columns-repeated"))
        self._column_styles.append(column.get(f"{_TABLE}default-cell-style-name", ""))

    def add_row(self, row: Element) -> None:
        numbers = range(self._number, self._number + _count(row, "rows-repeated"))
        self._number = numbers.stop
        start, is_filled = 0, False
        for cell in row:
            positions = range(start, start + _count(cell, "columns-repeated"))
            start = positions.stop
            # An empty cell can stand for millions.
            if len(cell) or cell.get(f"{_OFFICE}value-type") or cell.get(f"{_TABLE}formula"):
                is_filled = True
                for number, position in product(numbers, positions):
                    self._add_cell(cell, number, position)
        if is_filled and row.get(f"{_TABLE}visibility", "visible") != "visible":
            self.details.hidden_rows += map(str, numbers)

    def _add_cell(self, cell: Element, number: int, position: int) -> None:
        details = self.details
        kind = cell.get(f"{_OFFICE}value-type")
        paragraphs = cell.findall(f"{_TEXT}p")
        shown = "".join(paragraphs[0].itertext()) if paragraphs else ""
        has_formula = f"{_TABLE}formula" in cell.attrib
        height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
        if height * width > 1:
            spanned = range(number, number + height), range(position, position + width)
            details.merges.append(Merge(*spanned))
        is_error = "error" in (kind, cell.get(_LIBREOFFICE_KIND))
        if is_error or (has_formula and _ERROR.fullmatch(shown)):
            details.add_error(number, position, shown)
        elif has_formula and not (kind or paragraphs):
            details.unsaved_formulas.append(cell_name(number, position))
        elif kind in ("float", "currency", "percentage"):
            details.add_number(number, position, self._format_of(cell, position, shown))
        elif time := _DURATION.fullmatch(cell.get(f"{_OFFICE}time-value", "")):
            if time[1] or int(time[2]) >= 24:  # calamine reads only a time of day.
                clock = ":".join(part.zfill(2) for part in time.groups()[1:])
                details.add_text(number, position, time[1] + clock)
        elif kind == "string" and self._styles.marks:
            runs = [run for each in paragraphs for run in (("\n", None), *self._runs(each, None))]
            if text := text_if_raised(runs[1:]):
                details.add_text(number, position, text)

    def _format_of(self, cell: Element, position: int, shown: str) -> str:
        if cell.get(f"{_OFFICE}value-type") == "percentage":
            return "0%"
        if _PADDED.fullmatch(shown):
            return "0" * len(shown)
        index = bisect_right(self._column_starts, position) - 1
        of_column = self._column_styles[index] if index < len(self._column_styles) else ""
        return self._styles.scaling_code(cell.get(f"{_TABLE}style-name", of_column))

    def _runs(self, element: Element, mark: str | None) -> Iterator[tuple[str, str | None]]:
        if element.tag == f"{_TEXT}s":
            yield " " * int(element.get(f"{_TEXT}c", 1)), None
        if element.text:
            yield element.text, mark
        for child in element:
            yield from self._runs(
                child, self._styles.marks.get(child.get(f"{_TEXT}style-name", ""), mark)
            )
            if child.tail:
                yield child.tail, mark


def _count(element: Element, name: str) -> int:
    return int(element.get(f"{_TABLE}number-{name}", 1))
