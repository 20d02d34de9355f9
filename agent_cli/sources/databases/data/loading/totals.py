"""Checks a last row against the sums above it, and finds rows that look like subtotals."""

import re
from decimal import Decimal
from typing import Any

import duckdb

from agent_cli.sources.databases.data.loading.columns import kind_of
from agent_cli.sources.databases.data.loading.ending import (
    TOTAL_LABEL,
    is_bare_total,
    label_of_total,
)
from agent_cli.sources.databases.data.loading.grid import Row
from agent_cli.sources.databases.data.loading.numbers import possible_values
from agent_cli.sources.databases.data.loading.reading import Reading, shown
from agent_cli.sources.databases.data.loading.subtotals import find_subtotals
from agent_cli.sources.databases.data.tables import name_some
from agent_cli.sources.databases.statements import literal, quote_name

_MAX_LABELS = 100
_MIN_ROWS_OF_A_SUM = 3
_TOP_ROWS = 1_000
_FEW_VALUES = 1_000
_MAX_SUMMED_COLUMNS = 20
_MEAN_LABEL = re.compile(
    r"(average|avg|mean|median|durchschnitt|mittelwert|moyenne|promedio|média|ortalama)\W*", re.I
)
_ADVICE = "Nothing was removed, so mind this in a sum."
_FLOAT_NOISE = Decimal("1e-12")


class Totals:
    """Asks a stored table, whose columns are still named `c0`, `c1` and so on."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, table: str, readings: list[Reading]
    ) -> None:
        self._connection = connection
        self._table = table
        self._numeric = [at for at, reading in enumerate(readings) if _is_numeric(reading.type)]
        self._scales = {
            at: _scale(readings[at].type)
            for at in self._numeric[:_MAX_SUMMED_COLUMNS]
            if readings[at].type != "DOUBLE"
        }
        self._text = [at for at, reading in enumerate(readings) if reading.type == "VARCHAR"]

    def is_total(self, row: Row) -> bool:
        """Whether a labelled row, which is not in the table, equals the sums of those that are."""
        is_bare = is_bare_total(label_of_total(row))
        for condition in ("true", f"NOT ({self._is_labelled()})"):
            agree = self._agreement(row, condition)
            # A total may hold a mean or a share beside its sums. A supplier's row must fit in all.
            if any(agree) and (is_bare or all(agree)):
                return True
        return False

    def warnings(self, names: list[str], last_row: Row | None) -> list[str]:
        """What a result must say of the rows that stay, and look like sums."""
        if not self._numeric:
            return []
        top = self._connection.execute(f"FROM {self._table} LIMIT {_TOP_ROWS}").fetchall()
        warnings = [
            f"Rows whose {quote_name(names[position])} is {name_some(labels)} look like totals or "
            f"subtotals. {_ADVICE}"
            for position in self._text
            if (labels := self._labels(position))
        ]
        if last_row and any(map(_MEAN_LABEL.fullmatch, last_row.cells[: self._numeric[0]])):
            warnings.append(f"The last row, {last_row}, looks like an average. {_ADVICE}")
        if len(top) <= _MIN_ROWS_OF_A_SUM:
            return warnings
        named = set()
        if self._sums_what_follows(top):
            named.add(0)
            first = _as_row(top[0])
            warnings.append(f"The first row, {first}, looks like the total of others. {_ADVICE}")
        if last_row and not label_of_total(last_row):
            agree = self._agreement(last_row, f"rowid < (SELECT max(rowid) FROM {self._table})")
            if _is_enough(agree):
                named.add(len(top) - 1)
                warnings.append(f"The last row, {last_row}, looks like a total. {_ADVICE}")
        if others := self._unlabelled_subtotals(top, named):
            rows = name_some(others)
            warnings.append(f"Rows such as {rows} equal the sum of their neighbours. {_ADVICE}")
        return warnings

    def _unlabelled_subtotals(self, rows: list[tuple[Any, ...]], named: set[int]) -> list[str]:
        amounts = [
            [int((row[at] or 0) * 10**scale) for at, scale in self._scales.items()] for row in rows
        ]
        names = [" | ".join(row[at] for at in self._text if row[at]) for row in rows]
        nameless = {index for index, name in enumerate(names) if not name}
        if 2 * len(nameless) > len(rows):
            nameless.clear()
        return [
            shown(names[index]) if names[index] else str(row)
            for index in find_subtotals(amounts, nameless)
            if index not in named and not label_of_total(row := _as_row(rows[index]))
        ]

    def _labels(self, position: int) -> list[str]:
        """The values of a column of text that name a total."""
        values = f"SELECT DISTINCT c{position} AS label FROM {self._table}"
        # The pattern is slow, so a column with few values has each tested only once.
        few = f"{values} LIMIT {_FEW_VALUES}"
        ((count,),) = self._connection.execute(f"SELECT count(*) FROM ({few})").fetchall()
        found = self._connection.execute(
            f"FROM ({few if count < _FEW_VALUES else values}) WHERE {_matches_label('label')} "
            f"ORDER BY 1 LIMIT {_MAX_LABELS}"
        )
        return [shown(label) for (label,) in found.fetchall()]

    def _sums_what_follows(self, rows: list[tuple[Any, ...]]) -> bool:
        """Whether the first row equals the sum of a run of rows below it, as a country's may."""
        positions = [position for position in self._numeric if rows[0][position]]
        sums = dict.fromkeys(positions, Decimal())
        for count, row in enumerate(rows[1:], 1):
            for position in positions:
                sums[position] += Decimal(row[position] or 0)
            agree = [_is_close(Decimal(rows[0][at]), sums[at]) for at in positions]
            # One column alone may reach the first row's value by chance.
            is_telling = len(positions) > 1 or count == len(rows) - 1
            if count >= _MIN_ROWS_OF_A_SUM and is_telling and _is_enough(agree):
                return True
        return False

    def _is_labelled(self) -> str:
        tests = [f"coalesce({_matches_label(f'c{at}')}, false)" for at in self._text]
        return " OR ".join(tests) or "false"

    def _agreement(self, row: Row, condition: str) -> list[bool]:
        """For each of the row's numbers but zeros, whether it is its column's sum."""
        positions = [
            position
            for position in self._numeric
            if kind_of(row.cell(position)) == "number" and any(possible_values(row.cell(position)))
        ]
        if not positions:
            return []
        sums = ", ".join(f"coalesce(sum(c{position}), 0)" for position in positions)
        query = f"SELECT {sums} FROM {self._table} WHERE {condition}"
        (found,) = self._connection.execute(query).fetchall()
        return [
            any(_is_close(value, Decimal(total)) for value in possible_values(row.cell(position)))
            for position, total in zip(positions, found, strict=True)
        ]


def _as_row(values: tuple[Any, ...]) -> Row:
    return Row(0, ["" if value is None else str(value) for value in values])


def _is_enough(agree: list[bool]) -> bool:
    """For a row with no label. Shares and means stand beside its sums."""
    return agree == [True] or (sum(agree) > 1 and 3 * sum(agree) >= len(agree))


def _is_close(written: Decimal, total: Decimal) -> bool:
    """A spreadsheet adds in binary, so its last digits may be off."""
    return abs(written - total) <= abs(total) * _FLOAT_NOISE


def _scale(sql_type: str) -> int:
    return int(sql_type.partition(",")[2].rstrip(")") or 0)


def _is_numeric(sql_type: str) -> bool:
    return sql_type.startswith(("BIGINT", "HUGEINT", "DECIMAL", "DOUBLE"))


def _matches_label(column: str) -> str:
    return f"regexp_full_match({column}, {literal(TOTAL_LABEL)})"
