"""The two tools of a database: `NAME_schema` and `NAME_query`."""

from collections.abc import Callable, Mapping

from agent_cli.errors import AgentError, ToolError
from agent_cli.events import Display
from agent_cli.sources.databases.database import (
    MAX_CALL_SECONDS,
    Database,
    DatabaseOptions,
    DatabaseSource,
)
from agent_cli.sources.databases.rows import RowLimits
from agent_cli.tooling.context import current_call
from agent_cli.tooling.results import ToolResult
from agent_cli.tooling.source import SourceConfig
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.tooling.toolbox import is_installed
from agent_cli.util.json_values import Json
from agent_cli.util.text import pluralize, suggest

SHOWN_AS_SQL = Display(code="sql", language="sql")

_DEFAULT_MAX_ROWS = 200
_MAX_BYTES_FOR_A_MODEL = 80_000
_MAX_ROWS_FOR_A_PROGRAM = 1_000_000
_MAX_BYTES_FOR_A_PROGRAM = 16_000_000
_MAX_DEFINITIONS = 100
_MAX_LISTED_NAMES = 500

_NAME_PARAMETER = {
    "type": "string",
    "description": "A table's name, or words from names and comments. Leave it out for all tables.",
}


async def database_source(
    database: Database, entry: SourceConfig, options: DatabaseOptions
) -> DatabaseSource:
    """Raises AgentError if a required database is down. Any other keeps its tools for later."""
    source = DatabaseSource(tools=[], name=entry.name, database=database, options=options)
    try:
        await database.check()
    except ToolError as error:
        if entry.required:
            raise AgentError(f"{entry.label}: {error}") from None
        source.warnings.append(f"{entry.label}: {error} Each call will try again.")
        source.instructions = (
            f"The database '{entry.name}' was unavailable at the start. If its tools still fail, "
            "say so, and do not guess what it holds."
        )
    source.summary = f"A {database.product} database. {options.description}".strip()
    source.tools = _tools(source, entry)
    source.toolbox = tuple(filter(is_installed, ["save_table", "draw_chart"]))
    return source


def _tools(source: DatabaseSource, entry: SourceConfig) -> list[AnyTool]:
    def define(
        suffix: str, action: str, function: Callable[..., object], parameters: Json, shown: Display
    ) -> AnyTool:
        purpose = f"{action} the {source.database.product} database '{entry.name}'."
        return Tool(
            name=f"{entry.name}_{suffix}",
            description=f"{purpose} {source.options.description}".strip(),
            parameters={"type": "object", "additionalProperties": False} | parameters,
            function=function,
            timeout=MAX_CALL_SECONDS,
            mutates=False,
            display=shown,
            source=entry.label,
        )

    async def schema(name: str = "") -> ToolResult:
        return await _describe_schema(source.database, name.strip())

    async def query(sql: str) -> ToolResult:
        return await query_result(source, sql)

    of_schema = {"properties": {"name": _NAME_PARAMETER}}
    of_query = {"properties": {"sql": {"type": "string"}}, "required": ["sql"]}
    return [
        define("schema", "Show the tables and columns of", schema, of_schema, Display(brief=True)),
        define("query", "Run one read-only SQL statement on", query, of_query, SHOWN_AS_SQL),
    ]


async def query_result(
    source: DatabaseSource, sql: str, values: Mapping[str, object] = {}
) -> ToolResult:
    """The rows of a statement, as many as the result's reader can take."""
    max_rows = source.options.max_rows
    if _has_room_for_all():
        limits = RowLimits(max_rows or _MAX_ROWS_FOR_A_PROGRAM, _MAX_BYTES_FOR_A_PROGRAM)
    else:
        limits = RowLimits(max_rows or _DEFAULT_MAX_ROWS, _page_bytes(), cuts_cells=True)
    result = await source.query(sql, limits, values)
    result.drop_cut_keys()
    count = pluralize(len(result.rows), "row")
    cut = f"Cut after {count}. Filter, aggregate, select fewer columns, or use LIMIT and OFFSET."
    return ToolResult(
        # Rows are lists and not objects, because two columns can have the same name.
        {"columns": result.columns, "types": result.types, "rows": result.rows},
        notes=result.notes,
        partial=cut if result.is_cut else "",
        summary=f"the first {count}" if result.is_cut else count,
        screen={"shows": "rows", "decimals": result.decimals()},
    )


def _has_room_for_all() -> bool:
    return current_call().result_bytes >= _MAX_BYTES_FOR_A_PROGRAM


def _page_bytes() -> int:
    """It leaves room for the columns' names and the notes."""
    return min(_MAX_BYTES_FOR_A_MODEL, current_call().result_bytes * 4 // 5)


async def _describe_schema(database: Database, search: str) -> ToolResult:
    """The definitions of the matching tables, or only their names if those would be too long."""
    catalog = await database.catalog()
    matches = _find_tables(catalog.tables, search)
    if search and not matches:
        hint = suggest(search, catalog.tables)
        raise ToolError(" ".join([f"No table matches '{search}'.", hint, *catalog.notes]))
    exact = [name for name in matches if _is_named(name, search)]
    wanted = exact or matches
    summary = pluralize(len(wanted), "table")
    if len(wanted) <= _MAX_DEFINITIONS:
        definitions = await database.definitions(wanted)
        if exact or len(wanted) <= 1 or len("".join(definitions).encode()) <= _page_bytes():
            value: Json = {"schema": definitions}
            if others := [name for name in matches if name not in wanted]:
                value["other_matches"] = _list_names(others)
            return ToolResult(value, notes=catalog.notes, summary=summary)
    return ToolResult(_list_names(wanted), notes=catalog.notes, summary=summary)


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
    return name.replace('"', "").replace("`", "").casefold()


def _list_names(names: list[str]) -> Json:
    hint = "Give one as `name` to see its columns."
    if len(names) > _MAX_LISTED_NAMES and not _has_room_for_all():
        hint = (
            f"These are the first {_MAX_LISTED_NAMES} of {len(names):,} tables. "
            "Give a part of a name as `name` to find others, or a whole name to see its columns."
        )
        names = names[:_MAX_LISTED_NAMES]
    return {"hint": hint, "tables": names}
