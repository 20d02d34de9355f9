"""The read_file tool, which asks for approval only when the file is a secret one."""

import io
import json
import sys
from collections.abc import Iterator
from typing import Annotated

from _limits import MAX_SCRIPT_CHARACTERS, for_script
from _reading import (
    MAX_EDITABLE_BYTES,
    NOT_UTF8,
    Deadline,
    FileText,
    first_bytes,
    read_image,
    replace_invalid,
)
from pydantic import Field

from agent_cli import Image, ToolError, tool
from agent_cli.files.atomic import version_of
from agent_cli.tooling import file_versions
from agent_cli.tooling.file_paths import is_secret, readable_path

MAX_BYTES = 70_000
DEFAULT_LINE_COUNT = 500


@tool(reads="path", mutates=False, confirm=is_secret)
def read_file(
    path: str,
    start_line: int = 1,
    line_count: Annotated[int, Field(ge=1)] | None = None,
    line_numbers: bool = False,
) -> dict[str, str] | Image:
    """Read a text file, a PDF, a .docx or an image.

    Args:
        path: Relative to the working directory.
        start_line: -20 reads the last 20 lines.
        line_count: 500 by default.
    """
    file = readable_path(path)
    if image := read_image(file):
        return image
    # The digest comes first, so that a change made during the read counts as unseen.
    digest = version_of(first_bytes(file, MAX_EDITABLE_BYTES + 1), file.stat().st_size)
    text = FileText(file, hide_base64=not for_script())
    deadline = Deadline()
    notes = []
    first = start_line or 1  # Models also count from 0.
    if first < 0:
        total = text.line_count(deadline)
        first = max(1, total + first + 1)
        notes.append(f"This starts at line {first} of {total}.")
    if for_script():
        wanted = range(first, first + (line_count or sys.maxsize))
        part, next_line = _read_all_lines(text, wanted, line_numbers, deadline)
    else:
        wanted = range(first, first + (line_count or DEFAULT_LINE_COUNT))
        part, next_line = _read_lines(text, wanted, line_numbers, deadline)
    if first > 1 and not part:
        total = text.line_count(deadline)
        raise ToolError(f"{path} ends at line {total}. Use a smaller start_line.")
    result = {"text": replace_invalid(part)}
    if result["text"] != part:
        notes.append(f"{path} {NOT_UTF8}")
    if next_line == first:
        next_line += 1
        notes.append(f"Line {first} is too long and was cut. The next is start_line={next_line}.")
    elif next_line:
        notes.append(f"There is more. Continue with start_line={next_line}.")
    if notes:
        result["note"] = " ".join(notes)
    file_versions.record_read(file, digest, first, next_line)
    return result


def _read_lines(
    text: FileText, wanted: range, numbered: bool, deadline: Deadline
) -> tuple[str, int | None]:
    """The wanted lines that fit, and the number of the next line, or None at the file's end."""
    pieces: list[str] = []
    size = 0
    for number, shown in _pieces(text, wanted.start, numbered, deadline):
        size += len(json.dumps(replace_invalid(shown), ensure_ascii=False).encode())
        if number not in wanted or size > MAX_BYTES:
            return "".join(pieces), number
        pieces.append(shown)
    return "".join(pieces), None


def _read_all_lines(
    text: FileText, wanted: range, numbered: bool, deadline: Deadline
) -> tuple[str, int | None]:
    """Like `_read_lines`, but raises ToolError if the lines do not all fit."""
    lines = io.StringIO()
    for number, piece in _pieces(text, wanted.start, numbered, deadline):
        if number not in wanted:
            return lines.getvalue(), number
        lines.write(piece)
        if lines.tell() > MAX_SCRIPT_CHARACTERS:
            raise ToolError(
                f"The text passes {MAX_SCRIPT_CHARACTERS:,} characters in line {number}. "
                "Read it in parts, with start_line and line_count."
            )
    return lines.getvalue(), None


def _pieces(
    text: FileText, first: int, numbered: bool, deadline: Deadline
) -> Iterator[tuple[int, str]]:
    """The pieces of the lines as they are shown, each with the number of its line."""
    starts_line = True
    for number, piece in text.lines_from(first, deadline):
        yield number, f"{number}\t{piece}" if numbered and starts_line else piece
        starts_line = piece.endswith("\n")
