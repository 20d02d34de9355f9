"""Gives a tool's caller as many lines of a file as it can take, and says where to go on."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.files.atomic import open_real, read_version
from agent_cli.files.documents import without_base64
from agent_cli.files.documents.document import DATA_ADVICE
from agent_cli.files.documents.formats import has_table_name
from agent_cli.files.secret_files import holds_private_key, is_secret
from agent_cli.files.streaming import Deadline, FileText
from agent_cli.tooling import file_versions
from agent_cli.tooling.context import current_call
from agent_cli.tooling.results import ToolResult
from agent_cli.util.secrets import redact
from agent_cli.util.text import pluralize

DEFAULT_LINE_COUNT = 500
MAX_PAGE_BYTES = 70_000

_ROOM_FOR_ALL = 10_000_000
_LONGEST_BASE64 = 5_000_000
_LINES_OF_A_LARGE_TABLE = 2_000
_PDF_MARKS = ("[Picture]", "[Drawing]", "[This page has no text", "[The font of this page")


def page_size(usual: int) -> int:
    """How many items to give: the usual number, or all to a reader with room for megabytes."""
    return sys.maxsize if current_call().result_bytes >= _ROOM_FOR_ALL else usual


def page_bytes() -> int:
    """Less than the reader can take, since a page that is cut would lose its middle."""
    return min(page_size(MAX_PAGE_BYTES), current_call().result_bytes * 4 // 5)


@dataclass
class _Page:
    lines: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    """The lines as the model reads them, without long base64 values."""
    next_line: int | None = None
    """None at the end of the file."""
    is_cut: bool = False
    """Its only line is too long for it."""


def read_lines(
    real: Path,
    name: str,
    start_line: int = 1,
    line_count: int | None = None,
    *,
    line_numbers: bool = False,
    render_html: bool = False,
) -> ToolResult:
    """What read_file gives for a text or a document. The caller has checked the real path."""
    try:
        # The version comes first, so that a change made during the read counts as unseen.
        with open_real(real) as stream:
            version = read_version(stream)
        text = FileText(real, name, render_html=render_html)
    except OSError as error:
        raise ToolError(f"Cannot read {name}: {error.strerror}.") from None
    deadline = Deadline()
    notes = []
    first = start_line or 1  # Models also count from 0.
    if first < 0:
        total = text.line_count(deadline)
        first = max(1, total + first + 1)
        notes.append(f"This starts at line {first} of {total}.")
    wanted = range(first, first + (line_count or page_size(DEFAULT_LINE_COUNT)))
    page = _fill_page(text, wanted, line_numbers, deadline)
    if first > 1 and not page.lines:
        total = text.line_count(deadline)
        raise ToolError(f"{name} ends at line {total}. Use a smaller start_line.")
    content = "".join(page.lines)
    # The user was asked only if the start of the file, as it is stored, shows a key.
    if holds_private_key(content.encode(errors="ignore")) and not _was_secret(real):
        raise ToolError(f"These lines of {name} hold a private key. Read the lines around them.")

    partial = ""
    if page.is_cut:
        partial = f"Line {first} is too long and was cut. The next is start_line={page.next_line}."
    elif page.next_line:
        more = f"There is more. Continue with start_line={page.next_line}."
        if line_count and page.next_line == wanted.stop:
            notes.append(more)
        else:
            partial = more
    notes = [*text.notes, *notes, *_advice(text, name, page, deadline)]
    file_versions.record_read(real, version, first, page.next_line)
    shown = "".join(page.shown)
    if not shown.strip():
        shown += "[These lines are blank.]" if shown else "[The file is empty.]"
    summary = pluralize(len(page.lines), "line")
    return ToolResult({"text": content}, shown, notes=notes, partial=partial, summary=summary)


def _fill_page(text: FileText, wanted: range, numbered: bool, deadline: Deadline) -> _Page:
    page = _Page()
    room = page_bytes()
    for number, line in _lines_from(text, wanted.start, max(room, _LONGEST_BASE64), deadline):
        if numbered:
            line = f"{number}\t{line}"
        shown = without_base64(line)
        size = len(shown.encode(errors="replace"))
        if number not in wanted or (size > room and page.lines):
            page.next_line = number
            break
        if size > room:
            start = redact(shown).encode(errors="replace")[:room].decode(errors="ignore")
            return _Page([start], [start], number + 1, is_cut=True)
        page.lines.append(line)
        page.shown.append(shown)
        room -= size
    return page


def _lines_from(
    text: FileText, first: int, max_length: int, deadline: Deadline
) -> Iterator[tuple[int, str]]:
    """The numbered lines. One that is over `max_length` comes in pieces with the same number."""
    number = 1
    for chunk in text.chunks(max_length, deadline):
        if number + (newlines := chunk.count("\n")) < first:
            number += newlines
            continue
        *lines, rest = chunk.split("\n")
        for line in lines:
            if number >= first:
                yield number, f"{line}\n"
            number += 1
        if rest:
            yield number, rest


def _was_secret(real: Path) -> bool:
    return is_secret(real, current_call().environment)


def _advice(text: FileText, name: str, page: _Page, deadline: Deadline) -> Iterator[str]:
    if text.kind == "PDF" and any(mark in line for line in page.lines for mark in _PDF_MARKS):
        yield "To see a page as a picture, call read_file with page_as_image."
    if page.next_line and (text.kind == "Excel" or has_table_name(name)):
        beyond = _lines_from(text, _LINES_OF_A_LARGE_TABLE, 1, deadline)
        if page.next_line <= DEFAULT_LINE_COUNT + 1 and next(beyond, None):
            yield f"This table is too large to count or add up by reading it. {DATA_ADVICE}"
