"""Turns Rich renderables into styled lines that are safe to write to a terminal."""

import os
import re
from contextlib import suppress
from typing import TextIO
from urllib.parse import quote

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text

from agent_cli.util.secrets import redact
from agent_cli.util.text import printable

_URL = re.compile(
    r"https?://(?:[^\s<>\"`()\\\u3000-\u303f\uff00-\uffef]|\([^\s()]*\))+(?<![.,;:!?'*\]])"
)
_LINK_CODE = re.compile(r"\x1b\]8;;[^\x1b]*\x1b\\")
_MAX_LINK_LENGTH = 2000  # Terminals ignore longer ones.


def displayable(text: str) -> str:
    """Outside text with keys masked and control characters escaped, before it is wrapped."""
    return printable(redact(text))


def linked(text: Text) -> Text:
    """Make each URL in the text a link, so that a link always leads where it says."""
    for url in _URL.finditer(text.plain):
        text.stylize(Style(underline=True, link=url[0]), *url.span())
    return text


def file_link(path: str) -> Text:
    """The absolute path of a file that we saved, as a link."""
    url = f"file://{quote(os.fsencode(path))}"
    return Text.assemble((displayable(path), Style(underline=True, link=url)))


def without_links(line: str) -> str:
    """A painted line for prompt-toolkit, which does not know the codes of links."""
    return _LINK_CODE.sub("", line)


def hanging(mark: Text, body: RenderableType) -> Table:
    """The body, wrapped to the right of the mark."""
    if isinstance(body, Text):
        body.expand_tabs(4)  # A table would measure a tab as no width at all.
    grid = Table.grid()
    grid.add_column(width=mark.cell_len, no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(mark, body)
    return grid


class Painter:
    """Renders at a terminal's width. No key or escape sequence from outside gets through."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self.console = Console(file=terminal, markup=False, emoji=False, highlight=False)
        self.measure()

    def measure(self) -> None:
        """Read the terminal's size. Rich would ask descriptors that no longer lead to it."""
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self._terminal.fileno())
            self.console.size = (columns or 80, rows or 24)

    def lines(self, renderable: RenderableType) -> list[str]:
        """Render as wrapped lines, without trailing blanks."""
        rendered = self.console.render_lines(renderable, pad=False)
        return [self._line(segments) for segments in rendered]

    def unwrapped(self, renderable: RenderableType) -> list[str]:
        """Render without wrapping, so that code which is copied has no added line breaks."""
        options = self.console.options.update(no_wrap=True, overflow="ignore")
        rendered = Segment.split_lines(self.console.render(renderable, options))
        return [self._line(segments) for segments in rendered]

    def _line(self, segments: list[Segment]) -> str:
        while segments and not segments[-1].text.strip():
            segments.pop()
        if segments:
            segments[-1] = Segment(segments[-1].text.rstrip(), segments[-1].style)
        # Only the terminal's own 16 colours, which suit both dark and light themes.
        colours = ColorSystem.STANDARD if self.console.color_system else None
        parts = []
        for text, style, _ in Segment.simplify(segments):
            text = displayable(text)
            if style and colours:
                look = (style.without_color if self.console.no_color else style).update_link()
                text = _with_link(look.render(text, color_system=colours), style.link)
            parts.append(text)
        return "".join(parts)


def _with_link(text: str, url: str | None) -> str:
    """Wrap the text in OSC 8. Only printable ASCII is put in the code, so nothing can end it."""
    if not url or len(url) > _MAX_LINK_LENGTH or displayable(url) != url:
        return text
    target = quote(url, safe="%/:?#[]@!$&'()*+,;=")
    return f"\x1b]8;;{target}\x1b\\{text}\x1b]8;;\x1b\\"
