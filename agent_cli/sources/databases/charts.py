"""Makes a chart of a query's rows, and checks that it would not mislead."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from agent_cli.errors import ToolError
from agent_cli.sources.databases.rows import Rows, is_time_type
from agent_cli.util.json_values import to_json
from agent_cli.util.text import one_line, pluralize, printable, suggest

Kind = Literal["bar", "line", "scatter"]
Scale = Literal["number", "time", "text"]
Point = tuple[str | float, float, str]
"""Its x, its y and its series. A time is in seconds since 1970."""

MAX_POINTS = 10_000
_MAX_BARS = 200
_MAX_SERIES = 10
_MAX_LABEL_CHARACTERS = 200
_DAYS_WITH_HOURS = 7
_DAYS_WITH_DAYS = 366
_YEARS = range(1000, 3000)


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Its fields are JSON, so that a screen gets it as `Chart(**fields)`."""

    kind: Kind
    title: str
    x: str
    y: str
    series: str
    """The three names of columns. This one may be empty."""
    scale: Scale
    points: list[Point]

    @property
    def series_names(self) -> list[str]:
        return list(dict.fromkeys(name for _, _, name in self.points))

    @property
    def has_years(self) -> bool:
        """Whether x looks like years, which take no thousands mark."""
        return self.scale == "number" and all(x in _YEARS for x, _, _ in self.points)

    @property
    def time_format(self) -> str:
        """For strftime: as much of a time as its points need."""
        times = [datetime.fromtimestamp(float(x), UTC) for x, _, _ in self.points]
        days = (max(times) - min(times)).days
        if days < _DAYS_WITH_HOURS and any(time.hour or time.minute for time in times):
            return "%Y-%m-%d %H:%M"
        if days < _DAYS_WITH_DAYS and any(time.day > 1 for time in times):
            return "%Y-%m-%d"
        return "%Y" if all(time.month == time.day == 1 for time in times) else "%Y-%m"


def make_chart(result: Rows, kind: Kind, title: str, x: str, y: str, series: str) -> Chart:
    """Raises ToolError. Rows that cannot be drawn are told of in the result's notes."""
    if result.is_cut:
        raise ToolError(f"A chart takes {MAX_POINTS:,} rows at most. Aggregate or sample in SQL.")
    at_x, at_y = _position(result, x), _position(result, y)
    at_series = _position(result, series) if series else None
    rows = [
        row
        for row in result.rows
        if row[at_y] is not None and (row[at_x] is not None or kind == "bar")
    ]
    if not rows:
        raise ToolError(f"No row has both {x} and {y}, so there is nothing to draw.")
    if left_out := len(result.rows) - len(rows):
        result.notes.append(f"Not drawn, for a NULL: {pluralize(left_out, 'row')}.")
    heights = _numbers([row[at_y] for row in rows])
    if heights is None:
        cause = f"{y} must hold numbers, but it is {result.types[at_y]}. Cast it, or swap x and y."
        raise ToolError(" ".join([cause, *result.notes]))
    scale, places = _places([row[at_x] for row in rows], result.types[at_x], kind)
    names = ["" if at_series is None else _label(row[at_series]) for row in rows]
    chart = Chart(
        kind=kind,
        title=_label(title or f"{y} by {x}"),
        x=_label(result.columns[at_x]),
        y=_label(result.columns[at_y]),
        series=_label(series),
        scale=scale,
        points=list(zip(places, heights, names, strict=True)),
    )
    _check(chart)
    return chart


def _position(result: Rows, column: str) -> int:
    for columns, name in (result.columns, column), (map(str.lower, result.columns), column.lower()):
        found = [position for position, each in enumerate(columns) if each == name]
        if len(found) > 1:
            raise ToolError(f"The result has two columns '{column}'. Rename one with AS.")
        if found:
            return found[0]
    raise ToolError(f"The result has no column '{column}'. {suggest(column, result.columns)}")


def _numbers(values: list[object]) -> list[float] | None:
    numbers = [float(value) for value in values if isinstance(value, int | float | Decimal)]
    return numbers if len(numbers) == len(values) else None


def _places(
    values: list[object], sql_type: str, kind: Kind
) -> tuple[Scale, list[str] | list[float]]:
    labels = list(map(_label, values))
    if kind == "bar":
        is_midnight = is_time_type(sql_type) and all(each.endswith(" 00:00:00") for each in labels)
        return "text", [
            each.removesuffix(" 00:00:00") for each in labels
        ] if is_midnight else labels
    if numbers := _numbers(values):
        return "number", numbers
    with suppress(ValueError):  # SQLite has no type for dates, so the values decide.
        if all(label[4:5] == "-" for label in labels):
            times = map(datetime.fromisoformat, labels)
            return "time", [time.replace(tzinfo=UTC).timestamp() for time in times]
    return "text", labels


def _label(value: object) -> str:
    text = "NULL" if value is None else value if isinstance(value, str) else to_json(value)
    return printable(one_line(text, _MAX_LABEL_CHARACTERS))


def _check(chart: Chart) -> None:
    if len(chart.series_names) > _MAX_SERIES:
        raise ToolError(f"A chart takes {_MAX_SERIES} series at most. Filter or group in SQL.")
    if chart.kind == "bar" and len(chart.points) > _MAX_BARS:
        raise ToolError(f"A chart takes {_MAX_BARS} bars at most. Use LIMIT, or draw a line.")
    places = Counter((x, name) for x, _, name in chart.points)
    if chart.kind != "scatter" and max(places.values()) > 1:
        raise ToolError(
            f"Several rows have the same {chart.x}, and would hide each other. "
            "Aggregate with GROUP BY, or name the column that tells them apart as `series`."
        )
