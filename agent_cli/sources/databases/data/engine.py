"""Opens DuckDB, in a worker process: to load a file, or locked, to run the model's SQL."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import duckdb

from agent_cli.errors import ToolError
from agent_cli.sources.databases.data.tables import MAX_MEMORY, StaleCacheError
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.statements import READ_ONLY, Statement, literal, quote_name
from agent_cli.util.text import one_line

_MAX_THREADS = 8
_QUERY_MEMORY = MAX_MEMORY // 2
"""The rest of the process's is for the result, and for what DuckDB does not count."""
_MAX_ERROR_CHARACTERS = 600
_OWN_TABLE_SUGGESTED = re.compile(r'\s*Did you mean "(pg_|sqlite_|duckdb_|information_|_file).*')
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "threads": min(os.cpu_count() or 1, _MAX_THREADS),
}
# Turning off external access still lets a statement overwrite the attached files.
_LOCK = """
    SET enable_external_access = false;
    SET disabled_filesystems = 'LocalFileSystem';
    SET lock_configuration = true
"""
# Python's types would change these: a month to 30 days, and infinity to the year 9999.
_AS_TEXT = ("date", "time", "interval")


def connect_for_loading(database: Path) -> duckdb.DuckDBPyConnection:
    """What does not fit in memory goes to files beside the database."""
    return _connect(str(database), {"memory_limit": f"{MAX_MEMORY // 4}B"})


def query(views: Mapping[str, tuple[Path, str]], statement: Statement, limits: RowLimits) -> Rows:
    """`views` gives each table's cache file, and its name in there."""
    settings = {"memory_limit": f"{_QUERY_MEMORY}B", "temp_directory": ""}
    with _connect(":memory:", settings) as connection:
        _attach(connection, views)
        connection.execute(_LOCK)
        try:
            return _read_rows(connection, statement, limits)
        except duckdb.OutOfMemoryException:
            message = f"The query needs over {_QUERY_MEMORY // 1_000_000:,} MB of memory."
            raise ToolError(f"{message} Ask for less at once.") from None
        except duckdb.Error as error:
            raise ToolError(_explain(error)) from None


def _connect(database: str, settings: Mapping[str, str]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(database, config={**_SETTINGS, **settings})
    connection.execute("SET enable_progress_bar_print = false")
    return connection


def _attach(connection: duckdb.DuckDBPyConnection, views: Mapping[str, tuple[Path, str]]) -> None:
    aliases: dict[Path, str] = {}
    for name, (file, stored) in views.items():
        try:
            if file not in aliases:
                aliases[file] = f"_file{len(aliases)}"
                connection.execute(f"ATTACH {literal(str(file))} AS {aliases[file]} (READ_ONLY)")
            connection.execute(f"CREATE VIEW {quote_name(name)} AS FROM {aliases[file]}.{stored}")
        except duckdb.Error:
            raise StaleCacheError(file) from None


def _read_rows(
    connection: duckdb.DuckDBPyConnection, statement: Statement, limits: RowLimits
) -> Rows:
    relation = connection.sql(statement.sql, params=list(statement.values) or None)
    if relation is None:
        raise ToolError(READ_ONLY)
    result = Rows(relation.columns, [str(each) for each in relation.types], limits)
    as_text = [each.id.startswith(_AS_TEXT) for each in relation.types]
    if any(as_text):
        columns = [f"#{n}::VARCHAR" if is_text else f"#{n}" for n, is_text in enumerate(as_text, 1)]
        relation = relation.project(", ".join(columns))
    result.add_all(relation.limit(limits.rows + 1).fetchall())
    return result


def _explain(error: duckdb.Error) -> str:
    cause = _OWN_TABLE_SUGGESTED.sub("", str(error).partition("\n\nLINE ")[0])
    message = one_line(cause, _MAX_ERROR_CHARACTERS).rstrip(".!")
    if isinstance(error, duckdb.PermissionException):
        return "A statement can read only the tables of the schema, and can write nothing."
    return f"DuckDB: {message}{'.' * (message[-1:] != '?')} Check the statement against the schema."
