"""The two tools of a database: `NAME_schema` and `NAME_query`."""

import math
from collections.abc import Callable, Iterable
from typing import Protocol

from agent_cli.errors import ToolError, UsageError
from agent_cli.sources.databases.rows import MAX_RESULT_BYTES, RowLimits
from agent_cli.tooling.context import current_call_or_process
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest

_DEFAULT_MAX_ROWS = 200
_MAX_ROWS_FOR_A_SCRIPT = 1_000_000
_MAX_BYTES_FOR_A_SCRIPT = 16_000_000  # Less than is kept of the output of SQLite's process.
_MAX_DEFINITIONS = 100
_MAX_LISTED_NAMES = 500
# A tool's time limit is longer than its query's, whose error says what to try next.
_TIMEOUT_MARGIN_SECONDS = 5

_NAME_PARAMETER = {
    "type": "string",
    "description": "A table's name, or words from names and comments. Leave it out for all tables.",
}


@quick_dataclass(kw_only=True)
class DatabaseOptions:
    """The settings that every kind of database has."""

    description: str = ""
    max_rows: int | None = None
    timeout: float = 30

    def check_limits(self, label: str) -> None:
        has_valid_rows = self.max_rows is None or self.max_rows > 0
        if not (has_valid_rows and 0 < self.timeout < math.inf):
            raise UsageError(f"Set 'max_rows' and 'timeout' in [{label}] to numbers above 0.")


class Database(Protocol):
    """A database that can only be read. Its methods raise ToolError."""

    product: str
    """Such as `SQLite`. It tells the model which dialect of SQL to write."""

    async def tables(self) -> dict[str, str]:
        """The name of each table and view, as a query would write it, with its comment."""

    async def definitions(self, names: list[str]) -> list[str]:
        """The `CREATE` statements of these tables."""

    async def query(self, sql: str, limits: RowLimits) -> Json:
        """The result of one statement, as `QueryResult` gives it."""


def database_source(database: Database, entry: SourceConfig, options: DatabaseOptions) -> Source:
    def define(
        suffix: str, action: str, function: Callable[..., object], parameters: Json
    ) -> AnyTool:
        purpose = f"{action} the {database.product} database '{entry.name}'."
        return Tool(
            name=f"{entry.name}_{suffix}",
            description=f"{purpose} {options.description}".strip(),
            parameters={"type": "object", "additionalProperties": False} | parameters,
            function=function,
            timeout=options.timeout + _TIMEOUT_MARGIN_SECONDS,
            mutates=False,
            source=entry.label,
        )

    async def schema(name: str = "") -> Json:
        return await _describe_schema(database, name.strip())

    async def query(sql: str) -> Json:
        if current_call_or_process().is_nested:
            return await _query_whole(database, sql, options.max_rows)
        return await database.query(sql, RowLimits(options.max_rows or _DEFAULT_MAX_ROWS))

    schema_parameters = {"properties": {"name": _NAME_PARAMETER}}
    query_parameters = {"properties": {"sql": {"type": "string"}}, "required": ["sql"]}
    tools = [
        define("schema", "Show the tables and columns of", schema, schema_parameters),
        define("query", "Run one read-only SQL statement on", query, query_parameters),
    ]
    summary = f"A {database.product} database. {options.description}".strip()
    return Source(tools=tools, summary=summary)


async def _query_whole(database: Database, sql: str, max_rows: int | None) -> Json:
    """All rows or an error, because a script would take a part of them for the whole."""
    limits = RowLimits(
        max_rows or _MAX_ROWS_FOR_A_SCRIPT, _MAX_BYTES_FOR_A_SCRIPT, cuts_cells=False
    )
    result = await database.query(sql, limits)
    if "note" in result:
        raise ToolError(
            f"The result has over {limits.rows:,} rows or {limits.result_bytes // 1_000_000} MB. "
            f"Filter, aggregate, or page with LIMIT {len(result['rows']) or 1} and OFFSET."
        )
    return result


async def _describe_schema(database: Database, search: str) -> Json:
    """The definitions of the matching tables, or only their names if those would be too long."""
    tables = await database.tables()
    matches = _find_tables(tables, search)
    if search and not matches:
        raise ToolError(f"No table matches '{search}'. {suggest(search, tables)}")
    exact = [name for name in matches if _is_named(name, search)]
    wanted = exact or matches
    if len(wanted) > _MAX_DEFINITIONS:
        return _list_names(wanted)
    definitions = await database.definitions(wanted)
    if len(wanted) > 1 and not exact and _size(definitions) > MAX_RESULT_BYTES:
        return _list_names(wanted)
    result: Json = {"schema": definitions}
    others = [name for name in matches if name not in wanted]
    if others:
        result["other_matches"] = _list_names(others)
    return result


def _find_tables(tables: dict[str, str], search: str) -> list[str]:
    """The tables that have every word of the search in their name or their comment."""
    words = _fold(search).replace("*", " ").replace("%", " ").split()
    matches = []
    for name, comment in tables.items():
        text = _fold(f"{name} {comment}")
        if _is_named(name, search) or all(word in text for word in words):
            matches.append(name)
    return matches


def _is_named(table: str, search: str) -> bool:
    """Whether the search is the table's name. Either may have the name of a schema in front."""
    shorter, longer = sorted([_fold(table), _fold(search)], key=len)
    return bool(shorter) and f".{longer}".endswith(f".{shorter}")


def _fold(name: str) -> str:
    return name.replace('"', "").casefold()


def _list_names(names: list[str]) -> Json:
    note = "Give one as `name` to see its columns."
    if len(names) > _MAX_LISTED_NAMES and not current_call_or_process().is_nested:
        note = (
            f"These are the first {_MAX_LISTED_NAMES} of {len(names):,} tables. "
            "Give a part of a name as `name` to find others, or a whole name to see its columns."
        )
        names = names[:_MAX_LISTED_NAMES]
    return {"note": note, "tables": names}


def _size(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) for text in texts)
