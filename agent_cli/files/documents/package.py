"""The ZIP file of XML parts in which Office and OpenDocument keep a document."""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from lxml import etree  # type: ignore[import-untyped]

MAX_UNPACKED_BYTES = 100_000_000
MAX_ELEMENTS = 1_000_000
"""Each takes about 500 bytes of memory to read."""

Element = Any
"""An lxml element. Names are matched in any namespace, since Strict files have their own."""

_MEDIA_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".emf", ".wmf", ".webp", ".svg"),
    *(".mp3", ".m4a", ".wav", ".mp4", ".mov", ".wmv", ".ttf", ".otf", ".odttf", ".fntdata"),
)


class TooLargeError(Exception):
    """The parts would take too much memory."""


class Package:
    """The parts by name. Changes to a part's elements show in `packed`."""

    def __init__(self, data: bytes) -> None:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            media = {name for name in archive.namelist() if name.lower().endswith(_MEDIA_SUFFIXES)}
            wanted = [part for part in archive.infolist() if part.filename not in media]
            if sum(part.file_size for part in wanted) > MAX_UNPACKED_BYTES:
                raise TooLargeError
            self.parts = {part.filename: archive.read(part) for part in wanted}
        markup = [part for part in self.parts.values() if b"<" in part[:8]]
        if sum(part.count(b"<") - part.count(b"</") for part in markup) > MAX_ELEMENTS:
            raise TooLargeError
        self.parts |= dict.fromkeys(media, b"")
        self._roots: dict[str, Element] = {}

    def root(self, name: str) -> Element:
        """A missing part counts as empty, as it does in the programs that open such files."""
        if name not in self.parts:
            return etree.Element("missing")
        if name not in self._roots:
            parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
            self._roots[name] = etree.fromstring(self.parts[name], parser)
        return self._roots[name]

    def main_part(self, usual_name: str) -> str:
        return next(iter(self.related("", "officeDocument").values()), usual_name)

    def related(self, name: str, *kinds: str) -> dict[str, str]:
        """The parts of these kinds that a part refers to, by the id of the reference."""
        directory, file = posixpath.split(name)
        found = {}
        for relation in self.root(posixpath.join(directory, "_rels", f"{file}.rels")):
            if relation.get("Type", "").rpartition("/")[2] in kinds:
                target = posixpath.join("/", directory, unquote(relation.get("Target", "")))
                found[relation.get("Id")] = posixpath.normpath(target).lstrip("/")
        return found

    def related_roots(self, name: str, *kinds: str) -> list[Element]:
        return [self.root(part) for part in self.related(name, *kinds).values()]

    def packed(self) -> bytes:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in self.parts.items():
                is_parsed = name in self._roots
                edited = etree.tostring(self._roots[name], encoding="utf-8") if is_parsed else None
                archive.writestr(name, edited or content)
        return file.getvalue()


def each(parent: Element, *names: str) -> Iterator[Element]:
    """The descendants with these names. The tree may be changed meanwhile."""
    return iter(list(parent.iter(*(f"{{*}}{name}" for name in names))))


def find(parent: Element, *path: str) -> Element | None:
    return parent.find("/".join(f"{{*}}{name}" for name in path))


def attribute(element: Element | None, name: str) -> str:
    """The attribute's value, or "" if it or the element is missing. A namespaced one is first."""
    if element is None:
        return ""
    qualified = (value for key, value in element.items() if key.endswith(f"}}{name}"))
    return str(next(qualified, element.get(name, "")))


def is_on(value: str) -> bool:
    return value in ("1", "true", "on")


def create(beside: Element, *path: str, text: str = "") -> Element:
    """Nested elements in the namespace of `beside`, with the text in the innermost."""
    namespace = etree.QName(beside).namespace
    outermost = innermost = etree.Element(etree.QName(namespace, path[0]))
    for name in path[1:]:
        innermost = etree.SubElement(innermost, etree.QName(namespace, name))
    innermost.text = text
    return outermost


def plain_text(parent: Element) -> str:
    """The text in it on one line."""
    pieces = (
        element.text or "" if etree.QName(element).localname == "t" else " "
        for element in each(parent, "t", "p", "tab", "ptab", "br")
    )
    return " ".join("".join(pieces).split())
