"""The rows of an output file, in a temporary database so that memory does not grow with them."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.text import fix_surrogates

Selection = Literal["all", "matched", "unmatched"]

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE rows (
        id INTEGER PRIMARY KEY, position INTEGER UNIQUE, input TEXT, request TEXT,
        done INTEGER, cells TEXT, merged_in INTEGER DEFAULT 0
    );
    CREATE INDEX by_input ON rows (input, position, done DESC);
    CREATE INDEX by_request ON rows (request, position);
"""
_SELECTIONS: dict[Selection, str] = {
    "all": "TRUE ORDER BY id",
    "matched": "position IS NOT NULL ORDER BY position",
    "unmatched": "position IS NULL ORDER BY id",
}


@dataclass(kw_only=True)
class IndexedRow:
    """A row of the output, with what is needed to match it to an input."""

    id: int | None = None
    position: int | None = None
    """The number of its input, or None while no input of this run has matched it."""
    input: str
    request: str
    """The digests of its stamp. That of the request is empty if it is not known."""
    done: bool
    cells: Json
    merged_in: int = 0
    """The number of the last edit of the file in which it was found."""


class RowIndex:
    """Stores rows and finds them. Its methods raise sqlite3.OperationalError on a full disk."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # An empty name makes a temporary file.
        self._database.row_factory = sqlite3.Row
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def put(self, row: IndexedRow) -> None:
        """Add the row, or replace the one with its id."""
        self._database.execute(
            "REPLACE INTO rows "
            "VALUES (:id, :position, :input, :request, :done, :cells, :merged_in)",
            vars(row) | {"cells": fix_surrogates(to_json(row.cells, default=vars))},
        )

    def remove(self, row: IndexedRow) -> None:
        self._database.execute("DELETE FROM rows WHERE id = ?", (row.id,))

    def rows(self, selection: Selection) -> Iterator[IndexedRow]:
        """Matched rows come in input order, and others in the order in which they were added."""
        return self._select(_SELECTIONS[selection])

    def count_done(self) -> int:
        (count,) = self._database.execute("SELECT count(*) FROM rows WHERE done").fetchone()
        return int(count)

    def at(self, position: int) -> IndexedRow | None:
        """The row that the input with this number has matched."""
        return self._first("position = ?", position)

    def unmatched_with_input(self, input_digest: str, request: str) -> IndexedRow | None:
        """A free row for this very input, preferably one that is done."""
        return self._first(
            "input = ? AND position IS NULL AND +request IN (?, '') ORDER BY done DESC, id",
            input_digest,
            request,
        )

    def unmatched_with_request(self, request: str, limit: int) -> list[IndexedRow]:
        """The first free rows for which the same was sent."""
        condition = "request = ? AND position IS NULL ORDER BY id LIMIT ?"
        return list(self._select(condition, request, limit))

    def matched_with_input(self, input_digest: str) -> IndexedRow | None:
        return self._first("input = ? AND position IS NOT NULL", input_digest)

    def not_merged(self, input_digest: str, edit: int) -> IndexedRow | None:
        """The first row for this input that has not been found in this edit of the file."""
        return self._first("input = ? AND merged_in < ? ORDER BY id", input_digest, edit)

    def _first(self, condition: str, *values: object) -> IndexedRow | None:
        found = list(self._select(f"{condition} LIMIT 1", *values))
        return found[0] if found else None

    def _select(self, condition: str, *values: object) -> Iterator[IndexedRow]:
        for stored in self._database.execute(f"SELECT * FROM rows WHERE {condition}", values):
            yield IndexedRow(**dict(stored) | {"cells": parse_json(stored["cells"])})
