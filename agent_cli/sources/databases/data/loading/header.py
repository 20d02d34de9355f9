"""Finds a table's headings, below its titles and perhaps on several rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from agent_cli.sources.databases.data.loading.columns import kind_of
from agent_cli.sources.databases.data.loading.grid import Merge, Row

_MAX_TITLE_ROWS = 50
_MAX_HEADING_ROWS = 10
_DESCRIPTION_ROWS = range(3, 20)
_MAX_WORDS_OF_A_GROUP = 4
_ROWS_FOR_A_KIND = 30
_YEAR = re.compile(r"(1[6-9]|2[01])\d\d")
_VALUES = ("number", "date")


@dataclass
class Header:
    headings: list[str]
    """One for each column. It is empty where the file has none."""
    titles: list[Row] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    """The rows of the headings. There are none if the first row is data."""
    descriptions: list[Row] = field(default_factory=list)
    """Rows below the headings that say more of each column, such as its unit and its source."""

    def has_own_heading(self, position: int) -> bool:
        """A margin between two columns has none, though it may lie below their group's name."""
        return (
            any(row.cell(position) for row in self.rows)
            if self.rows
            else bool(self.headings[position])
        )


def find_header(head: Sequence[Row], merges: Sequence[Merge]) -> Header:
    """`head` has the first rows, without the empty ones."""
    width = _usual_width(head)
    first = _first_wide_row(head, width)
    start = first
    while start and _is_group_row(head, start - 1, merges, width):
        start -= 1
    end = first if _is_data(head, first) else first + 1
    descriptions = _descriptions(head, end) if start < end else []
    while not descriptions and 0 < end - start < _MAX_HEADING_ROWS:
        if not _continues_header(head, end, merges):
            break
        end += 1
    rows = list(head[start:end])
    width = max([width, *(len(row.cells) for row in rows)])
    return Header(_join(rows, merges, width), list(head[:start]), rows, descriptions)


def _usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells. Titles and notes have one, and do not count."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _first_wide_row(head: Sequence[Row], width: int) -> int:
    """The first row that is as full as those of the table, and is no part of a preamble."""
    counts = [len(row.filled) for row in head]
    fullest = max(min(count, width) for count in counts)
    if fullest == 1:
        has_title = len(head) > 2 and head[1].number > head[0].number + 1
        return int(has_title and head[2].number == head[1].number + 1)
    wide = [n for n, count in enumerate(counts) if 2 * count > fullest]
    return next((n for n in wide[:_MAX_TITLE_ROWS] if not _is_preamble(head, n)), wide[0])


def _is_preamble(head: Sequence[Row], index: int) -> bool:
    """Whether it is a line such as `Account:, 123`, and better headings follow it."""
    row = head[index]
    first = row.cells[row.filled[0]]
    is_marked = first.endswith(":") or first.startswith("# ")
    for later in range(index + 1, min(index + _MAX_TITLE_ROWS, len(head) - 1)):
        below = head[later]
        is_apart = below.number > head[later - 1].number + 1
        is_fuller = len(below.filled) > len(row.filled)
        if not (is_fuller or (len(below.filled) == len(row.filled) and (is_apart or is_marked))):
            continue
        if below.cells[below.filled[0]].endswith(":") or not _has_only_labels(below):
            if is_fuller and not is_marked:
                return False
            continue
        is_shorter = len(row.cells) < len(below.cells)
        has_values = not _has_only_labels(row)
        if is_marked or is_apart or is_shorter or has_values:
            # Under real headings, rows of data would have come before this one.
            is_near = all(len(each.filled) <= 2 for each in head[index + 1 : later])
            if is_near and (_labels_over_values(head, later) or (is_fuller and is_marked)):
                return is_fuller or is_marked or later <= index + 2
        if is_fuller:
            return False
    return False


def _is_group_row(head: Sequence[Row], index: int, merges: Sequence[Merge], width: int) -> bool:
    """Whether a row with few cells names groups of the columns in the row below it."""
    row, below = head[index : index + 2]
    left = min(each.filled[0] for each in head[index : index + _ROWS_FOR_A_KIND])
    first = row.cells[row.filled[0]]
    is_remark = first.startswith("# ") or (len(row.filled) <= 2 and first.endswith(":"))
    is_set_in = len(row.filled) > 1 and row.filled[0] > left and _has_gaps_or_repeats(below, left)
    if is_remark or len(row.cells) < width or below.number > row.number + 1 + is_set_in:
        return False
    if not _has_only_labels(row) or row.filled == [left]:
        return False
    if _horizontal(merges, row) or _has_gaps_or_repeats(below, left) or _is_data(head, index + 1):
        return True
    if len(row.filled) == 1:
        return len(first.split()) <= _MAX_WORDS_OF_A_GROUP
    return row.filled != [left, left + 1]


