"""A tool that asks for consent only for some arguments."""

import json
from typing import Annotated

from _paths import holds_secrets, readable
from _reading import NOT_UTF8, Deadline, FileText, image_in, marked
from pydantic import Field

from agent_cli import Image, ToolError, tool

MOST_BYTES = 70_000


@tool(mutates=False, confirm=holds_secrets)
def read_file(
    path: str, start_line: int = 1, line_count: Annotated[int, Field(ge=1)] = 500
) -> dict[str, str] | Image:
    """Read a text file, a PDF or an image.

    Args:
        path: Relative to the working directory.
        start_line: -20 reads the last 20 lines.
    """
    file = readable(path)
    if image := image_in(file):
        return image
    text, deadline, notes = FileText(file), Deadline(), []
    first = start_line or 1  # Models also count from 0.
    if first < 0:
        total = text.line_count(deadline)
        first = max(1, total + first + 1)
        notes.append(f"This starts at line {first} of {total}.")
    part, more = _part(text, first, line_count, deadline)
    if first > 1 and not part:
        raise ToolError(
            f"{path} ends at line {text.line_count(deadline)}. Use a smaller start_line."
        )
    if marked(part) != part:
        notes.append(f"{path} {NOT_UTF8}")
    if more == first:
        notes.append(f"Line {more} is too long and was cut. The next is start_line={more + 1}.")
    elif more:
        notes.append(f"There is more. Continue with start_line={more}.")
    return {"text": marked(part)} | ({"note": " ".join(notes)} if notes else {})


def _part(text: FileText, first: int, count: int, deadline: Deadline) -> tuple[str, int | None]:
    """The lines that fit, and the number of the first that did not."""
    pieces: list[str] = []
    size = 0
    for number, piece in text.lines_from(first, deadline):
        size += len(json.dumps(marked(piece), ensure_ascii=False).encode())
        if number >= first + count or size > MOST_BYTES:
            return "".join(pieces), number
        pieces.append(piece)
    return "".join(pieces), None
