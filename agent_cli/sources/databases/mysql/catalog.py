"""Reads the tables of MySQL's information_schema, which shows only what the account may read."""

import re
from collections import defaultdict
from typing import NamedTuple

from pymysql.cursors import Cursor

from agent_cli.sources.databases.schemas import create_statement
from agent_cli.sources.databases.statements import quote_name

# Without a database in the URL, it lists those of all the user's databases.
_TABLES = """
    SELECT table_schema, table_name, table_type, table_comment, table_schema = database()
    FROM information_schema.tables
    WHERE table_schema = database() OR (database() IS NULL
        AND table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys'))
    ORDER BY 1, 2
"""
_COLUMNS = """
    SELECT column_name, column_type, is_nullable, column_comment FROM information_schema.columns
    WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position
"""
_KEYS = """
    SELECT constraint_name, referenced_table_name, column_name, referenced_column_name
    FROM information_schema.key_column_usage WHERE table_schema = %s AND table_name = %s
    ORDER BY constraint_name <> 'PRIMARY', constraint_name, ordinal_position
"""


class _Table(NamedTuple):
    schema: str
    name: str
    kind: str
    comment: str


def list_tables(cursor: Cursor) -> dict[str, str]:
    return {name: table.comment for name, table in _tables(cursor).items()}


def define_tables(cursor: Cursor, names: list[str]) -> list[str]:
    tables = _tables(cursor)
    return [_define(cursor, name, tables[name]) for name in names if name in tables]


def _tables(cursor: Cursor) -> dict[str, _Table]:
    cursor.execute(_TABLES)
    tables = {}
    for schema, name, kind, comment, is_current in cursor.fetchall():
        written = _written(name) if is_current else f"{_written(schema)}.{_written(name)}"
        is_view = "VIEW" in kind  # Its comment is only that word.
        tables[written] = _Table(schema, name, *(("VIEW", "") if is_view else ("TABLE", comment)))
    return tables


def _define(cursor: Cursor, name: str, table: _Table) -> str:
    cursor.execute(_COLUMNS, (table.schema, table.name))
    items = [
        (f"{_written(column)} {sql_type}{' NOT NULL' if nullable == 'NO' else ''}", comment)
        for column, sql_type, nullable, comment in cursor.fetchall()
    ]
    cursor.execute(_KEYS, (table.schema, table.name))
    keys = defaultdict(list)
    for key, target, column, target_column in cursor.fetchall():
        keys[key, target].append((_written(column), _written(target_column or "")))
    for (key, target), pairs in keys.items():
        own, others = (", ".join(columns) for columns in zip(*pairs, strict=True))
        if target:
            items.append((f"FOREIGN KEY ({own}) REFERENCES {_written(target)}({others})", ""))
        else:
            items.append((f"{'PRIMARY KEY' if key == 'PRIMARY' else 'UNIQUE'} ({own})", ""))
    return create_statement(f"{table.kind} {name}", table.comment, items)


def _written(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else quote_name(name)
