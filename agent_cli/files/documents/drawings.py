"""The shapes and charts that Word and PowerPoint have in common."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from agent_cli.files.documents.package import Element, Package, attribute, each, is_on

_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.')


def has_arrow(parent: Element) -> bool:
    """Arrows carry the meaning of a flow chart, of which only the boxes' text is read."""
    ends = (end.get("type", "none") for end in each(parent, "headEnd", "tailEnd"))
    shapes = (shape.get("prst", "") for shape in each(parent, "prstGeom"))
    return any(end != "none" for end in ends) or any("Arrow" in shape for shape in shapes)


def show_chart_values(package: Package, part: str) -> None:
    """A chart keeps a date as a count of days, 15% as 0.15, and 4.4 as 4.4000000000000004."""
    for chart in package.related_roots(part, "chart"):
        is_1904 = any(is_on(attribute(flag, "val") or "1") for flag in each(chart, "date1904"))
        day_zero = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 30)
        for numbers in each(chart, "numCache"):
            code = _LITERALS.sub("", numbers.findtext("{*}formatCode") or "").lower()
            for value in each(numbers, "v"):
                with suppress(ValueError, OverflowError):
                    value.text = _shown(float(value.text or ""), code, day_zero)


def _shown(number: float, code: str, day_zero: datetime) -> str:
    if re.search("[yd]|mmm", code):
        moment = day_zero + timedelta(seconds=round(number * 86_400))
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    return f"{number * 100:.15g}%" if "%" in code else f"{number:.15g}"
