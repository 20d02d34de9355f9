"""Puts into a Word document's text what anydoc would drop or change."""

from agent_cli.files.documents import drawings, marks, word_numbering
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

_RAISED_HALF_POINTS = 4


def prepare(package: Package, name: str) -> list[str]:
    """Edit the package. Returns the notes to show with its text."""
    main = package.main_part("word/document.xml")
    document = package.root(main)
    styles = {
        attribute(style, "styleId"): style
        for part in package.related_roots(main, "styles")
        for style in each(part, "style")
    }
    others = package.related_roots(main, "footnotes", "endnotes", "header", "footer", "comments")
    for part in [document, *others]:
        for run in each(part, "r"):
            _mark_run(run, styles)
        word_numbering.prepare(part, styles, package.related_roots(main, "numbering"))
        _spell_out_fields(part)
        _mark_drawings(part)
        _unwrap(part)
    drawings.show_chart_values(package, main)
    _insert_comments(document, package.related_roots(main, "comments"))
    body = find(document, "body")
    if body is not None:
        body[:0] = _margin_lines(body, "Page header", package.related_roots(main, "header"))
        body.extend(_margin_lines(body, "Page footer", package.related_roots(main, "footer")))
    changes = each(document, "ins", "del", "moveTo")  # A drawing's outline has a `moveTo` too.
    if not any("wordprocessingml" in change.tag for change in changes):
        return []
    return [f"{name} has tracked changes, and reads as if they were accepted."]


def _mark_run(run: Element, styles: dict[str, Element]) -> None:
    own = find(run, "rPr")
    named = word_numbering.with_bases(attribute(find(run, "rPr", "rStyle"), "val"), styles)
    layers = [own, *(find(style, "rPr") for style in named)]

    def setting(name: str) -> Element | None:
        found = (find(layer, name) for layer in layers if layer is not None)
        return next((element for element in found if element is not None), None)

    font = attribute(setting("rFonts"), "ascii")
    if marks.is_symbol_font(font):
        for text in run.iterchildren("{*}t"):
            text.text = marks.in_font(text.text or "", font)
    for symbol in list(run.iterchildren("{*}sym", "{*}noBreakHyphen")):
        code = attribute(symbol, "char")
        text = marks.in_font(chr(int(code, 16)), attribute(symbol, "font")) if code else "-"
        run.replace(symbol, create(run, "t", text=text))

    start = marks.VERTICAL_ALIGNMENTS.get(attribute(setting("vertAlign"), "val"))
    lift = attribute(setting("position"), "val")
    if lift.isdecimal() and int(lift) >= _RAISED_HALF_POINTS:
        start = start or marks.RAISED
    elif lift.startswith("-"):
        start = start or marks.LOWERED
    if (vanish := setting("vanish")) is not None and is_on(attribute(vanish, "val") or "1"):
        start = marks.HIDDEN
    if start:
        for text in run.iterchildren("{*}t"):
            text.text = f"{start}{text.text or ''}{marks.END}"


def _spell_out_fields(part: Element) -> None:
    """The check boxes and lists of a form keep their value outside the text."""
    for field in each(part, "checkBox", "ddList"):
        chosen = find(field, "checked")
        if chosen is None:
            chosen = find(field, "result")
        value = attribute(find(field, "default"), "val") or "0"
        if chosen is not None:
            value = attribute(chosen, "val") or "1"
        if field.tag.endswith("checkBox"):
            text = "☑" if is_on(value) else "☐"
        else:
            entries = [attribute(entry, "val") for entry in each(field, "listEntry")]
            text = "".join(entries[int(value) :][:1])
        _say_before(field, text)


def _mark_drawings(part: Element) -> None:
    for chart in each(part, "chart"):
        _say_before(chart, marks.picture(kind="Chart"))
    for word_art in each(part, "textpath"):
        _say_before(word_art, attribute(word_art, "string"))
    for drawing in each(part, "drawing", "pict"):
        # Of a group with text in it, anydoc gives only the text. A margin's pictures it never sees.
        is_dropped = part.tag.endswith(("}hdr", "}ftr")) or _has(drawing, "txbxContent")
        if is_dropped and _has(drawing, "blip", "imagedata"):
            _say_before(drawing, marks.picture())
        elif _has(drawing, "wgp", "wpc", "custGeom") and not _has(drawing, "blip"):
            _say_before(drawing, marks.picture(kind="Drawing"))
        elif drawings.has_arrow(drawing):
            _say_before(drawing, marks.picture(kind="Arrow"))
    for chunk in each(part, "altChunk"):
        chunk.addprevious(create(chunk, "p", "r", "t", text=marks.picture(kind="Embedded file")))


def _unwrap(part: Element) -> None:
    """Free the rows of a form's repeating section, and the text under a phonetic guide."""
    for table in each(part, "tbl"):
        while (wrapper := next(table.iterchildren("{*}sdt", "{*}customXml"), None)) is not None:
            content = find(wrapper, "sdtContent")
            position = table.index(wrapper)
            table[position : position + 1] = list(wrapper if content is None else content)
    for base in each(part, "rubyBase"):
        ruby = base.getparent()
        ruby.getparent().replace(ruby, create(ruby, "t", text=plain_text(base)))


def _insert_comments(document: Element, parts: list[Element]) -> None:
    comments = {attribute(one, "id"): one for part in parts for one in each(part, "comment")}
    for reference in each(document, "commentReference"):
        comment = comments.get(attribute(reference, "id"))
        if comment is not None:
            author = attribute(comment, "author") or "someone"
            _say_before(reference, f" [Comment by {author}: {plain_text(comment)}]")


def _margin_lines(body: Element, label: str, parts: list[Element]) -> list[Element]:
    for part in parts:
        for second_copy in each(part, "Fallback"):
            second_copy.clear()
    texts = dict.fromkeys(filter(None, map(plain_text, parts)))
    return [create(body, "p", "r", "t", text=f"[{label}: {text}]") for text in texts]


def _say_before(element: Element, text: str) -> None:
    """Add the text before the run that holds the element, once if it has a second copy."""
    run = next(element.iterancestors("{*}r"), None)
    if run is not None and next(element.iterancestors("{*}Fallback"), None) is None:
        run.addprevious(create(run, "r", "t", text=text))


def _has(parent: Element, *names: str) -> bool:
    return next(each(parent, *names), None) is not None
