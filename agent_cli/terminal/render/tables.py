"""Draws the rows of a query as a table, and a chart in characters."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

from rich import box
from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from agent_cli.events import ToolResult
from agent_cli.sources.databases.charts import Chart
from agent_cli.sources.databases.rows import with_all_decimals
from agent_cli.terminal.render.painter import displayable
from agent_cli.util.json_values import to_json
from agent_cli.util.text import one_line, pluralize

_MAX_CELL_WIDTH = 40
_MIN_CELL_WIDTH = 12
_GAP = 3
_SIGNIFICANT_DIGITS = 12
_MAX_CHART_WIDTH = 100
_PLOT_LINES = 15
_FRAME_LINES = 4
_NAME_OF_IDS = re.compile(r"(id|key|no|nr|number|code|zip|phone)\W*$", re.IGNORECASE)
_EIGHTHS = " ▏▎▍▌▋▊▉"
_COLOURS = ("cyan", "yellow", "magenta", "green", "blue", "red")
_FILLS = "█▓░▒#=%+:/"
_MARKERS = "●×○+■*▲#◆□"
"""Series differ in their characters too, for a screen without colours."""


def result_block(
    result: ToolResult, width: int, max_rows: int | None, pointer: str = ""
) -> list[RenderableType]:
    """Nothing unless the result has rows or a chart. Without `max_rows` it shows everything."""
    screen, value = result.display.screen, result.result
    if not isinstance(screen, dict):
        return []
    if screen.get("shows") == "chart":
        return _chart(Chart(**screen["chart"]), min(width, _MAX_CHART_WIDTH))
    # A hook may have replaced the value.
    if screen.get("shows") == "rows" and isinstance(value, dict) and "types" in value:
        rows = with_all_decimals(value["rows"], screen)
        return _table(value["columns"], rows, width, max_rows, pointer)
    return []


def _table(
    columns: list[str],
    rows: list[list[object]],
    width: int,
    max_rows: int | None,
    pointer: str,
) -> list[RenderableType]:
    shown = rows if max_rows is None or len(rows) <= max_rows + 1 else rows[:max_rows]
    cells = [
        _column(name, [row[position] for row in shown], is_whole=max_rows is None)
        for position, name in enumerate(columns)
    ]
    groups = _groups_that_fit(cells, width)
    block: list[RenderableType] = list(map(_grid, groups if max_rows is None else groups[:1]))
    hidden = [
        (len(rows) - len(shown), "more row"),
        (0 if max_rows is None else len(cells) - len(groups[0]), "more column"),
    ]
    if counts := [pluralize(count, noun) for count, noun in hidden if count]:
        block.append(Text(f"… {' and '.join(counts)}{pointer}", "dim"))
    return block if rows else [*block, Text("No rows.", "dim")]


def _column(name: str, values: list[object], *, is_whole: bool) -> list[Text]:
    """Its heading and its cells. Numbers are aligned to the right."""
    numbers = [value for value in values if isinstance(value, int | float | Decimal)]
    is_numeric = bool(numbers) and not any(isinstance(value, str | bool) for value in values)
    # Years and ids take no thousands marks.
    is_large = any(not -10_000 < number < 10_000 for number in numbers)
    is_amount = is_large and not _NAME_OF_IDS.search(name)
    cells = [Text(displayable(one_line(name, _MAX_CELL_WIDTH)), "bold")]
    for value in values:
        if value is None:
            cells.append(Text("NULL", "dim"))
        elif is_numeric and isinstance(value, int | float | Decimal):
            cells.append(Text(_cell_number(value, is_amount=is_amount)))
        else:
            text = displayable(value if isinstance(value, str) else to_json(value))
            cells.append(Text(text.expandtabs(4) if is_whole else one_line(text, _MAX_CELL_WIDTH)))
    cells[0].justify = "right" if is_numeric else "left"
    return cells


def _cell_number(number: float | Decimal, *, is_amount: bool) -> str:
    if isinstance(number, Decimal):
        return f"{number:,f}"
    if isinstance(number, int):
        return f"{number:,}" if is_amount else str(number)
    return _number(number)


def _number(number: float) -> str:
    is_plain = 10**_SIGNIFICANT_DIGITS <= abs(number) < 1e18
    return f"{number:,.0f}" if is_plain else f"{number:,.{_SIGNIFICANT_DIGITS}g}"


def _groups_that_fit(columns: list[list[Text]], width: int) -> list[list[list[Text]]]:
    """Text can wrap, and a number must stay whole."""
    groups: list[list[list[Text]]] = [[]]
    used = 0
    for column in columns:
        needed = _widest(column)
        if column[0].justify == "left":
            needed = min(needed, _MIN_CELL_WIDTH * 2)
        if groups[-1] and used + needed > width:
            groups.append([])
            used = 0
        groups[-1].append(column)
        used += needed + _GAP
    return groups


def _widest(cells: Sequence[Text]) -> int:
    return max(cell.cell_len for cell in cells)


def _grid(columns: list[list[Text]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for column in columns:
        is_text = column[0].justify == "left"
        no_wrap = not is_text or _widest(column) <= _MIN_CELL_WIDTH * 2
        justify = column[0].justify or "left"
        table.add_column(column[0], justify=justify, no_wrap=no_wrap, overflow="fold")
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*row)
    return table


def _chart(chart: Chart, width: int) -> list[RenderableType]:
    marks = _FILLS if chart.kind == "bar" else _MARKERS
    keys = {
        name: Text(marks[number], _COLOURS[number % len(_COLOURS)])
        for number, name in enumerate(chart.series_names)
    }
    block: list[RenderableType] = [Text(displayable(chart.title), "bold")]
    block += _bars(chart, keys, width) if chart.kind == "bar" else _plot(chart, width)
    if chart.series:
        legend = [Text.assemble(key, " ", displayable(name)) for name, key in keys.items()]
        block.append(
            Text.assemble((displayable(f"{chart.series}: "), "dim"), Text("  ").join(legend))
        )
    return block


def _bars(chart: Chart, keys: dict[str, Text], width: int) -> list[RenderableType]:
    """They lie on their side, so that each has a line for its label and its value."""
    order = {
        label: number for number, label in enumerate(dict.fromkeys(p[0] for p in chart.points))
    }
    points = sorted(chart.points, key=lambda point: (order[point[0]], list(keys).index(point[2])))
    heights = [y for _, y, _ in points]
    values = _bar_values(heights)
    label_width = min(max(map(cell_len, [chart.x, *map(str, order)])), width // 3)
    value_width = max(map(len, values))
    room = max(width - label_width - value_width - 4, 1)
    lowest = min(0, *heights)
    cells_per_unit = room / ((max(0, *heights) - lowest) or 1)
    zero = round(-lowest * cells_per_unit)

    lines = [_fitted(chart.x, label_width, "dim").append(displayable(f"  {chart.y}"))]
    for index, ((label, y, series), value) in enumerate(zip(points, values, strict=True)):
        is_repeat = index > 0 and points[index - 1][0] == label
        key, length = keys[series], abs(y) * cells_per_unit
        bar = key.plain * round(length)
        if y < 0:
            bar = bar[:zero].rjust(zero)
        elif chart.series:
            bar = " " * zero + bar
        else:
            bar = " " * zero + key.plain * int(length) + _EIGHTHS[int(length % 1 * 8)]
        line = _fitted("" if is_repeat else str(label), label_width)
        lines.append(line.append(f"  {value:>{value_width}}  ").append(bar.rstrip(), key.style))
    return [_unwrapped(lines)]


def _bar_values(heights: list[float]) -> list[str]:
    if all(float(y).is_integer() for y in heights):
        return [f"{y:,.0f}" for y in heights]
    return [f"{y:,.2f}" if max(map(abs, heights)) >= 10 else f"{y:.3g}" for y in heights]


def _fitted(label: str, width: int, style: str = "") -> Text:
    text = Text(displayable(label), style)
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def _plot(chart: Chart, width: int) -> list[RenderableType]:
    import plotext  # type: ignore[import-untyped]

    plotext.terminal.limit(False, False)  # It would measure a stream that is not the screen.
    figure = plotext.figure
    figure.clear()
    labels = list(dict.fromkeys(str(x) for x, _, _ in chart.points))
    places = {label: float(number) for number, label in enumerate(labels)}
    points = [
        (places[str(x)] if chart.scale == "text" else float(x), y, series)
        for x, y, series in chart.points
    ]
    for number, name in enumerate(chart.series_names):
        xs, ys = zip(*sorted((x, y) for x, y, series in points if series == name), strict=True)
        is_plain_line = chart.kind == "line" and not chart.series
        colour = plotext.pixel(foreground=_COLOURS[number % len(_COLOURS)])
        marker = plotext.marker("braille" if is_plain_line else _MARKERS[number], colour)
        figure.draw(figure.signal(xs, ys, marker=marker).lines(chart.kind == "line"))
    heights = _round_ticks([y for _, y, _ in points], 5)
    steps = len(heights) - 1  # Each tick gets a line of its own, at equal distances.
    figure.plot_size(width, _PLOT_LINES // steps * steps + _FRAME_LINES)
    figure.ruler("y").lim(heights[0], heights[-1]).ticks(heights, list(map(_number, heights)))
    figure.ruler("x").ticks(*_x_ticks(chart, sorted({x for x, _, _ in points}), labels, width))
    lines = [Text.from_ansi(line) for line in figure.build().string().rstrip("\n").split("\n")]
    x_name = Text(displayable(chart.x).center(width).rstrip(), "dim")
    return [_unwrapped([Text(displayable(chart.y), "dim"), *lines, x_name])]


def _x_ticks(
    chart: Chart, places: list[float], labels: list[str], width: int
) -> tuple[list[float], list[str]]:
    count = max(width // 18, 2)
    if chart.scale == "number":
        ticks = [
            x for x in _round_ticks(places, 2 * count) if places[0] <= x <= places[-1]
        ] or places[:1]
        if all(x.is_integer() for x in places):
            ticks = [x for x in ticks if x.is_integer()]
        return ticks, [f"{x:.0f}" if chart.has_years else _number(x) for x in ticks]
    ticks = places[:: math.ceil(len(places) / count)]
    if chart.scale == "time":
        form = chart.time_format
        return ticks, [datetime.fromtimestamp(x, UTC).strftime(form) for x in ticks]
    return ticks, [displayable(one_line(labels[int(x)], 16)) for x in ticks]


def _round_ticks(values: list[float], count: int) -> list[float]:
    """About that many multiples of 1, 2 or 5 times a power of ten, which enclose the values."""
    lowest, highest = min(values), max(values)
    rough = ((highest - lowest) or abs(highest) or 1) / count
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
    first = math.floor(lowest / step)
    last = max(math.ceil(highest / step), first + 1)
    return [multiple * step for multiple in range(first, last + 1)]


def _unwrapped(lines: list[Text]) -> Text:
    return Text("\n", no_wrap=True, overflow="crop").join(lines)
