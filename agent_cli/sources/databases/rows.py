"""Collects the rows of a query, up to a limit, as values that JSON can hold."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from agent_cli.util.json_values import to_json
from agent_cli.util.secrets import split_off_key_start

MAX_CELL_CHARACTERS = 2_000
_MAX_SHOWN_BLOB_BYTES = 64  # Enough for a hash.
_CUT = "[cut from "
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})


class RowLimits(NamedTuple):
    """How much one result may hold."""

    rows: int
    result_bytes: int
    cuts_cells: bool = False


@dataclass
class Rows:
    """A cell is None, a boolean, a number, a Decimal or text, or a list or dict of those."""

    columns: list[str]
    types: list[str]
    """In the database's own words."""
    limits: RowLimits
    rows: list[list[object]] = field(default_factory=list)
    is_cut: bool = False
    notes: list[str] = field(default_factory=list)
    _size: int = 0

    def add(self, values: Iterable[object]) -> bool:
        """Keep the row, and say whether there was room for it."""
        most = _MAX_SHOWN_BLOB_BYTES if self.limits.cuts_cells else math.inf
        row = [value if type(value) in _AS_THEY_ARE else _plain(value, most) for value in values]
        if self.limits.cuts_cells:
            row = [_cut(value) for value in row]
        self._size += len(repr(row).encode(errors="replace")) + len(", ")
        if len(self.rows) == self.limits.rows or self._size > self.limits.result_bytes:
            self.is_cut = True
            return False
        self.rows.append(row)
        return True

    def drop_cut_keys(self) -> None:
        """Remove what the cut of a cell has left of a key. A worker that cuts knows no keys."""
        for row in self.rows if self.limits.cuts_cells else ():
            for position, cell in enumerate(row):
                if isinstance(cell, str) and cell.startswith(_CUT, MAX_CELL_CHARACTERS):
                    kept, _ = split_off_key_start(cell[:MAX_CELL_CHARACTERS])
                    row[position] = kept + cell[MAX_CELL_CHARACTERS:]

    def decimals(self) -> list[int]:
        """How many decimals each column's exact numbers have. As JSON, 4.50 loses its zero."""
        return [
            max((_decimals(row[position]) for row in self.rows), default=0)
            for position in range(len(self.columns))
        ]

    def add_all(self, rows: Iterable[Iterable[object]]) -> None:
        for row in rows:
            if not self.add(row):
                return


def is_time_type(sql_type: str) -> bool:
    """Whether a column of this type has dates or timestamps, which come as ISO text."""
    return bool(re.fullmatch(r"date(time)?|timestamp[\w ]*", sql_type.lower()))


def with_all_decimals(rows: list[list[object]], screen: object) -> list[list[object]]:
    """The rows of a tool's result, with their exact numbers written as the database has them."""
    decimals = dict(enumerate(screen.get("decimals", []) if isinstance(screen, dict) else []))
    return [[_padded(value, decimals.get(at, 0)) for at, value in enumerate(row)] for row in rows]


def _padded(value: object, decimals: int) -> object:
    if not decimals or not isinstance(value, int | float):
        return value
    number = Decimal(str(value))
    return Decimal(f"{number:.{max(decimals, _decimals(number))}f}")


def _decimals(value: object) -> int:
    return max(0, -int(value.as_tuple().exponent)) if isinstance(value, Decimal) else 0


def _plain(value: object, max_blob_bytes: float) -> object:
    match value:
        case Decimal():
            return value if value.is_finite() and math.isfinite(value) else str(value)
        case float():
            return value if math.isfinite(value) else str(value)
        case None | str() | int():
            return value
        case bytes() if len(value) <= max_blob_bytes:
            return rf"\x{value.hex()}"
        case bytes():
            return f"[blob of {len(value):,} bytes]"
        case list() | tuple():
            return [_plain(item, max_blob_bytes) for item in value]
        case dict():
            return {str(key): _plain(item, max_blob_bytes) for key, item in value.items()}
    return str(value)


def _cut(value: object) -> object:
    """The value, or the start of its text if that is too long for one cell."""
    if not isinstance(value, str | list | dict):
        return value
    text = value if isinstance(value, str) else to_json(value)
    if len(text) <= MAX_CELL_CHARACTERS:
        return value
    advice = "use substr() for more" if isinstance(value, str) else "select a part of it"
    return f"{text[:MAX_CELL_CHARACTERS]}{_CUT}{len(text):,} characters; {advice}]"
