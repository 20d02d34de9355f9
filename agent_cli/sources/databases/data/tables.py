"""What the worker processes tell of a file and its tables. This needs no DuckDB."""

from collections.abc import Sequence
from dataclasses import dataclass, field

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "delimited"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
    **dict.fromkeys([".jsonl", ".ndjson"], "json lines"),
    ".json": "json",
    ".parquet": "parquet",
}
"""By a file's suffix."""
MAX_MEMORY = 4_000_000_000
"""Of the process that loads a file, and of each that runs a query."""
_MAX_NAMED = 10


@dataclass
class Column:
    name: str
    type: str
    values: str = ""
    """A few of its values or their range, so that a model writes the right filter."""
    note: str = ""
    """How it was read."""
    warning: str = ""
    """What could make an answer wrong. Each result that uses the column repeats it."""


@dataclass
class Table:
    part: str
    """The sheet or the key that it comes from. Empty if its file has only one table."""
    rows: int
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class LoadedFile:
    tables: list[Table] = field(default_factory=list)
    """In the cache, the rows of the Nth are in the table `stored_name(N)`."""
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    """Why it could not be read."""


class UnreadableError(Exception):
    """A file holds no table. The message says why, and what to do."""


class StaleCacheError(Exception):
    """A cache file, which is the argument, is gone or damaged."""


def name_some(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def stored_name(position: int) -> str:
    return f"t{position}"
