"""Lays out streaming text as finished rows and a short unfinished rest, in linear time.

A step is taken only once all that it depends on has arrived, so the rows are the same however the
stream was cut. Rows are finished early, because a resize can repeat what is still being redrawn.
"""

import re
from copy import copy
from dataclasses import field, replace

from rich.cells import cell_len, chop_cells
from rich.text import Text

from agent_cli.terminal.render import markdown
from agent_cli.terminal.render.painter import Painter, hanging
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import printable

_MAX_UNFINISHED = 3000
_LINE_HEAD_LENGTH = 80  # This many characters decide what kind of line it is.
_MAX_UNFINISHED_CODE = 1000
_RULE_WIDTH = 40
_WORD = re.compile(r"\n|( *)([^ \n]*)")


@quick_dataclass
class _Line:
    """A line that is being wrapped."""

    margin: Text
    """The bullet, number or indent to the left of its next row."""
    style: str = ""
    row: Text = field(default_factory=Text)
    """The row that is not yet full."""


@quick_dataclass
class _Fence:
    """A code block that has not been closed yet."""

    margin: Text
    closing: re.Pattern[str]
    highlighter: markdown.Highlighter


class Flow:
    """Wraps plain text as it arrives.

    Each step of the layout returns its rows, or None if it must wait for more text. No step changes
    a field in place, so `unfinished` can look ahead on a shallow copy.
    """

    _margin = Text()
    _style = ""

    def __init__(self, painter: Painter) -> None:
        self._painter = painter
        self._arrived: list[str] = []
        self._rest = ""
        self._line: _Line | None = None
        self._has_rows = False
        self._needs_blank_row = False
        self._has_ended = False

    def feed(self, text: str) -> None:
        """Add text. It is laid out by `take`, once for each frame."""
        self._arrived.append(text)

    def take(self, *, final: bool = False) -> list[str]:
        """The rows that can no longer change."""
        text = "".join(self._arrived)
        self._arrived = ["\r"] if text.endswith("\r") and not final else []
        text = printable(text.removesuffix("\r")).replace("\t", " " * 4)
        rows = []
        for start in range(0, len(text), _MAX_UNFINISHED):
            self._rest += text[start : start + _MAX_UNFINISHED]
            rows += self._advance()
        return rows + self._end() if final else rows

    def unfinished(self) -> list[str]:
        """The rows that would follow if the text ended here."""
        return copy(self)._end()

    def _end(self) -> list[str]:
        self._has_ended = True
        if (self._rest or self._line) and not self._rest.endswith("\n"):
            self._rest += "\n"
        return self._advance()

    def _advance(self) -> list[str]:
        rows: list[str] = []
        while True:
            more = self._continue_line(self._line) if self._line else self._begin_line()
            if more is None:
                return rows
            if more:
                if self._needs_blank_row:
                    rows += self._paint(self._margin)
                rows += more
                self._has_rows = True
                self._needs_blank_row = False

    def _begin_line(self) -> list[str] | None:
        """Take a step at the start of a line."""
        if blank := re.match(r"(?: *\n)+", self._rest):
            self._split_off(blank.end())
            self._needs_blank_row = self._has_rows
            return []
        if not self._rest.strip(" "):
            return None
        return self._begin_text()

    def _begin_text(self) -> list[str] | None:
        self._line = _Line(self._margin, self._style)
        return []

    def _continue_line(self, line: _Line) -> list[str] | None:
        """Wrap as much more of the open line as can no longer change."""
        source = self._rest[:_MAX_UNFINISHED]
        length = self._stable_length(source)
        is_overlong = len(self._rest) > len(source)
        if not length and (self._has_ended or is_overlong):
            # It cannot wait any longer, so it is read as if its paragraph ended here.
            whole_words = source[: source.rfind(" ")] if is_overlong else source
            length = self._stable_length((whole_words or source) + "\n\n")
        line_ends = self._rest.startswith("\n", length)
        if not (length or line_ends):
            return None
        text = line.row + self._styled(redact(self._split_off(length)))
        if line_ends:
            self._split_off(1)
        width = max(self._painter.console.width - line.margin.cell_len, 2)
        rows = list(text.divide(_row_starts(text.plain, width)))
        open_row = Text() if line_ends else rows.pop()
        margin = line.margin
        painted = []
        for row in rows:
            row.rstrip()
            row.stylize_before(line.style)
            painted += self._paint(Text.assemble(margin, row))
            margin = _continuation_margin(margin)
        self._line = None if line_ends else replace(line, margin=margin, row=open_row)
        return painted

    def _stable_length(self, source: str) -> int:
        line, end, _ = source.partition("\n")
        return len(line if end else line.rpartition(" ")[0].rstrip(" "))

    def _styled(self, source: str) -> Text:
        return Text(source)

    def _paint(self, text: Text) -> list[str]:
        return self._painter.unwrapped(text) or [""]

    def _split_off(self, length: int) -> str:
        """Remove and return the next characters of the text that is not laid out yet."""
        head = self._rest[:length]
        self._rest = self._rest[length:]
        return head


class ReasoningFlow(Flow):
    """Wraps the model's reasoning, dimmed and with a bar to its left."""

    _margin = Text("│ ", "dim")
    _style = "dim"


