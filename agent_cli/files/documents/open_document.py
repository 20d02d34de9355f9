"""Puts into an OpenDocument file's text what anydoc would drop or change."""

from lxml import etree  # type: ignore[import-untyped]

from agent_cli.files.documents import marks
from agent_cli.files.documents.package import Element, Package, attribute, create, each, find

_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"


def prepare(package: Package, name: str) -> list[str]:
    """Edit the package. Returns the notes to show with its text."""
    content = package.root("content.xml")
    styles = package.root("styles.xml")
    _mark_spans(content, [*each(styles, "style"), *each(content, "style")])
    _spell_out_controls(content)
    for comment in each(content, "annotation"):
        _replace(comment, f" [Comment: {_paragraphs(comment)}]")
    pages = content.findall("{*}body/{*}presentation/{*}page")
    for number, page in enumerate(pages, 1):
        frame = create(page, "frame", "text-box")
        frame[0].append(_paragraph(f"[Slide {number} of {len(pages)}]"))
        page.insert(0, frame)
    body = find(content, "body", "text")
    if body is not None:
        for margin in each(styles, "header", "footer"):
            if text := _paragraphs(margin):
                body.append(_paragraph(f"[Page {etree.QName(margin).localname}: {text}]"))
    return []


def _mark_spans(content: Element, styles: list[Element]) -> None:
    looks = {attribute(style, "name"): find(style, "text-properties") for style in styles}
    for span in each(content, "span"):
        look = looks.get(attribute(span, "style-name"))
        if not span.text or len(span):
            continue
        font = attribute(look, "font-name").rstrip("0123456789")
        if marks.is_symbol_font(font):
            span.text = marks.in_font(span.text, font)
        position = attribute(look, "text-position")
        if position and not position.startswith("0"):
            start = marks.LOWERED if position.startswith(("sub", "-")) else marks.RAISED
            span.text = f"{start}{span.text}{marks.END}"


def _spell_out_controls(content: Element) -> None:
    """A form's values are kept apart from the places where they are shown."""
    forms = each(content, "form")
    fields = {attribute(field, "id"): field for form in forms for field in form.iter("{*}*")}
    for control in each(content, "control"):
        field = fields.get(attribute(control, "control"))
        if field is None or field.tag.endswith("}password"):
            continue
        value = attribute(field, "current-value")
        if field.tag.endswith(("}checkbox", "}radio")):
            state = attribute(field, "current-state") or attribute(field, "current-selected")
            value = "☑" if state in ("checked", "true") else "☐"
        _replace(control, " ".join(["", *filter(None, (value, attribute(field, "label"))), ""]))


def _replace(element: Element, text: str) -> None:
    parent = element.getparent()
    stand_in = _paragraph(text)
    if parent.tag in (f"{_TEXT}p", f"{_TEXT}h", f"{_TEXT}span"):
        stand_in.tag = f"{_TEXT}span"
    stand_in.tail = element.tail
    parent.replace(element, stand_in)


def _paragraph(text: str) -> Element:
    return create(etree.Element(f"{_TEXT}p"), "p", text=text)


def _paragraphs(parent: Element) -> str:
    return " ".join(" ".join("".join(one.itertext()) for one in each(parent, "p")).split())
