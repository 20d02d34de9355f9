"""Draws unified diffs with colour and line numbers, and lists of changed files."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import chop_cells
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from agent_cli.terminal.render.painter import displayable, hanging
from agent_cli.undo.diffs import ChangedFile, display_name
from agent_cli.util.text import pluralize

_HUNK_HEADER = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_SIGN_STYLES = {"+": "green", "-": "red", " ": "none"}
_KIND_STYLES = {"added": "green", "deleted": "red", "changed": "yellow", "renamed": "cyan"}
_MIN_TEXT_WIDTH = 8


class _Line(NamedTuple):
    text: str
    style: str
    gutter: str | None = None
    """The line number. None for a line that is outside the hunks, such as a file's name."""
    sign: str = " "


class DiffView:
    """A Rich renderable for a unified diff. Text that is not a diff is shown as it is.

    A removed line has its number in the old file, and any other line its number in the new one.
    """

    def __init__(self, diff: str, *, indent: str = "", known_name: object = None) -> None:
        """`known_name` is a file name that is on the screen already, and needs no heading."""
        self._indent = indent
        self._lines = list(_parse(displayable(diff).removesuffix("\n").split("\n")))
        if self._lines[0] == (known_name, "bold", None, " "):
            del self._lines[0]

    def shorten(self, max_lines: int) -> int:
        """Keep only the first lines, and return how many were dropped."""
        dropped = max(len(self._lines) - max_lines, 0)
        del self._lines[max_lines:]
        return dropped

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        digits = max((len(line.gutter or "") for line in self._lines), default=0)
        dim = console.get_style("dim")
        for line in self._lines:
            style = console.get_style(line.style)
            gutter = "" if line.gutter is None else f"{line.gutter:>{digits}} "
            sign = "" if line.gutter is None else line.sign
            width = options.max_width - len(self._indent + gutter + sign)
            for row in chop_cells(line.text.expandtabs(4), max(width, _MIN_TEXT_WIDTH)) or [""]:
                yield Segment(self._indent)
                yield Segment(gutter, dim)
                yield Segment(sign + row, style)
                yield Segment.line()
                gutter = " " * len(gutter)
                sign = " " * len(sign)


def has_hunks(text: str) -> bool:
    """Whether the text is a unified diff, rather than some other preview."""
    return any(_HUNK_HEADER.match(line) for line in text.split("\n"))


def changed_files_block(files: Sequence[ChangedFile], max_files: int) -> list[RenderableType]:
    """A line with the totals, and a line for each of the first files."""
    added = sum(file.lines_added or 0 for file in files)
    removed = sum(file.lines_removed or 0 for file in files)
    heading = Text(f"{pluralize(len(files), 'file')} changed", "bold")
    block: list[RenderableType] = [Text.assemble(heading, _line_counts(added, removed))]
    for file in files[:max_files]:
        name = display_name(file.path)
        if file.old_path:
            name = f"{display_name(file.old_path)} → {name}"
        counts = _line_counts(file.lines_added, file.lines_removed)
        kind = Text(f"  {file.kind:<8} ", _KIND_STYLES[file.kind])
        block.append(hanging(kind, Text.assemble(name, counts)))
    if len(files) > max_files:
        block.append(Text(f"  … and {len(files) - max_files:,} more; /diff lists them all", "dim"))
    return block


def _line_counts(added: int | None, removed: int | None) -> Text:
    if not (added or removed):
        return Text()
    return Text.assemble("  ", (f"+{added:,}", "green"), " ", (f"-{removed:,}", "red"))


def _parse(lines: list[str]) -> Iterator[_Line]:
    index = 0
    follows_a_hunk = False
    while index < len(lines):
        line = lines[index]
        index += 1
        header = _HUNK_HEADER.match(line)
        if header:
            if follows_a_hunk:
                yield _Line("", "dim", gutter="⋮")
            hunk = list(_parse_hunk(header, lines, index))
            index += len(hunk)
            yield from hunk
        elif line.startswith("--- ") and lines[index : index + 1] == [f"+++ {line[4:]}"]:
            index += 1
            yield _Line(line[4:], "bold")
        elif line.startswith(("--- ", "+++ ")):
            yield _Line(line, "bold")
        else:
            # A plugin's preview may mark its lines as a diff does, without any hunk header.
            yield _Line(line, _SIGN_STYLES.get(line[:1], "none"))
        follows_a_hunk = bool(header)


def _parse_hunk(header: re.Match[str], lines: list[str], start: int) -> Iterator[_Line]:
    """The hunk's lines. They are counted, since a removed `-- x` looks like a file's header."""
    old_number = int(header[1])
    new_number = int(header[3])
    old_end = old_number + int(header[2] or 1)
    new_end = new_number + int(header[4] or 1)
    for index in range(start, len(lines)):
        line = lines[index]
        sign = line[:1] or " "
        if sign == "\\":  # "\ No newline at end of file"
            yield _Line(line[1:], "dim", "", sign)
            continue
        if sign not in _SIGN_STYLES or (old_number >= old_end and new_number >= new_end):
            return
        number = old_number if sign == "-" else new_number
        yield _Line(line[1:], _SIGN_STYLES[sign], str(number), sign)
        if sign != "+":
            old_number += 1
        if sign != "-":
            new_number += 1
