"""Reads CSV and TSV files, in any encoding and with any usual separator."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import TextIO

from agent_cli.sources.databases.data.loading.grid import (
    EDGE_ROWS,
    MAX_ROW_BYTES,
    Block,
    Grid,
    Row,
    tidy,
    with_plain_spaces,
)
from agent_cli.sources.databases.data.loading.numbers import possible_values
from agent_cli.sources.databases.data.loading.text_files import encoding_of, open_text

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "vertical bars", ",": "commas"}
"""A comma comes last, because it is the likeliest to stand inside a cell."""
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_BLOCK_CHARACTERS = 1 << 20
_MAX_LINES_OF_A_CELL = 1_000


def read_delimited(path: Path) -> list[Grid]:
    csv.field_size_limit(MAX_ROW_BYTES)
    encoding = encoding_of(path)
    with open_text(path, encoding) as file:
        lines = list(islice(_lines(file), EDGE_ROWS))
    declared = _DECLARED_SEPARATOR.fullmatch(lines[0]) if lines else None
    separator = declared[1] if declared else _find_separator(lines)
    facts = [encoding]
    if separator:
        facts.append(f"separated by {_SEPARATORS.get(separator, repr(separator))}")
    notes = [f"It was read as {', '.join(facts)}."]
    # With one column, a comma belongs to its cell.
    file_reader = _File(path, encoding, separator or "\t", skips_first_line=bool(declared))
    grid = Grid(
        rows=file_reader.rows,
        separator=separator or "\t",
        comma_separated=separator == ",",
        unit="line",
        notes=notes,
    )
    return [grid]


def _find_separator(lines: list[str]) -> str:
    """The one that splits the most lines alike. Empty if the file has one column."""
    lines = [line for line in lines if line.strip()]
    scores = {}
    for separator in _SEPARATORS:
        widths = [len(row.cells) for row in _Parser(iter(lines), separator)]
        alike = max(Counter(width for width in widths if width > 1).values(), default=0)
        runs = [len(list(run)) for splits, run in groupby(width > 1 for width in widths) if splits]
        if 3 * alike >= len(widths) or (alike > 2 and max(widths) > 2):
            scores[separator] = alike + max(runs, default=0)
    best = max(scores, key=scores.__getitem__, default="")
    if best == "," and lines and "," not in lines[0]:
        is_one_column = all(possible_values(line.strip()) for line in lines[1:])
        return "" if is_one_column else best
    return best


class _Parser:
    """Python's CSV reader, but a stray quote spoils no other line."""

    def __init__(self, lines: Iterator[str], separator: str, lines_read: int = 0) -> None:
        self.lines_read = lines_read
        self._lines = lines
        self._separator = separator
        self._again: deque[str] = deque()
        self._of_this_row: list[str] = []
        other = re.escape(separator)
        self._cell = re.compile(rf' *"((?:[^"\\]|""|\\.)*)" *(?:{other}|$)|([^{other}]*){other}?')

    @property
    def is_between_rows(self) -> bool:
        """Whether it has read no line beyond the last row that it gave."""
        return not self._again

    def __iter__(self) -> Iterator[Row]:
        while True:
            feed = iter(self._next_line, "")
            reader = csv.reader(feed, delimiter=self._separator, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    yield self._row(cells)
                return
            except csv.Error:
                self._again.extendleft(reversed(self._of_this_row[1:]))
                del self._of_this_row[1:]
                yield self._row(self._split_leniently(self._of_this_row[0].rstrip("\n")))

    def _next_line(self) -> str:
        line = self._again.popleft() if self._again else next(self._lines, "")
        if line:
            self._of_this_row.append(line)
        return line

    def _row(self, cells: list[str]) -> Row:
        row = Row(self.lines_read + 1, list(map(tidy, cells)))
        self.lines_read += len(self._of_this_row)
        self._of_this_row.clear()
        return row

    def _split_leniently(self, line: str) -> list[str]:
        """A quote that does not enclose a whole cell is a part of it."""
        cells = [
            re.sub(r'["\\]"', '"', match[1]) if match[1] is not None else match[2]
            for match in self._cell.finditer(line)
            if match[0]
        ]
        return [*cells, ""] if line.endswith(self._separator) else cells


class _File:
    def __init__(
        self, path: Path, encoding: str, separator: str, *, skips_first_line: bool
    ) -> None:
        self._path = path
        self._encoding = encoding
        self._separator = separator
        self._skips_first_line = skips_first_line

    def rows(self, with_blocks: bool) -> Iterator[Row | Block]:
        with open_text(self._path, self._encoding) as file:
            if self._skips_first_line:
                file.readline()
            parser = _Parser(_lines(file), self._separator, int(self._skips_first_line))
            rows = iter(parser)
            yield from islice(rows, 2 * EDGE_ROWS)
            if with_blocks and parser.is_between_rows:
                yield from self._blocks(file, parser.lines_read)
            else:
                yield from rows

    def _blocks(self, file: TextIO, lines_read: int) -> Iterator[Row | Block]:
        """The rest of the file. Its last two blocks come as rows, since notes may be among them."""
        held: deque[str] = deque()
        while text := _read_whole_rows(file):
            held.append(text)
            if len(held) > 2:
                lines_read += held[0].count("\n")
                yield with_plain_spaces(held.popleft())
        lines = re.findall(r".*\n|.+", "".join(held))
        yield from _Parser(iter(lines), self._separator, lines_read)


def _lines(file: TextIO) -> Iterator[str]:
    return iter(file.readline, "")


def _read_whole_rows(file: TextIO) -> str:
    parts = [file.read(_BLOCK_CHARACTERS) + file.readline()]
    quotes = parts[0].count('"')
    while quotes % 2 and len(parts) < _MAX_LINES_OF_A_CELL:
        parts.append(file.readline())
        quotes += parts[-1].count('"')
    return "".join(parts)
