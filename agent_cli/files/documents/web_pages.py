"""Gives what an HTML page shows, as Markdown."""

import warnings
from contextlib import suppress
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from agent_cli.files.documents import marks

MAX_TAGS = 20_000
"""The converter takes quadratic time over a long list."""

_MAX_SPAN = 1_000
_BLOCKS = ["p", "div", "li", "tr", "br", "dt", "dd", "h1", "h2", "h3", "h4", "h5", "h6", "title"]


def page_text(html: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # It warns of text that looks like XML or a URL.
        page = BeautifulSoup(html, "lxml")
    for clutter in page(["script", "style", "template"]):
        clutter.extract()
    _write_out(page)
    for table in page("table"):
        _fill_spans(table)
    if len(page.find_all()) <= MAX_TAGS:
        with suppress(RecursionError):  # Unclosed tags can nest hundreds deep.
            return marks.resolved(_to_markdown(page)).strip() + "\n"
    return marks.resolved(_to_lines(page))


def _to_markdown(page: BeautifulSoup) -> str:
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        strip=["b", "strong", "i", "em"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return str(converter.convert_soup(page))


def _to_lines(page: BeautifulSoup) -> str:
    for cell in page(["td", "th"]):
        cell.append(" | ")
    for block in page(_BLOCKS):
        block.append("\0")
    lines = (" ".join(line.split()) for line in page.get_text().split("\0"))
    return "".join(f"{line}\n" for line in lines if line)


def _write_out(page: BeautifulSoup) -> None:
    """Turn into text what the converter would drop, or join to its neighbour."""
    for name, start in (("sup", marks.RAISED), ("sub", marks.LOWERED)):
        for small in page(name):
            if small.find("a") is None:
                small.string = f"{start}{' '.join(small.get_text().split())}{marks.END}"
    for title in page("title"):
        title.name = "h1" if title.find_parent("svg") is None else "title"
    for picture in page(["img", "svg", "canvas", "video", "iframe"]):
        description = picture.get("alt", picture.get("aria-label") or picture.get("title"))
        # An empty description declares that a picture is only decoration, as most SVG icons are.
        is_decoration = description == "" or (picture.name == "svg" and not description)
        kind = "Picture" if picture.name in ("img", "svg", "canvas") else "Embedded content"
        picture.replace_with("" if is_decoration else marks.picture(str(description or ""), kind))
    for field in page("input"):
        field.replace_with(_value_of(field))
    for choice in page("select"):
        chosen = choice("option", selected=True) or choice("option", limit=1)
        choice.replace_with(f" {', '.join(option.get_text(strip=True) for option in chosen)} ")


def _value_of(field: Tag) -> str:
    kind = str(field.get("type", "text")).lower()
    if kind in ("checkbox", "radio"):
        return " ☑ " if field.has_attr("checked") else " ☐ "
    return "" if kind in ("hidden", "password") else f" {field.get('value', '')} "


def _fill_spans(table: Tag) -> None:
    """Repeat a cell that spans rows in each of them, so that later cells keep their columns."""
    spanning: dict[int, tuple[int, Tag]] = {}
    rows = [row for row in table("tr") if row.find_parent("table") is table]
    for number, row in enumerate(rows):
        cells: list[Any] = row(["td", "th"], recursive=False)
        column = 0
        while cells or any(at >= column and last >= number for at, (last, _) in spanning.items()):
            last_row, cell = spanning.get(column, (-1, row))
            if last_row >= number or not cells:
                cell = _stand_in(cell if last_row >= number else None)
                cells[0].insert_before(cell) if cells else row.append(cell)
            else:
                cell = cells.pop(0)
                if _span(cell, "rowspan") > 1:
                    spanning[column] = (number + _span(cell, "rowspan") - 1, cell)
            column += _span(cell, "colspan")


def _stand_in(cell: Tag | None) -> Tag:
    stand_in = Tag(name="td")
    if cell is not None:
        stand_in.string = marks.spanned(cell.get_text().strip())
        stand_in["colspan"] = str(_span(cell, "colspan"))
    return stand_in


def _span(cell: Tag, name: str) -> int:
    value = str(cell.get(name, ""))
    return min(max(int(value[:9]), 1), _MAX_SPAN) if value.isdecimal() else 1
