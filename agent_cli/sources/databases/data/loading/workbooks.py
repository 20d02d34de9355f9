"""Reads the sheets of a workbook."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from statistics import median

import python_calamine as calamine

from agent_cli.sources.databases.data.loading.details import read_details
from agent_cli.sources.databases.data.loading.details.cells import CellDetails
from agent_cli.sources.databases.data.loading.grid import EDGE_ROWS, Grid, Merge, Row, tidy
from agent_cli.sources.databases.data.loading.reading import Reading, shown
from agent_cli.sources.databases.data.tables import UnreadableError, name_some

_EXCEL_DIGITS = 15
_WORDS_OF_A_SENTENCE = 4


def read_workbook(path: Path, notes: list[str]) -> list[Grid]:
    """A grid for each visible sheet of data. What is left out is added to `notes`."""
    try:
        # From an open file, its content and not its suffix says which format it has.
        with path.open("rb") as file, calamine.load_workbook(file) as workbook:
            names, sheets = workbook.sheet_names, []
            for about in workbook.sheets_metadata:
                if about.visible != calamine.SheetVisibleEnum.Visible:
                    notes.append(f"The sheet {shown(about.name)} is hidden, and is left out.")
                elif about.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheets.append(workbook.get_sheet_by_name(about.name))
    except calamine.PasswordError:
        raise UnreadableError("It has a password. Save a copy without one.") from None
    except calamine.CalamineError as error:
        raise UnreadableError(f"It is no workbook, or is damaged: {error}.") from None
    details = read_details(path, names)
    filled = [_Sheet(each, details.get(each.name, CellDetails())) for each in sheets if each.end]
    of_data = [sheet for sheet in filled if sheet.has_data()] or filled[:1]
    for sheet in filled:
        if sheet not in of_data:
            notes.append(f"The sheet {shown(sheet.name)} holds no table, and is left out.")
    return [sheet.grid() for sheet in of_data]


class _Sheet:
    def __init__(self, sheet: calamine.CalamineSheet, details: CellDetails) -> None:
        self.name = sheet.name
        self._sheet = sheet
        self._details = details

    def has_data(self) -> bool:
        """Whether it is more than a cover, or a page of notes."""
        head = self._sheet.to_python(nrows=EDGE_ROWS)
        rows = [cells for row in head if (cells := [cell for cell in row if cell != ""])]
        if len(rows) < 2:
            return False
        words = [len(str(cells[0]).split()) for cells in rows]
        return max(map(len, rows)) > 1 or max(words[0] + 1, median(words)) < _WORDS_OF_A_SENTENCE

    def grid(self) -> Grid:
        merges = [
            Merge(range(top + 1, bottom + 2), range(left, right + 1))
            for (top, left), (bottom, right) in self._sheet.merged_cell_ranges or []
        ]
        details = self._details
        grid = Grid(
            part=self.name, rows=lambda _: self._rows(grid), merges=merges or details.merges
        )
        if details.unsaved_formulas:
            grid.warnings.append(
                f"Formulas with no saved value are NULL: {name_some(details.unsaved_formulas)}. "
                "Open the file in a spreadsheet program and save it, to fill them in."
            )
        if details.errors:
            grid.warnings.append(f"Cells that show an error are NULL: {name_some(details.errors)}.")
        if details.hidden_rows:
            grid.notes.append(f"Hidden rows are included: {name_some(details.hidden_rows)}.")
        for position, note in details.notes.items():
            grid.hints[position] = Reading(note=note)
        return grid

    def _rows(self, grid: Grid) -> Iterator[Row]:
        """The rows. On the way it notes where real numbers have decimals, and so a point."""
        _, left = self._sheet.start or (0, 0)
        margin = [""] * left
        with_decimals: set[int] = set()
        padded = self._details.padded
        for number, values in enumerate(self._sheet.iter_rows(), 1):
            cells = [*margin, *map(_text, values)]
            for position, value in enumerate(values, left):
                if type(value) is float and not value.is_integer():
                    with_decimals.add(position)
            for position, digits in padded.get(number, {}).items():
                if position < len(cells) and cells[position].isdigit():
                    cells[position] = cells[position].zfill(digits)
            for position, text in self._details.texts.get(number, {}).items():
                if position < len(cells):
                    cells[position] = tidy(text)
            yield Row(number, cells)
        for position in with_decimals:
            note = grid.hints.get(position, Reading()).note
            grid.hints[position] = Reading(decimal_mark=".", note=note)


def _text(value: object) -> str:
    match value:
        case str():
            return tidy(value)
        case bool():
            return str(value).lower()
        case float():  # Further digits are noise from binary arithmetic, which Excel hides.
            return f"{Decimal(f'{value:.{_EXCEL_DIGITS}g}') + 0:f}"
        case datetime():
            return str(value.date() if value.time() == time() else value)
        case timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value)
