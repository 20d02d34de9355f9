"""Describes the values of a stored table's columns, for its schema."""

import re

import duckdb

from agent_cli.sources.databases.data.loading.reading import shown
from agent_cli.sources.databases.data.tables import Column
from agent_cli.sources.databases.statements import quote_name

_MAX_LISTED_VALUES = 12
_EXAMPLES = 3
_ROWS_FOR_EXAMPLES = 1_000
_ORDERED = re.compile(r"\w*INT(EGER)?|DECIMAL\([\d,]+\)|DOUBLE|FLOAT|DATE|TIME[\w ]*")


def profile(connection: duckdb.DuckDBPyConnection, table: str) -> tuple[int, list[Column]]:
    """The number of rows, and each column with its type and a few of its values."""
    relation = connection.table(table)
    ((rows,),) = connection.execute(f"SELECT count(*) FROM {table}").fetchall()
    columns = [
        Column(
            name, str(sql_type), _values(connection, table, quote_name(name), str(sql_type), rows)
        )
        for name, sql_type in zip(relation.columns, relation.types, strict=True)
    ]
    return rows, columns


def _values(
    connection: duckdb.DuckDBPyConnection, table: str, column: str, sql_type: str, rows: int
) -> str:
    is_ordered = bool(_ORDERED.fullmatch(sql_type))
    ends = f"min({column})::VARCHAR, max({column})::VARCHAR" if is_ordered else "NULL, NULL"
    query = f"SELECT count({column}), {ends} FROM {table}"
    ((filled, lowest, highest),) = connection.execute(query).fetchall()
    if not filled:
        return "Empty."
    empty = f", and {rows - filled:,} NULL" if filled < rows else ""
    if is_ordered:
        return f"{lowest}{empty}." if lowest == highest else f"{lowest} to {highest}{empty}."
    values = _commonest(connection, f"(FROM {table} LIMIT {_ROWS_FOR_EXAMPLES})", column)
    if len(values) <= _MAX_LISTED_VALUES and rows > _ROWS_FOR_EXAMPLES:
        values = _commonest(connection, table, column)
    if len(values) <= _MAX_LISTED_VALUES and len(values) < filled:
        return f"One of {', '.join(map(shown, values))}{empty}."
    return f"Such as {', '.join(map(shown, values[:_EXAMPLES]))}{empty}."


def _commonest(connection: duckdb.DuckDBPyConnection, source: str, column: str) -> list[str]:
    found = connection.execute(
        f"SELECT {column}::VARCHAR FROM {source} WHERE {column} IS NOT NULL "
        f"GROUP BY {column} ORDER BY count(*) DESC, 1 LIMIT {_MAX_LISTED_VALUES + 1}"
    )
    return [value for (value,) in found.fetchall()]
