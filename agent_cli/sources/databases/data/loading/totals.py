"""Checks a last row against the sums above it, and finds rows that look like subtotals."""

from decimal import Decimal

import duckdb

from agent_cli.sources.databases.data.loading.columns import kind_of
from agent_cli.sources.databases.data.loading.ending import (
    TOTAL_LABEL,
    is_bare_total,
    label_of_total,
)
from agent_cli.sources.databases.data.loading.grid import Row
from agent_cli.sources.databases.data.loading.numbers import possible_values
from agent_cli.sources.databases.data.loading.reading import Reading, literal, shown
from agent_cli.sources.databases.statements import quote_name

_MAX_LABELS = 8
_MIN_ROWS_FOR_AN_UNLABELLED_TOTAL = 3
_FLOAT_NOISE = Decimal("1e-12")


class Totals:
    """Asks a stored table, whose columns are still named `c0`, `c1` and so on."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, table: str, readings: list[Reading]
    ) -> None:
        self._connection = connection
        self._table = table
        self._numeric = [at for at, reading in enumerate(readings) if _is_numeric(reading.type)]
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
        warnings = []
        for position in self._text:
            labels = self._connection.execute(
                f"SELECT label FROM (SELECT DISTINCT c{position} AS label FROM {self._table}) "
                f"WHERE {_matches_label('label')} ORDER BY 1 LIMIT {_MAX_LABELS + 1}"
            ).fetchall()
            if labels and self._numeric:
                quoted = [shown(label) for (label,) in labels[:_MAX_LABELS]]
                warnings.append(
                    f"Rows whose {quote_name(names[position])} is {', '.join(quoted)}"
                    f"{' and the like' * (len(labels) > _MAX_LABELS)} look like totals or "
                    "subtotals. They are in the table, so leave them out of a sum if they are."
                )
        if last_row and self._is_unlabelled_total(last_row):
            warnings.append(
                f"The last row, {last_row}, equals the sum above it. It is in the table, since "
                "it is not labelled as a total, so leave it out of a sum if it is one."
            )
        return warnings

    def _is_unlabelled_total(self, row: Row) -> bool:
        ((count,),) = self._connection.execute(f"SELECT count(*) FROM {self._table}").fetchall()
        if count <= _MIN_ROWS_FOR_AN_UNLABELLED_TOTAL or label_of_total(row):
            return False
        agree = self._agreement(row, f"rowid < (SELECT max(rowid) FROM {self._table})")
        return bool(agree) and all(agree)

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


def _is_close(written: Decimal, total: Decimal) -> bool:
    """A spreadsheet adds in binary, so its last digits may be off."""
    return abs(written - total) <= abs(total) * _FLOAT_NOISE


def _is_numeric(sql_type: str) -> bool:
    return sql_type.startswith(("BIGINT", "HUGEINT", "DECIMAL", "DOUBLE"))


def _matches_label(column: str) -> str:
    return f"regexp_full_match({column}, {literal(TOTAL_LABEL)})"
