"""A tool that asks for consent only for some arguments."""

import json
from typing import Annotated

from _reading import numbered_lines
from _workdir import Deadline, holds_secrets
from pydantic import Field

from agent_cli import ToolError, tool

MOST_BYTES = 70_000


@tool(mutates=False, confirm=holds_secrets)
def read_file(
    path: str,
    start_line: Annotated[int, Field(ge=0)] = 1,
    line_count: Annotated[int, Field(ge=1)] = 500,
) -> dict[str, str]:
    """Read a text file.

    Args:
        path: Relative to the working directory.
    """
    start_line = start_line or 1  # Models also count from 0.
    pieces: list[str] = []
    size = number = 0
    for number, piece in numbered_lines(path, Deadline()):
        if number < start_line:
            continue
        size += len(json.dumps(piece, ensure_ascii=False).encode())
        if number >= start_line + line_count or size > MOST_BYTES:
            note = f"There is more. Continue with start_line={number}."
            if number == start_line:
                note = (
                    f"Line {number} is too long and was cut. The next is start_line={number + 1}."
                )
            return {"text": "".join(pieces), "note": note}
        pieces.append(piece)
    if start_line > max(number, 1):
        raise ToolError(f"{path} ends at line {number}. Use a smaller start_line.")
    return {"text": "".join(pieces)}
