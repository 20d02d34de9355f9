"""The details of an .xlsb file, from the records that [MS-XLSB] describes."""

import struct
import zipfile
from collections.abc import Iterator

from agent_cli.sources.databases.data.loading.details import cells
from agent_cli.sources.databases.data.loading.details.cells import CellDetails
from agent_cli.sources.databases.data.loading.details.xlsx import linked_parts
from agent_cli.sources.databases.data.loading.grid import Merge

_SHEET, _STRING, _FONT, _FORMAT, _STYLE, _BEGIN_CELL_STYLES = 156, 19, 43, 44, 47, 617
_ROW, _SHARED_STRING, _RICH_STRING, _MERGE = 0, 7, 62, 176
_NUMBERS, _ERRORS = (2, 5, 9), (3, 11)


def read(archive: zipfile.ZipFile) -> dict[str, CellDetails]:
    codes, scripts = {}, []
    styles: list[int] = []
    for kind, data in _records(archive, "xl/styles.bin"):
        if kind == _FONT:
            scripts.append(data[6])
        elif kind == _FORMAT:
            codes[int.from_bytes(data[:2], "little")] = _decoded(_string(data, 2))
        elif kind == _BEGIN_CELL_STYLES:
            styles.clear()  # Those so far were of named styles, which no cell refers to.
        elif kind == _STYLE:
            styles.append(int.from_bytes(data[2:4], "little"))
    formats = cells.telling_formats(codes, styles)
    fonts = {
        n: cells.SCRIPTS[script] for n, script in enumerate(scripts) if script in cells.SCRIPTS
    }
    records = _records(archive, "xl/sharedStrings.bin") if fonts else ()
    strings = (_text_if_raised(data, fonts) for kind, data in records if kind == _STRING)
    raised = {number: text for number, text in enumerate(strings) if text}
    parts = linked_parts(archive, "xl/_rels/workbook.bin.rels")
    details = {}
    for kind, data in _records(archive, "xl/workbook.bin"):
        if kind == _SHEET and (part := parts.get(_decoded(link := _string(data, 8)))):
            name = _decoded(_string(data, 12 + len(link)))
            details[name] = _read_sheet(_records(archive, part), formats, raised, fonts)
    return details


def _read_sheet(
    records: Iterator[tuple[int, bytes]],
    formats: dict[int, str],
    raised: dict[int, str],
    fonts: dict[int, str],
) -> CellDetails:
    details = CellDetails()
    number = 0
    for kind, data in records:
        first = int.from_bytes(data[:4], "little")  # A row's number, or a cell's column.
        if kind == _ROW:
            number = first + 1
            if data[11] & 0x10:
                details.hidden_rows.append(str(number))
        elif kind in _NUMBERS:
            details.add_number(number, first, formats.get(int.from_bytes(data[4:7], "little"), ""))
        elif kind in _ERRORS:
            details.add_error(number, first, cells.ERRORS.get(data[8], "an error"))
        elif kind in (_SHARED_STRING, _RICH_STRING):
            shared = raised.get(int.from_bytes(data[8:12], "little"))
            if text := shared if kind == _SHARED_STRING else _text_if_raised(data[8:], fonts):
                details.add_text(number, first, text)
        elif kind == _MERGE:
            top, bottom, left, right = struct.unpack_from("<4I", data)
            details.merges.append(Merge(range(top + 1, bottom + 2), range(left, right + 1)))
    return details


def _text_if_raised(data: bytes, fonts: dict[int, str]) -> str:
    if not data[0] & 1:
        return ""
    text = _string(data, 1)
    (count,) = struct.unpack_from("<I", data, 5 + len(text))
    runs = struct.iter_unpack("<2H", data[9 + len(text) :][: 4 * count])
    return cells.utf16_if_raised(text, list(runs), fonts)


def _records(archive: zipfile.ZipFile, part: str) -> Iterator[tuple[int, bytes]]:
    data = archive.read(part) if part in archive.namelist() else b""
    at = 0
    while at < len(data):
        kind, at = _short_number(data, at)
        size, at = _short_number(data, at)
        yield kind, data[at : at + size]
        at += size


def _short_number(data: bytes, at: int) -> tuple[int, int]:
    """A number with seven bits in each of its bytes, and where it ends."""
    value = 0
    for shift in (0, 7, 14, 21):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            break
    return value, at


def _string(data: bytes, at: int) -> bytes:
    (length,) = struct.unpack_from("<I", data, at)
    return data[at + 4 : at + 4 + 2 * length]


def _decoded(text: bytes) -> str:
    return text.decode("utf-16-le", "replace")
