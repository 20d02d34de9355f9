"""Writes a grid's rows of data as one regular CSV file, and names the rows that are none."""

import csv
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from agent_cli.sources.databases.data.loading.columns import kind_of
from agent_cli.sources.databases.data.loading.ending import split_ending
from agent_cli.sources.databases.data.loading.grid import EDGE_ROWS, Block, Grid, Row
from agent_cli.sources.databases.data.loading.header import Header, find_header
from agent_cli.sources.databases.data.tables import UnreadableError

_MAX_QUOTED_ROWS = 12
_MAX_NUMBERED_ROWS = 100
_TITLES = "Left out as titles"
_DESCRIPTIONS = "Left out as descriptions of the columns"
_NOTES = "Left out as notes"
_REPEATS = "Left out as repeated headings"
_STACKED = "It seems to hold several tables, whose rows are all here. A new one starts at"
_SHORT = "Filled up with NULL for too few cells"
_LONG = "Left out for too many cells, and so missing from every result"
_WARNINGS = (_STACKED, _LONG)


class IrregularError(Exception):
    """A block has a row that needs a closer look, so the file must be read row by row."""


@dataclass
class Staged:
    path: Path
    separator: str
    header: Header
    has_blocks: bool
    last_row: Row | None
    total: Row | None
    """A last row that is labelled as a total. It is not in the file."""
    notes: list[str]
    warnings: list[str]

    def append(self, row: Row) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            cells = [row.cell(position) for position in range(len(self.header.headings))]
            _row_writer(file, self.separator)(cells)


def stage(grid: Grid, path: Path, *, with_blocks: bool) -> Staged:
    items = (item for item in grid.rows(with_blocks) if isinstance(item, str) or any(item.cells))
    head, rest = _take_head(items)
    if grid.headings is not None:
        header = Header(grid.headings)
    elif head:
        header = find_header(head, grid.merges)
    else:
        raise UnreadableError("It is empty.")
    body = head[len(header.titles) + len(header.rows) + len(header.descriptions) :]
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        stager = _Stager(grid, header, file)
        total = stager.write_body(body, rest)
    notes, warnings = stager.describe()
    return Staged(
        path,
        grid.separator,
        header,
        stager.has_blocks,
        stager.last_row,
        total,
        [*grid.notes, *notes],
        [*grid.warnings, *warnings],
    )


def _row_writer(file: TextIO, separator: str) -> Callable[[list[str]], object]:
    """It quotes every cell, since some versions of Python leave a carriage return bare."""
    writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    return writer.writerow


def _take_head(items: Iterator[Row | Block]) -> tuple[list[Row], Iterator[Row | Block]]:
    taken = list(islice(items, EDGE_ROWS))
    rows = [item for item in taken if isinstance(item, Row)]
    if len(rows) < len(taken):
        raise IrregularError
    return rows, items