class MarkdownFlow(Flow):
    """Lays out Markdown. It keeps line breaks and list numbers as they were written."""

    _fence: _Fence | None = None
    _table: tuple[str, ...] = ()

    def unfinished(self) -> list[str]:
        if self._fence:
            return (
                self._painter.lines(Text(self._rest[-_MAX_UNFINISHED_CODE:])) if self._rest else []
            )
        return super().unfinished()

    def _stable_length(self, source: str) -> int:
        return markdown.stable_length(source)

    def _styled(self, source: str) -> Text:
        return markdown.inline(source)

    def _begin_line(self) -> list[str] | None:
        if self._fence:
            return self._code(self._fence)
        return self._table_row() if self._table else super()._begin_line()

    def _begin_text(self) -> list[str] | None:
        head = self._next_line(_LINE_HEAD_LENGTH)
        if head is None:
            return None
        if head.lstrip(" ").startswith(("$$", "\\[")):
            source = self._rest[:_MAX_UNFINISHED]
            if block := markdown.FORMULA_BLOCK.match(source):
                return self._formula(self._split_off(block.end()), block[1])
            if not (self._has_ended or source != self._rest or re.search(r"\n *\n", source)):
                return None
        return self._begin_block(head)

    def _begin_block(self, head: str) -> list[str] | None:
        """Start a code block, a table, a rule or a line of text."""
        length, margin, style = markdown.line_start(head)
        if "|" in head or head.startswith(("```", "~~~"), length):
            line = self._next_line()
            if line is None:
                return None
            if self._is_whole(line):
                if fence := markdown.FENCE.fullmatch(line, length):
                    self._split_off(len(line) + 1)
                    return self._open_fence(margin, *fence.groups())
                second = self._next_line(start=len(line) + 1)
                if second is None:
                    return None
                if markdown.is_table_rule(second) and self._is_whole(f"{line}\n{second}"):
                    self._split_off(len(line) + len(second) + 2)
                    self._table = line, second
                    return []
        if markdown.RULE.fullmatch(head) and self._is_whole(head):
            self._split_off(len(head) + 1)
            return self._rule(Text())
        self._split_off(length)
        self._line = self._open_line(margin, style)
        return []

    def _formula(self, source: str, latex: str) -> list[str]:
        text = markdown.formula(redact(latex))
        if text is None:
            return self._painter.lines(Text(redact(source).rstrip()))
        return self._painter.lines(hanging(Text("  "), Text(text)))

    def _open_line(self, margin: Text, style: str) -> _Line:
        """Start a line. However deep a list or quote is, half the width is left for its text."""
        max_margin = self._painter.console.width // 2
        indent = len(margin) - len(margin.plain.lstrip(" "))
        margin = margin[min(max(len(margin) - max_margin, 0), indent) :]
        if len(margin) > max_margin:
            return _Line(Text(), style, row=margin)
        return _Line(margin, style)

    def _next_line(self, limit: int = _MAX_UNFINISHED, start: int = 0) -> str | None:
        """A line, or its first `limit` characters. None until they have arrived."""
        line, end, _ = self._rest[start : start + limit + 1].partition("\n")
        return line[:limit] if end or len(line) > limit or self._has_ended else None

    def _is_whole(self, line: str) -> bool:
        return self._rest.startswith("\n", len(line))

    def _table_row(self) -> list[str] | None:
        """Collect a row, or draw the table. Widths need every row, so a long one is split."""
        line = self._next_line()
        if line is None:
            return None
        lines = self._table
        self._table = ()
        if "|" in line and self._is_whole(line):
            if sum(map(len, lines[2:])) < _MAX_UNFINISHED:
                self._split_off(len(line) + 1)
                self._table = (*lines, line)
                return []
            self._table = lines[:2]
        return self._painter.lines(markdown.table(list(lines), self._painter.console.width))

    def _open_fence(self, margin: Text, mark: str, info: str) -> list[str]:
        blank = "[ >]" if "▌" in margin else " "
        closing = re.compile(rf"^{blank}{{0,{len(margin) + 3}}}{mark}{mark[0]}* *\n", re.MULTILINE)
        language = next(iter(info.split()), "")
        self._fence = _Fence(_continuation_margin(margin), closing, markdown.Highlighter(language))
        return self._rule(margin, info.strip())

    def _code(self, fence: _Fence) -> list[str] | None:
        closing = fence.closing.search(self._rest)
        code = self._split_off(closing.start() if closing else self._rest.rfind("\n") + 1)
        if code:
            rows = self._painter.unwrapped(fence.highlighter.highlight(code))
            return rows + [""] * (code.count("\n") - len(rows))
        if not closing:
            return None
        self._split_off(len(closing[0]))
        self._fence = None
        return self._rule(fence.margin)

    def _rule(self, margin: Text, label: str = "") -> list[str]:
        rule = f"{margin}── {label} " if label else margin.plain
        width = min(_RULE_WIDTH, self._painter.console.width)
        return self._painter.lines(Text(rule.ljust(width, "─"), "dim"))


def _continuation_margin(margin: Text) -> Text:
    """The margin of a line's later rows, in which only the bars are repeated."""
    return Text(re.sub("[^▌│]", " ", margin.plain), margin.style)


def _row_starts(text: str, width: int) -> list[int]:
    """The offsets at which to wrap. Unlike Rich's, they stay the same when text is appended."""
    starts: list[int] = []
    used = 0
    for found in _WORD.finditer(text):
        if found[0] == "\n":
            starts.append(found.end())
            used = 0
        elif not found[2]:
            continue
        elif used + cell_len(found[0]) <= width:
            used += cell_len(found[0])
        else:
            position = found.start(2)
            if position:
                starts.append(position)
            *full_rows, last_row = chop_cells(found[2], width)
            for row in full_rows:
                position += len(row)
                starts.append(position)
            used = cell_len(last_row)
    return starts
