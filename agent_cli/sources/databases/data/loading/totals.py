"""Checks a last row against the sums above it, and finds rows that look like subtotals."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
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
from agent_cli.sources.databases.data.loading.subtotals import (
    Amounts,
    find_subtotals,
    find_sums_of_long_runs,
)
from agent_cli.sources.databases.data.tables import name_some
from agent_cli.sources.databases.statements import literal, quote_name

_MAX_LABELS = 100
_MIN_ROWS_OF_A_SUM = 3
_TOP_ROWS = 1_000
_MAX_STRIKING_ROWS = 200
_TIMES_THE_MEAN = 50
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
        ((count,),) = self._connection.execute(f"SELECT count(*) FROM {self._table}").fetchall()
        named = set()
        if self._sums_what_follows(top):
            named.add(0)
            first = _as_row(top[0])
            warnings.append(f"The first row, {first}, looks like the total of others. {_ADVICE}")
        if last_row and not label_of_total(last_row):
            agree = self._agreement(last_row, f"rowid < (SELECT max(rowid) FROM {self._table})")
            if _is_enough(agree):
                named.add(count - 1)
                warnings.append(f"The last row, {last_row}, looks like a total. {_ADVICE}")
        found = self._subtotals_among(top)
        if count > len(top):
            found |= self._sums_of_long_runs(count)
        others = [
            shown(name) if (name := self._name(values)) else str(row)
            for index, values in sorted(found.items())
            if index not in named and not label_of_total(row := _as_row(values))
        ]
        if others:
            rows = name_some(others)
            warnings.append(f"Rows such as {rows} equal the sum of their neighbours. {_ADVICE}")
        return warnings

    def _subtotals_among(self, rows: list[tuple[Any, ...]]) -> dict[int, Sequence[Any]]:
        nameless = {index for index, row in enumerate(rows) if not self._name(row)}
        if 2 * len(nameless) > len(rows):
            nameless.clear()
        found = find_subtotals([self._amounts(row) for row in rows], nameless)
        return {index: rows[index] for index in found}

    def _sums_of_long_runs(self, count: int) -> dict[int, Sequence[Any]]:
        """The sums of groups too long to show in the top rows, by their position in the table."""
        striking = self._striking_rows(count) if self._scales else {}
        if not striking:
            return {}
        rows = list(striking.values())
        between = [self._run_between(*ends) for ends in pairwise([-1, *striking, count])]
        nameless = {index for index, row in enumerate(rows) if self._text and not self._name(row)}
        found = find_sums_of_long_runs([self._amounts(row) for row in rows], between, nameless)
        return dict(list(striking.items())[index] for index in found)

    def _striking_rows(self, count: int) -> dict[int, Sequence[Any]]:
        """The first rows that are far above the mean, or lack the text that nearly all have."""
        measures = [f"avg(abs(nullif(c{at}, 0)::DOUBLE))" for at in self._scales]
        measures += [f"count(c{at})" for at in self._text]
        query = f"SELECT {', '.join(measures)} FROM {self._table}"
        (found,) = self._connection.execute(query).fetchall()
        tests = [
            f"abs(c{at}::DOUBLE) > {mean * _TIMES_THE_MEAN}"
            for at, mean in zip(self._scales, found, strict=False)
            if mean
        ]
        tests += [
            f"c{at} IS NULL"
            for at, filled in zip(self._text, found[len(self._scales) :], strict=True)
            if 0 < count - filled <= count / _TIMES_THE_MEAN / 2
        ]
        rows = self._connection.execute(
            f"SELECT rowid, * FROM {self._table} WHERE {' OR '.join(tests) or 'false'} "
            f"ORDER BY rowid LIMIT {_MAX_STRIKING_ROWS}"
        )
        return {position: values for position, *values in rows.fetchall()}

    def _run_between(self, above: int, below: int) -> tuple[int, Amounts]:
        """How many of its rows have an amount, and their sums."""
        has_amount = " OR ".join(f"c{at} != 0" for at in self._scales)
        sums = ", ".join(f"sum(c{at})" for at in self._scales)
        query = (
            f"SELECT count(*), {sums} FROM {self._table} "
            f"WHERE rowid > {above} AND rowid < {below} AND ({has_amount})"
        )
        ((count, *totals),) = self._connection.execute(query).fetchall()
        return count, self._amounts(dict(zip(self._scales, totals, strict=True)))

    def _amounts(self, row: Sequence[Any] | dict[int, Any]) -> Amounts:
        return [int((row[at] or 0) * 10**scale) for at, scale in self._scales.items()]

    def _name(self, row: Sequence[Any]) -> str:
        return " | ".join(row[at] for at in self._text if row[at])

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


def _as_row(values: Sequence[Any]) -> Row:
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