def _continues_header(head: Sequence[Row], index: int, merges: Sequence[Merge]) -> bool:
    """Whether the row has more headings, or units, for the row of headings above it."""
    if index + 1 >= len(head):
        return False
    above, row = head[index - 1 : index + 1]
    if row.number > above.number + 1 + (not row.cell(0) and not above.cell(0)):
        return False
    if any(above.number in each.numbers and row.number in each.numbers for each in merges):
        return True
    left = min(above.filled[0], row.filled[0])
    if row.filled == [left] or not _has_only_labels(row) or _is_data(head, index):
        return False
    labels = _labels_over_values(head, index)
    has_gaps = any(not above.cell(position) for position in labels) or not row.cell(left)
    has_years = any(_YEAR.fullmatch(row.cells[position]) for position in labels)
    if has_years:
        return has_gaps and len(labels) > 1
    return len(labels) >= (1 if has_gaps else 2) or (has_gaps and bool(_horizontal(merges, above)))


def _descriptions(head: Sequence[Row], start: int) -> list[Row]:
    """In a time series, they have a word such as `Unit` where the data has its date."""
    rows = list(takewhile(lambda row: kind_of(row.cell(0)) == "text", head[start:]))
    end = start + len(rows)
    if len(rows) not in _DESCRIPTION_ROWS or _kind_below(head, end - 1, 0) != "date":
        return []
    return rows if len(_labels_over_values(head, end - 1)) > 1 else []


def _is_data(head: Sequence[Row], index: int) -> bool:
    """Whether the row has numbers or dates, like the rows below it."""
    row = head[index]
    values = [position for position in row.filled if kind_of(row.cells[position]) in _VALUES]
    if not values or index + 1 == len(head):
        return False
    cells = [row.cells[position] for position in values]
    labels = _labels_over_values(head, index)
    if all(map(_YEAR.fullmatch, cells)) and (len(cells) > 1 or labels):
        return False
    if len(cells) > 2 and all(map(str.isdecimal, cells)):
        steps = {int(later) - int(earlier) for earlier, later in pairwise(cells)}
        if len(steps) == 1 and steps != {0}:  # Months, sizes or ages.
            return False
    like_below = [at for at in values if kind_of(row.cells[at]) == _kind_below(head, index, at)]
    return len(like_below) > len(labels)


def _has_only_labels(row: Row) -> bool:
    return all(kind_of(cell) != "number" or _YEAR.fullmatch(cell) for cell in row.cells)


def _labels_over_values(head: Sequence[Row], index: int) -> list[int]:
    """Where the row has a word or a year, and the rows below have other numbers or dates."""
    positions = []
    for position in head[index].filled:
        cell = head[index].cells[position]
        kind = _kind_below(head, index, position)
        if kind not in _VALUES:
            continue
        if _YEAR.fullmatch(cell):
            below = [row.cell(position) for row in head[index + 1 : index + _ROWS_FOR_A_KIND]]
            if 2 * sum(bool(_YEAR.fullmatch(each)) for each in below) < len(below):
                positions.append(position)
        elif kind_of(cell) not in ("", kind):
            positions.append(position)
    return positions


def _kind_below(head: Sequence[Row], index: int, position: int) -> str:
    below = head[index + 1 : index + _ROWS_FOR_A_KIND]
    kinds = Counter(kind_of(row.cell(position)) for row in below)
    del kinds[""]
    return max(kinds, key=lambda kind: (kinds[kind], kind != "text"), default="")


def _has_gaps_or_repeats(row: Row, left: int) -> bool:
    cells = row.cells[left : row.filled[-1] + 1]
    return "" in cells or len(set(cells)) < len(cells)


def _horizontal(merges: Sequence[Merge], row: Row) -> list[Merge]:
    return [each for each in merges if row.number in each.numbers and len(each.positions) > 1]


def _join(rows: list[Row], merges: Sequence[Merge], width: int) -> list[str]:
    """Each column's words from top to bottom, with a group's name over each of its columns."""
    lines = [[row.cell(position) for position in range(width)] for row in rows]
    for index, row in enumerate(rows[:-1]):
        line = lines[index]
        spans = [each.positions for each in _horizontal(merges, row)]
        for position in range(1, width):
            if spans:
                continues = any(position in span[1:] for span in spans)
            else:
                lower = rows[index + 1 :]
                is_new_group = any(each.cell(position) for each in rows[:index])
                continues = not is_new_group and all(
                    any(each.cell(at) for each in lower) for at in (position - 1, position)
                )
            if continues and not line[position]:
                line[position] = line[position - 1]
    lines[1:] = [["" if cell == "-" else cell for cell in line] for line in lines[1:]]  # No unit.
    columns = [dict.fromkeys(line[position] for line in lines) for position in range(width)]
    return [" ".join(" ".join(words).split()) for words in columns]
