"""Draws a chart as PNG or SVG, through Vega-Lite. It runs in a worker process."""

import vl_convert

from agent_cli.sources.databases.charts import Chart
from agent_cli.util.json_values import Json

_WIDTH = 640
_HEIGHT = 360
_BAR_HEIGHT = 18
_MAX_TICKS = 12
_MAX_CHARACTERS_ALONG_X = 90
_MAX_MARKED_POINTS = 60
_PNG_SCALE = 2
_STYLE: Json = {
    "padding": 16,
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 16, "offset": 14},
    "axis": {"labelFontSize": 12, "titleFontSize": 13, "labelLimit": 260, "gridColor": "#e8e8e8"},
    "legend": {"labelFontSize": 12, "titleFontSize": 13},
}


def draw(chart: Chart, suffix: str) -> bytes:
    # With no allowed URL, it fetches nothing.
    if suffix == ".svg":
        return vl_convert.vegalite_to_svg(_specification(chart), allowed_base_urls=[]).encode()
    return vl_convert.vegalite_to_png(_specification(chart), scale=_PNG_SCALE, allowed_base_urls=[])


def _specification(chart: Chart) -> Json:
    points = [
        {"x": float(x) * 1000 if chart.scale == "time" else x, "y": y, "series": series}
        for x, y, series in chart.points
    ]
    encoding: Json = {
        "x": {"field": "x", "title": chart.x, **_x_axis(chart)},
        "y": {"field": "y", "title": chart.y, "type": "quantitative", "axis": {"format": ",~r"}},
    }
    if chart.series:
        encoding["color"] = {"field": "series", "title": chart.series, "sort": None}
    specification = {
        "title": chart.title,
        "data": {"values": points},
        "encoding": encoding,
        "width": _WIDTH,
        "height": _HEIGHT,
        "config": _STYLE,
    }
    if chart.kind == "bar":
        return specification | _bars(chart, encoding)
    if chart.kind == "line":
        return specification | {
            "mark": {"type": "line", "point": len(points) <= _MAX_MARKED_POINTS}
        }
    encoding["y"]["scale"] = {"zero": False}
    return specification | {"mark": {"type": "circle", "size": 50}}


def _x_axis(chart: Chart) -> Json:
    if chart.scale == "time":
        return {"type": "temporal", "scale": {"type": "utc"}, "axis": _time_ticks(chart)}
    if chart.scale == "text":  # In the order of the query.
        labels = {
            "labelAngle": 0 if _labels_fit(chart) else -45,
            "labelOverlap": chart.kind != "bar",
        }
        return {"type": "ordinal", "sort": None, "axis": labels}
    axis: Json = {"format": "d" if chart.has_years else ",~r"}
    if all(float(x).is_integer() for x, _, _ in chart.points):
        axis["tickMinStep"] = 1
    return {
        "type": "quantitative",
        "scale": {"zero": False, "nice": False, "padding": 12},
        "axis": axis,
    }


def _time_ticks(chart: Chart) -> Json:
    """Vega's own labels would leave out the year."""
    times = sorted({float(x) for x, _, _ in chart.points})
    ticks: Json = {"format": chart.time_format, "labelOverlap": True, "labelSeparation": 12}
    if len(times) <= _MAX_TICKS:
        return ticks | {"values": [time * 1000 for time in times]}
    return ticks | {"tickCount": 7}


def _bars(chart: Chart, encoding: Json) -> Json:
    """Many bars or long labels lie on their side, so that each label can be read."""
    encoding["y"]["stack"] = None
    offset = {"field": "series", "sort": None}
    if _labels_fit(chart):
        return {"mark": "bar", "encoding": encoding | ({"xOffset": offset} if chart.series else {})}
    encoding["x"]["axis"] = {}
    turned = encoding | {"x": encoding["y"], "y": encoding["x"]}
    slots = len({x for x, _, _ in chart.points}) * len(chart.series_names)
    return {
        "mark": "bar",
        "encoding": turned | ({"yOffset": offset} if chart.series else {}),
        "height": max(_BAR_HEIGHT * slots, _HEIGHT // 2),
    }


def _labels_fit(chart: Chart) -> bool:
    labels = {str(x) for x, _, _ in chart.points}
    return len(labels) * (max(map(len, labels)) + 1) <= _MAX_CHARACTERS_ALONG_X
