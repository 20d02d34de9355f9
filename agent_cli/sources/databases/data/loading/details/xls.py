"""The details of an .xls file, from the records that [MS-XLS] describes."""

import struct
from collections import deque
from collections.abc import Iterator

from agent_cli.sources.databases.data.loading.details import cells
from agent_cli.sources.databases.data.loading.details.cells import CellDetails
from agent_cli.sources.databases.data.loading.details.compound_file import read_stream

MARK = b"\xd0\xcf\x11\xe0"

_BEGIN, _END, _CONTINUE = 0x809, 0x0A, 0x3C
_FONT, _FORMAT, _STYLE, _SHEET, _STRINGS = 0x31, 0x41E, 0xE0, 0x85, 0xFC
_ROW, _FORMULA, _BOOLEAN_OR_ERROR, _SHARED_STRING = 0x208, 0x06, 0x205, 0xFD
_NUMBER, _SHORT_NUMBER, _SHORT_NUMBERS = 0x203, 0x27E, 0xBD
_CELLS = (_NUMBER, _SHORT_NUMBER, _FORMULA, _BOOLEAN_OR_ERROR, _SHARED_STRING)
_EXCEL_97 = b"\x00\x06"
_UNUSED_FONT = 4
_IS_NO_NUMBER, _IS_AN_ERROR = b"\xff\xff", 2
"""Marks in the saved value of a formula."""


def read(file: bytes) -> list[CellDetails]:
    """One for each sheet, in their order."""
    stream = read_stream(file, ["workbook", "book"])
    has_unicode = stream[4:6] == _EXCEL_97
    codes, styles, starts, scripts, strings = {}, [], [], [], []
    continued = 0
    for kind, data in _records(stream, 0):
        continued = continued if kind == _CONTINUE else kind
        if continued == _STRINGS:
            strings.append(data)
        elif kind == _FONT:
            scripts.append(data[8])
        elif kind == _FORMAT:
            is_wide = has_unicode and data[4] & 1
            code = data[5 if has_unicode else 3 :]
            codes[_short(data, 0)] = code.decode("utf-16-le" if is_wide else "latin-1", "replace")
        elif kind == _STYLE:
            styles.append(_short(data, 2))
        elif kind == _SHEET:
            starts.append(int.from_bytes(data[:4], "little"))
    scripts.insert(_UNUSED_FONT, 0)
    fonts = {
        n: cells.SCRIPTS[script] for n, script in enumerate(scripts) if script in cells.SCRIPTS
    }
    raised = dict(_raised_strings(strings, fonts)) if fonts and strings else {}
    formats = cells.telling_formats(codes, styles)
    return [_read_sheet(_records(stream, start), formats, raised) for start in starts]


def _records(stream: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """Those of the part that starts here, without those of the charts in it."""
    depth = 0
    while at + 4 <= len(stream):
        kind, size = struct.unpack_from("<2H", stream, at)
        depth += (kind == _BEGIN) - (kind == _END)
        if depth <= 0:
            return
        if depth == 1:
            yield kind, stream[at + 4 : at + 4 + size]
        at += 4 + size


def _read_sheet(
    records: Iterator[tuple[int, bytes]], formats: dict[int, str], raised: dict[int, str]
) -> CellDetails:
    details = CellDetails()
    for kind, data in records:
        if kind == _ROW and data[12] & 0x20:
            details.hidden_rows.append(str(_short(data, 0) + 1))
        elif kind == _SHORT_NUMBERS and formats:
            for position, at in enumerate(range(4, len(data) - 2, 6), _short(data, 2)):
                details.add_number(_short(data, 0) + 1, position, formats.get(_short(data, at), ""))
        elif kind in _CELLS:
            _read_cell(kind, data, formats, raised, details)
    return details


def _read_cell(
    kind: int, data: bytes, formats: dict[int, str], raised: dict[int, str], details: CellDetails
) -> None:
    row, position, style = struct.unpack_from("<3H", data)
    if kind == _SHARED_STRING:
        if text := raised.get(int.from_bytes(data[6:10], "little")):
            details.add_text(row + 1, position, text)
    elif kind == _BOOLEAN_OR_ERROR:
        if data[7]:
            details.add_error(row + 1, position, cells.ERRORS.get(data[6], "an error"))
    elif kind != _FORMULA or data[12:14] != _IS_NO_NUMBER:
        details.add_number(row + 1, position, formats.get(style, ""))
    elif data[6] == _IS_AN_ERROR:
        details.add_error(row + 1, position, cells.ERRORS.get(data[8], "an error"))


def _raised_strings(records: list[bytes], fonts: dict[int, str]) -> Iterator[tuple[int, str]]:
    """The shared strings with a raised or lowered part, with their numbers."""
    table = _Continued(records)
    table.take(8)
    number = 0
    while table.has_more():
        length, flags = struct.unpack("<HB", table.take(3))
        run_count = _short(table.take(2), 0) if flags & 8 else 0
        phonetic_bytes = int.from_bytes(table.take(4), "little") if flags & 4 else 0
        characters = table.take_text(length, flags)
        runs = list(struct.iter_unpack("<2H", table.take(4 * run_count)))
        table.take(phonetic_bytes)
        if runs and (text := cells.utf16_if_raised(characters, runs, fonts)):
            yield number, text
        number += 1


class _Continued:
    """Reads data that goes on from one record to the next."""

    def __init__(self, records: list[bytes]) -> None:
        self._records = deque(memoryview(record) for record in records)
        self._rest = self._records.popleft()

    def has_more(self) -> bool:
        return bool(self._rest or self._records)

    def take(self, size: int) -> bytes:
        taken = self._take_from_this_record(size)
        while len(taken) < size:
            self._rest = self._records.popleft()
            taken += self._take_from_this_record(size - len(taken))
        return taken

    def take_text(self, length: int, flags: int) -> bytes:
        """As UTF-16. Each record says anew whether a character has one byte or two."""
        text = b""
        while True:
            missing = length - len(text) // 2
            if flags & 1:
                text += self._take_from_this_record(2 * missing)
            else:
                text += self._take_from_this_record(missing).decode("latin-1").encode("utf-16-le")
            if len(text) >= 2 * length:
                return text
            flags = self.take(1)[0]

    def _take_from_this_record(self, size: int) -> bytes:
        taken, self._rest = self._rest[:size], self._rest[size:]
        return bytes(taken)


def _short(data: bytes, at: int) -> int:
    return data[at] | data[at + 1] << 8
