"""Writes rows as CSV or a workbook. Text never becomes a formula, and numbers keep every digit."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from agent_cli.errors import ToolError
from agent_cli.sources.databases.rows import is_time_type
from agent_cli.util.json_values import to_json

MAX_SHEET_ROWS = 1_048_575
"""What a spreadsheet holds below its headings."""

STARTS_A_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r]")
# A sign alone, a number or a telephone number, none of which can call a function.
_HARMLESS = re.compile(
    r"[-+]([.,]?\d[\d.,]*(e[-+]?\d+)?%?)?|\+ ?\(?\d[\d ()./-]{4,}( ?(x|ext\.?) ?\d+)? *", re.I
)
_EXCEL_DIGITS = 15
_MAX_CELL_CHARACTERS = 32_767
_MAX_COLUMNS = 16_384
_FIRST_DATE = datetime(1900, 3, 1)
_MAX_WIDTH = 50
_ROWS_FOR_WIDTHS = 200

Table = Sequence[Sequence[object]]


def to_csv(columns: Sequence[str], rows: Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_csv_cell, columns))
    writer.writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def to_workbook(columns: Sequence[str], types: Sequence[str], rows: Table) -> bytes:
    import xlsxwriter  # type: ignore[import-untyped]

    if len(columns) > _MAX_COLUMNS:
        raise ToolError(f"A sheet holds {_MAX_COLUMNS:,} columns. Save it as .csv.")
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as workbook:
        sheet = _Sheet(workbook)
        for position, (name, sql_type) in enumerate(zip(columns, types, strict=True)):
            sheet.write_column(position, name, sql_type, [row[position] for row in rows])
    return file.getvalue()


def escape_formula(text: str) -> str:
    """The text for a CSV file. An apostrophe keeps a spreadsheet from running it as a formula."""
    is_formula = STARTS_A_FORMULA.match(text) and not _HARMLESS.fullmatch(text)
    return f"'{text}" if is_formula else text


def _text(value: object) -> str:
    match value:
        case None:
            return ""
        case str():
            return value
        case Decimal():
            return f"{value:f}"
        case int() | float() if not isinstance(value, bool):
            return str(value)
    return to_json(value)


def _csv_cell(value: object) -> str:
    return escape_formula(value) if isinstance(value, str) else _text(value)


class _Sheet:
    def __init__(self, workbook: Any) -> None:
        self._workbook = workbook
        self._sheet = workbook.add_worksheet()
        self._sheet.freeze_panes(1, 0)
        self._bold = workbook.add_format({"bold": True})

    def write_column(self, position: int, name: str, sql_type: str, values: list[object]) -> None:
        has_times = is_time_type(sql_type)
        style = self._workbook.add_format({"num_format": _number_format(sql_type, values)})
        widest = max(len(_text(value)) for value in [name, *values[:_ROWS_FOR_WIDTHS]])
        self._sheet.set_column(position, position, min(widest + widest // 3 + 2, _MAX_WIDTH))
        self._write_text(0, position, name, self._bold)
        for number, value in enumerate(values, 1):
            if isinstance(value, bool):
                self._sheet.write_boolean(number, position, value)
            elif isinstance(value, int | float | Decimal) and _fits_excel(value):
                self._sheet.write_number(number, position, float(value), style)
            elif has_times and (time := _excel_time(value)):
                self._sheet.write_datetime(number, position, time, style)
            elif value is not None:
                self._write_text(number, position, _text(value))

    def _write_text(self, number: int, position: int, text: str, style: object = None) -> None:
        if len(text) > _MAX_CELL_CHARACTERS:
            raise ToolError(f"A cell holds {_MAX_CELL_CHARACTERS:,} characters. Save it as .csv.")
        if text.startswith("<r>"):  # XlsxWriter would take it for its own markup.
            self._sheet.write_rich_string(number, position, text[:1], text[1:2], text[2:])
        else:
            self._sheet.write_string(number, position, text, style)


def _number_format(sql_type: str, values: list[object]) -> str:
    if is_time_type(sql_type):
        return "yyyy-mm-dd" if sql_type.lower() == "date" else "yyyy-mm-dd hh:mm:ss"
    exponents = [value.as_tuple().exponent for value in values if isinstance(value, Decimal)]
    if scale := -min((int(exponent) for exponent in exponents), default=0):
        return f"#,##0.{'0' * min(scale, _EXCEL_DIGITS)}"
    is_whole = not any(isinstance(value, float) for value in values)
    return "0" if is_whole else "General"  # General would show a long id as 1.2E+11.


def _fits_excel(number: float | Decimal) -> bool:
    """A longer exact number is saved as text, since a spreadsheet would round it."""
    if isinstance(number, float):
        return True
    return len(f"{Decimal(number):f}".replace(".", "").strip("-0")) <= _EXCEL_DIGITS


def _excel_time(value: object) -> datetime | None:
    """None for what a spreadsheet cannot hold: a time zone, or a day before 1900."""
    with suppress(ValueError):
        time = datetime.fromisoformat(str(value))
        if time.tzinfo is None and time >= _FIRST_DATE:
            return time
    return None
