"""The visible text of an HTML page, with the line of the file that each part starts on."""

import re
from html.parser import HTMLParser

from bs4.dammit import EncodingDetector

from agent_cli.files.documents import DocumentError

_INVISIBLE = re.compile("script|style|svg|template")
_CELL = re.compile("td|th")
_HEADING = re.compile("h[1-6]|title")
_BLOCK = re.compile(
    "address|article|aside|blockquote|body|br|button|caption|d[dlt]|details|div|fieldset|figcaption"
    "|figure|footer|form|h[1-6r]|header|li|main|nav|[ou]l|option|p|pre|section|summary|table|title"
    "|tr"
)


def declared_encoding(data: bytes) -> str | None:
    """The encoding that the page names, if Python knows it and it can be right."""
    name = EncodingDetector.find_declared_encoding(data, is_html=True)
    try:
        # The declaration was read as ASCII, so an encoding such as UTF-16 is not the page's.
        return name if name and b"<meta>".decode(name, "replace") == "<meta>" else None
    except (LookupError, ValueError):
        return None


def visible_lines(html: str) -> list[tuple[int, str]]:
    """A numbered line for each block, such as a paragraph or a table row. Headings start with #."""
    parser = _TextParser()
    try:
        parser.feed(html)
        parser.close()
    except (AssertionError, ValueError):  # How HTMLParser refuses a malformed `<![` or `&#`.
        raise DocumentError("Its HTML is malformed. Save it again from a browser.") from None
    parser.end_line()
    return parser.lines


class _TextParser(HTMLParser):
    """Collects the text. Beautiful Soup would not tell which line a piece of text is on."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[int, str]] = []
        self._pieces: list[str] = []
        self._line_number = 0
        self._prefix = ""
        self._invisible_depth = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if _INVISIBLE.fullmatch(tag):
            self._invisible_depth += 1
        elif _CELL.fullmatch(tag) and self._pieces:
            self._pieces.append(" | ")
        elif _BLOCK.fullmatch(tag):
            self.end_line()
            self._prefix = "# " if _HEADING.fullmatch(tag) else ""

    def handle_endtag(self, tag: str) -> None:
        if _INVISIBLE.fullmatch(tag):
            self._invisible_depth = max(0, self._invisible_depth - 1)
        elif _BLOCK.fullmatch(tag):
            self.end_line()
            self._prefix = ""

    def handle_data(self, data: str) -> None:
        if self._invisible_depth or (not self._pieces and not data.strip()):
            return
        if not self._pieces:
            leading_space = data[: len(data) - len(data.lstrip())]
            self._line_number = self.getpos()[0] + leading_space.count("\n")
        self._pieces.append(data)

    def end_line(self) -> None:
        if self._pieces:
            text = " ".join("".join(self._pieces).split())
            self.lines.append((self._line_number, self._prefix + text))
            self._pieces = []