class _Stager:
    def __init__(self, grid: Grid, header: Header, file: TextIO) -> None:
        self.has_blocks = False
        self.last_row: Row | None = None
        self._grid = grid
        self._header = header
        self._width = len(header.headings)
        self._file = file
        self._write_cells = _row_writer(file, grid.separator)
        self._named: dict[str, list[Row]] = defaultdict(list)
        self._counts: Counter[str] = Counter()
        self._header_cells = [row.cells for row in header.rows]
        self._title_cells = [row.cells for row in header.titles]
        self._merged_down = [each for each in grid.merges if len(each.numbers) > 1]
        self._merge_starts = defaultdict(list)
        for merge in self._merged_down:
            self._merge_starts[merge.numbers[0]].append(merge)
        self._labels_below: dict[int, dict[int, str]] = defaultdict(dict)
        self._has_filled_merges = False
        self._has_lost_characters = False
        self._name(_TITLES, header.titles)
        self._name(_DESCRIPTIONS, header.descriptions)

    def write_body(self, body: list[Row], rest: Iterable[Row | Block]) -> Row | None:
        """Write the rows of data. Gives a last row that may be a total, and does not write it."""
        tail: deque[Row] = deque()
        for item in chain(body, rest):
            if isinstance(item, Row):
                tail.append(item)
                if len(tail) > EDGE_ROWS:
                    self._write(tail.popleft())
                continue
            while tail:
                self._write(tail.popleft())
            self._write_block(item)
        data, total = list(tail), None
        if self._grid.headings is None:
            ending = split_ending(data, body, self._width)
            data, total = ending.data, ending.total
            self._name(_NOTES, ending.notes)
        for row in data:
            self._write(row)
        return total

    def describe(self) -> tuple[list[str], list[str]]:
        """The notes and the warnings."""
        notes = [self._sentence(kind) for kind in self._named if kind not in _WARNINGS]
        warnings = [self._sentence(kind) for kind in self._named if kind in _WARNINGS]
        rows, unit = self._header.rows, self._grid.unit
        if len(rows) > 1:
            notes.append(f"The headings join {unit}s {rows[0].number} to {rows[-1].number}.")
        elif not rows and self._grid.headings is None:
            notes.append(f"It has no headings, since its first {unit} looks like data.")
        elif rows and len(rows[0].cells) < self._width:
            notes.append("It has fewer headings than columns, so the headings may be shifted.")
        if self._has_filled_merges:
            notes.append("A label in merged cells is repeated in each of its rows.")
        if self._has_lost_characters:
            warnings.append("Some bytes are no characters in its encoding, and show as \ufffd.")
        return notes, warnings

    def _write(self, row: Row) -> None:
        cells = row.cells
        if cells in self._header_cells:
            self._name(_REPEATS, [row])
            self._look_for_title_above(row)
            return
        if cells in self._title_cells and self._is_apart(row):
            self._name(_TITLES, [row])  # A printed report has them on each page.
            return
        if len(cells) > self._width:
            if any(cells[self._width :]):
                self._name(_LONG, [row])
                return
            cells = cells[: self._width]
        elif len(cells) < self._width:
            self._name(_SHORT, [row])
            cells = cells + [""] * (self._width - len(cells))
        if self._merged_down:
            self._repeat_merged_labels(row.number, cells)
        self._has_lost_characters |= "\ufffd" in "".join(cells)
        self._write_cells(cells)
        self.last_row = row

    def _is_apart(self, row: Row) -> bool:
        """Whether no row of data stands directly above it."""
        return self.last_row is not None and row.number > self.last_row.number + 1

    def _look_for_title_above(self, headings: Row) -> None:
        above = self.last_row
        if not above or above in self._named.get(_STACKED, []) or self._width == 1:
            return
        if above.number >= headings.number - 2 and len(above.filled) == 1:
            self._name(_STACKED, [above])

    def _write_block(self, block: Block) -> None:
        for cells in self._header_cells[-1:]:
            for quote in ("", '"'):
                line = self._grid.separator.join(f"{quote}{cell}{quote}" for cell in cells)
                if f"{line}\n" in block:
                    raise IrregularError
        self._has_lost_characters |= "\ufffd" in block
        self._file.write(block)
        self.has_blocks = True

    def _repeat_merged_labels(self, number: int, cells: list[str]) -> None:
        """A merged amount stays in its first row alone, or it would be counted several times."""
        for merge in self._merge_starts.get(number, []):
            position = merge.positions[0]
            if position < len(cells) and (position == 0 or kind_of(cells[position]) != "number"):
                for below in merge.numbers[1:]:
                    self._labels_below[below][position] = cells[position]
        for position, label in self._labels_below.pop(number, {}).items():
            cells[position] = cells[position] or label
            self._has_filled_merges = True

    def _name(self, kind: str, rows: Iterable[Row]) -> None:
        for row in rows:
            self._counts[kind] += 1
            if self._counts[kind] <= _MAX_NUMBERED_ROWS:
                self._named[kind].append(row)

    def _sentence(self, kind: str) -> str:
        rows = self._named[kind]
        names = [f"{self._grid.unit} {row.number} {row}" for row in rows[:_MAX_QUOTED_ROWS]]
        names += [str(row.number) for row in rows[_MAX_QUOTED_ROWS:]]
        more = self._counts[kind] - len(rows)
        return f"{kind}: {', '.join(names)}{f' and {more:,} more' if more else ''}."
