"""The save_table tool, which comes with every SQL source."""

from functools import partial
from pathlib import Path

from agent_cli import ToolError, ToolResult, tool
from agent_cli.sources.databases.database import MAX_CALL_SECONDS, find_database, query_tool_of
from agent_cli.sources.databases.export import MAX_SHEET_ROWS, to_csv, to_workbook
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.tools import SHOWN_AS_SQL
from agent_cli.system.threads import in_thread
from agent_cli.tooling.file_writing import preview_bytes, write_bytes
from agent_cli.util.text import pluralize

_LIMITS = RowLimits(MAX_SHEET_ROWS, 250_000_000)


def _check_name(path: str) -> None:
    if Path(path).suffix.lower() not in (".csv", ".xlsx"):
        raise ToolError(f"The name {path} must end in .csv or .xlsx.")


def _preview(path: str, **_: object) -> str:
    _check_name(path)
    return preview_bytes(path)


def _save(result: Rows, path: str) -> str:
    if Path(path).suffix.lower() == ".xlsx":
        return write_bytes(path, to_workbook(result.columns, result.types, result.rows))
    # Without the byte-order mark, Excel would not read it as UTF-8.
    return write_bytes(path, to_csv(result.columns, result.rows).encode("utf-8-sig", "replace"))


@tool(
    writes="path",
    preview=_preview,
    acts_as=query_tool_of,
    timeout=MAX_CALL_SECONDS,
    display=SHOWN_AS_SQL,
)
async def save_table(source: str, sql: str, path: str) -> ToolResult:
    """Save all rows of a query as a file, without reading them.

    Args:
        source: The database: NAME for the tool NAME_query.
        path: Ends in .csv or .xlsx.
    """
    _check_name(path)
    result = await find_database(source).query(sql, _LIMITS)
    if result.is_cut:
        limit = f"{_LIMITS.rows:,} rows or {_LIMITS.result_bytes // 1_000_000} MB"
        raise ToolError(f"The result has over {limit}, so nothing was written. Save it in parts.")
    written = await in_thread(partial(_save, result, path))
    value = {"path": path, "columns": result.columns, "row_count": len(result.rows)}
    text = f"{written} It has {pluralize(len(result.rows), 'row')}."
    return ToolResult(value, text, notes=result.notes)
