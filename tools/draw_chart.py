"""The draw_chart tool, which comes with every SQL source."""

from pathlib import Path

from agent_cli import ToolError, ToolResult, tool
from agent_cli.process.worker import Worker, WorkerError
from agent_cli.sources.databases.charts import MAX_POINTS, Chart, Kind, make_chart
from agent_cli.sources.databases.database import MAX_CALL_SECONDS, find_database, query_tool_of
from agent_cli.sources.databases.rows import RowLimits
from agent_cli.sources.databases.tools import SHOWN_AS_SQL
from agent_cli.tooling.context import current_call
from agent_cli.tooling.file_writing import preview_bytes, write_bytes
from agent_cli.util.text import pluralize

_LIMITS = RowLimits(MAX_POINTS, 16_000_000)
_DRAW = "agent_cli.sources.databases.pictures:draw"
_MAX_MEMORY = 4_000_000_000
_SECONDS_TO_DRAW = 120


def _suffix(path: str) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".svg"):
        raise ToolError(f"The name {path} must end in .png or .svg.")
    return suffix


def _has_path(path: str | None = None, **_: object) -> bool:
    return bool(path)


def _preview(path: str | None = None, **_: object) -> str:
    return preview_bytes(path) if path and _suffix(path) else ""


async def _picture(chart: Chart, suffix: str) -> bytes:
    for_fonts = {"HOME": str(current_call().environment.home)}
    try:
        with Worker(max_memory=_MAX_MEMORY, variables=for_fonts) as worker:
            return bytes(await worker.call(_DRAW, chart, suffix, timeout=_SECONDS_TO_DRAW))
    except WorkerError as error:
        raise ToolError(f"The picture could not be drawn. {error}") from None


@tool(
    writes="path",
    confirm=_has_path,
    preview=_preview,
    acts_as=query_tool_of,
    timeout=MAX_CALL_SECONDS,
    display=SHOWN_AS_SQL,
)
async def draw_chart(
    source: str,
    sql: str,
    kind: Kind,
    x: str,
    y: str,
    title: str = "",
    series: str | None = None,
    path: str | None = None,
) -> ToolResult:
    """Show the user a chart of a query's rows, without reading them.

    Args:
        source: The database: NAME for the tool NAME_query.
        x: A column of the result. Its name labels the axis.
        y: A column of numbers.
        series: A column with one line or colour for each of its values.
        path: To save it too, as .png or .svg.
    """
    suffix = _suffix(path) if path else ""
    result = await find_database(source).query(sql, _LIMITS)
    chart = make_chart(result, kind, title, x, y, series or "")
    written = write_bytes(path, await _picture(chart, suffix)) if path else ""
    return ToolResult(
        {"chart": chart.title, "points": len(chart.points), **({"path": path} if path else {})},
        notes=result.notes,
        summary=written or pluralize(len(chart.points), "point"),
        screen={"shows": "chart", "chart": vars(chart)},
    )
