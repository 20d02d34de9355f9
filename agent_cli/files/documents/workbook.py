"""Gives an Excel workbook's sheets under their names, and says what anydoc leaves out of them."""

import re
from collections.abc import Iterator

import anydoc

from agent_cli.files.documents import marks
from agent_cli.files.documents.markdown import Writer
from agent_cli.files.documents.package import (
    Element,
    Package,
    attribute,
    create,
    each,
    find,
    is_on,
    plain_text,
)
from agent_cli.util.text import pluralize

_MARGINS = {"oddHeader": "Page header", "oddFooter": "Page footer"}
_MARGIN_CODE = re.compile(r'&(?:"[^"]*"|K[\w+-]{6}|\d+|[A-Z])')


def workbook_text(package: Package) -> str:
    main = package.main_part("xl/workbook.xml")
    for strings in package.related_roots(main, "sharedStrings"):
        _mark_runs(strings)
    parts = package.related(main, "worksheet", "chartsheet")
    remarks: dict[str, list[str]] = {}
    for sheet in each(package.root(main), "sheet"):
        if sheet.get("state", "visible") == "visible":
            part = parts.get(attribute(sheet, "id"), "")
            _mark_runs(package.root(part))
            _show_formulas_without_values(package.root(part))
            remarks[sheet.get("name")] = list(_remarks(package, part))
        else:
            remarks[sheet.get("name")] = ["[This sheet is hidden, and left out.]"]
    visible = package.root(main).xpath("//*[local-name()='sheet'][not(@state!='visible')]/@name")
    tables = _tables(anydoc.to_document(package.packed(), "xlsx"), "".join(visible[:1]))
    sections = []
    for name, lines in remarks.items():
        content = [text for text in (tables.pop(name.strip(), ""), "\n".join(lines)) if text]
        sections += [f"## {name}", *(content or ["[This sheet is empty.]"])]
    return "\n\n".join([*sections, *tables.values()])


def _tables(document: anydoc.Document, first_sheet: str) -> dict[str, str]:
    """Each table by its sheet's name, which anydoc gives only if there are several."""
    writer = Writer(document)
    tables = {}
    name = first_sheet
    for block in document.blocks:
        if block.kind == "heading":
            name = writer.inlines(block.content)
        else:
            tables[name.strip()] = writer.block(block)
    return tables


def _mark_runs(part: Element) -> None:
    for run in each(part, "r"):
        text = find(run, "t")
        if text is None:
            continue
        font = attribute(find(run, "rPr", "rFont"), "val")
        if marks.is_symbol_font(font):
            text.text = marks.in_font(text.text or "", font)
        if start := marks.VERTICAL_ALIGNMENTS.get(attribute(find(run, "rPr", "vertAlign"), "val")):
            text.text = f"{start}{text.text or ''}{marks.END}"


def _show_formulas_without_values(sheet: Element) -> None:
    """A program that writes a formula leaves it to Excel to work it out."""
    for formula in each(sheet, "f"):
        cell = formula.getparent()
        value = find(cell, "v")
        has_value = value is not None and (value.text or cell.get("t") == "str")
        if cell.tag.endswith("}c") and not has_value:
            cell.set("t", "inlineStr")
            cell[:] = [create(cell, "is", "t", text=f"[={formula.text or '…'}, no saved value]")]


def _remarks(package: Package, part: str) -> Iterator[str]:
    sheet = package.root(part)
    rows = sum(is_on(row.get("hidden", "")) for row in each(sheet, "row"))
    columns = sum(
        int(span.get("max", 0)) - int(span.get("min", 0)) + 1
        for span in each(sheet, "col")
        if is_on(span.get("hidden", ""))
    )
    for number, noun in ((rows, "hidden row"), (columns, "hidden column")):
        if number:
            yield f"[Left out: {pluralize(number, noun)}.]"
    for drawing in package.related_roots(part, "drawing"):
        yield from filter(None, map(_anchored, drawing.iterchildren("{*}*")))
    for comments in package.related_roots(part, "comments"):
        for comment in each(comments, "comment"):
            yield f"[Comment on {comment.get('ref')}: {plain_text(comment)}]"
    for tag, label in _MARGINS.items():
        for margin in each(sheet, tag):
            if text := " ".join(_MARGIN_CODE.sub(" ", margin.text or "").split()):
                yield f"[{label}: {text}]"


def _anchored(anchor: Element) -> str | None:
    """The mark for a picture, chart or text box, with the row at which it lies."""
    row = anchor.findtext("{*}from/{*}row")
    place = f" at row {int(row) + 1} of the sheet" if row else ""
    for tag, kind in (("chart", "Chart"), ("pic", "Picture")):
        if next(each(anchor, tag), None) is not None:
            description = attribute(next(each(anchor, "cNvPr"), None), "descr")
            return marks.picture(description, kind + place)
    text = plain_text(anchor)
    return marks.picture(text, f"Text box{place}") if text else None
