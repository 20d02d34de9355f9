"""Puts into a PowerPoint file's text what anydoc would drop or change."""

from lxml import etree  # type: ignore[import-untyped]

from agent_cli.files.documents import drawings, marks
from agent_cli.files.documents.package import Element, Package, attribute, create, each, find

_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"


def prepare(package: Package, name: str) -> list[str]:
    """Edit the package. Returns the notes to show with its text."""
    main = package.main_part("ppt/presentation.xml")
    parts = package.related(main, "slide")
    listed = package.root(main).findall("{*}sldIdLst/{*}sldId")
    unreadable = []
    for number, entry in enumerate(listed, 1):
        part = parts.get(attribute(entry, "id"), "")
        slide = package.root(part)
        shapes = find(slide, "cSld", "spTree")
        if shapes is None:
            unreadable.append(f"Slide {number} of {name} is missing from the file.")
            continue
        for text in [slide, *package.related_roots(part, "notesSlide")]:
            for run in each(text, "r"):
                _mark_run(run)
        _mark_shapes(slide)
        drawings.show_chart_values(package, part)
        if drawings.has_arrow(shapes):
            shapes.append(_text_box(shapes, marks.picture("arrows on this slide", "Drawing")))
        labels = [f"[Slide {number} of {len(listed)}]"]
        if slide.get("show") in ("0", "false"):
            labels.append("[This slide is hidden.]")
        shapes[:0] = [_text_box(shapes, label) for label in labels]
        for comments in package.related_roots(part, "comments"):
            for comment in each(comments, "cm"):
                said = " ".join(text.text or "" for text in each(comment, "t", "text"))
                shapes.append(_text_box(shapes, f"[Comment: {said}]"))
    return unreadable


def _mark_run(run: Element) -> None:
    text = find(run, "t")
    if text is None or not text.text:
        return
    font = attribute(find(run, "rPr", "latin"), "typeface")
    symbol_font = attribute(find(run, "rPr", "sym"), "typeface")
    if marks.is_symbol_font(font):
        text.text = marks.in_font(text.text, font)
    elif symbol_font:  # It draws only the private characters.
        drawn = (marks.in_font(c, symbol_font) if c >= "\uf000" else c for c in text.text)
        text.text = "".join(drawn)
    baseline = attribute(find(run, "rPr"), "baseline").strip("0%")
    if baseline:
        start = marks.LOWERED if baseline.startswith("-") else marks.RAISED
        text.text = f"{start}{text.text}{marks.END}"


def _mark_shapes(slide: Element) -> None:
    for placeholder in each(slide, "ph"):
        if placeholder.get("type") in ("ftr", "dt"):  # anydoc leaves placeholders of these out.
            placeholder.getparent().remove(placeholder)
    for frame in each(slide, "graphicFrame"):
        if next(each(frame, "chart"), None) is not None:
            frame.addprevious(_text_box(frame, marks.picture(kind="Chart")))
    for fill in each(slide, "blipFill"):
        holder = next(fill.iterancestors("{*}sp", "{*}pic"), None)
        if holder is not None and holder.tag.endswith("}sp"):
            holder.addprevious(_text_box(holder, marks.picture()))
    shapes = find(slide, "cSld", "spTree")
    if shapes is not None and find(slide, "cSld", "bg", "bgPr", "blipFill") is not None:
        shapes.insert(0, _text_box(shapes, marks.picture("the slide's background")))


def _text_box(beside: Element, text: str) -> Element:
    shape = create(beside, "sp", "txBody")
    shape[0].append(create(etree.Element(f"{_DRAWING}p"), "p", "r", "t", text=text))
    return shape
