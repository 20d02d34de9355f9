"""Edits a Word document so that anydoc gives its clauses the numbers that Word shows."""

from copy import copy

from agent_cli.files.documents import marks
from agent_cli.files.documents.package import Element, attribute, create, each, find


def prepare(part: Element, styles: dict[str, Element], numberings: list[Element]) -> None:
    lists = {
        attribute(number, "numId"): attribute(find(number, "abstractNumId"), "val")
        for numbering in numberings
        for number in each(numbering, "num")
    }
    last_levels: dict[str, int] = {}
    for paragraph in each(part, "p"):
        if (properties := find(paragraph, "pPr")) is None:
            continue
        _state_level(properties, styles)
        counter = lists.get(attribute(find(properties, "numPr", "numId"), "val"))
        level = attribute(find(properties, "numPr", "ilvl"), "val") or "0"
        if counter and level in set("012345678"):
            for skipped in range(last_levels.get(counter, int(level)) + 1, int(level)):
                paragraph.addprevious(_stand_in(properties, skipped))
            last_levels[counter] = int(level)


def with_bases(name: str, styles: dict[str, Element]) -> list[Element]:
    """The style, and then those that it is based on."""
    chain: list[Element] = []
    while name in styles and styles[name] not in chain:
        chain.append(styles[name])
        name = attribute(find(styles[name], "basedOn"), "val")
    return chain


def _state_level(properties: Element, styles: dict[str, Element]) -> None:
    """anydoc ignores the level that a style gives, which turns clause 1.1 into clause 2."""
    named = with_bases(attribute(find(properties, "pStyle"), "val"), styles)
    own = find(properties, "numPr")
    layers = [own, *(find(style, "pPr", "numPr") for style in named)]
    settings = []
    for name in ("ilvl", "numId"):
        found = (find(layer, name) for layer in layers if layer is not None)
        settings.append(next((element for element in found if element is not None), None))
    if None not in settings:
        stated = create(properties, "numPr")
        stated.extend(map(copy, settings))
        properties[:] = [*(child for child in properties if child is not own), stated]


def _stand_in(properties: Element, level: int) -> Element:
    """Word counts a level that is skipped: after 2 and 2.1.1 comes 2.2."""
    paragraph = create(properties, "p", "r", "t", text=marks.UNSHOWN_LINE)
    paragraph.insert(0, copy(properties))
    setting = paragraph.find("{*}pPr/{*}numPr/{*}ilvl")
    setting.set(setting.tag.removesuffix("ilvl") + "val", str(level))
    return paragraph
