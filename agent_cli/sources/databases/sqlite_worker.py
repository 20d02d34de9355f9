"""Reads a SQLite database, in a worker process."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.statements import READ_ONLY, SQLITE, Statement, code_tokens

_MAX_HEAP_BYTES = 256_000_000
_LOCK_SECONDS = 2
# With any other pragma, an argument sets something.
_DESCRIBING_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "foreign_key_list"),
    *("index_info", "index_xinfo", "index_list"),
}
_TABLES = """
    SELECT name, sql FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name
"""
_ADVICE = {
    sqlite3.SQLITE_AUTH: READ_ONLY,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_BUSY: "Another program is writing to it. Try again shortly.",
    sqlite3.SQLITE_CANTOPEN: "Ask the user whether the file still exists and can be read.",
    sqlite3.SQLITE_CORRUPT: "Tell the user that the file is damaged.",
    sqlite3.SQLITE_NOTADB: "Tell the user that the file is damaged.",
}
_TYPES = {int: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB"}


def definitions(path: Path) -> dict[str, str]:
    with _connected(path) as connection:
        return dict(connection.execute(_TABLES))


def query(path: Path, statement: Statement, limits: RowLimits) -> Rows:
    sqlite3.register_adapter(Decimal, float)  # SQLite has no decimals.
    with _connected(path) as connection:
        _require_known_names(connection, statement)
        cursor = connection.execute(*statement)
        result = Rows([column[0] for column in cursor.description or ()], [], limits)
        shapes = set()
        for row in cursor:
            if not result.add(row):
                break
            shapes.add(tuple(map(type, row)))
    # In SQLite a value has a type, and a column may hold several.
    for position in range(len(result.columns)):
        found = {shape[position] for shape in shapes}
        names = [name for kind, name in _TYPES.items() if kind in found]
        result.types.append(" or ".join(names) or "NULL")
    return result


def _require_known_names(connection: sqlite3.Connection, statement: Statement) -> None:
    """SQLite takes a "name" that is no column for a string, but never a `name`."""
    sql = statement.sql
    tokens = code_tokens(sql, SQLITE)
    for token in reversed(tokens):
        if token.kind == "quoted" and token.text.startswith('"'):
            name = token.text[1:-1].replace('""', '"').replace("`", "``")
            sql = f"{sql[: token.start]}`{name}`{sql[token.start + len(token.text) :]}"
    # It is only compiled, because the other quotes would show in the names of the columns.
    if sql != statement.sql and tokens[0].name not in ("explain", "pragma"):
        connection.execute(f"EXPLAIN {sql}", statement.values).close()


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    uri = f"{path.as_uri()}?mode=ro"
    try:
        opened = sqlite3.connect(uri, uri=True, timeout=_LOCK_SECONDS, isolation_level=None)
        with closing(opened) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.execute(f"PRAGMA hard_heap_limit = {_MAX_HEAP_BYTES}")
            connection.execute("PRAGMA query_only = ON")
            connection.set_authorizer(_authorize)
            yield connection
    except MemoryError:
        megabytes = _MAX_HEAP_BYTES // 1_000_000
        message = f"The query needs over {megabytes} MB of memory. Ask for less at once."
        raise ToolError(message) from None
    except (sqlite3.Error, OverflowError) as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        advice = _ADVICE.get(primary_code, "Check the statement against the schema.")
        if "no such column" in str(error):
            advice += " Text goes in single quotes."
        raise ToolError(f"SQLite: {str(error).rstrip('.')}. {advice}") from None


def _authorize(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    """Refuses what `mode=ro` allows: other files (VACUUM INTO attaches one too) and settings."""
    if action == sqlite3.SQLITE_ATTACH:
        return sqlite3.SQLITE_DENY
    has_argument = action == sqlite3.SQLITE_PRAGMA and argument is not None
    if has_argument and str(name).lower() not in _DESCRIBING_PRAGMAS:
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK
