"""Reads text files of any size in bounded memory."""

from collections.abc import Iterator
from pathlib import Path

from _workdir import Deadline, inside

from agent_cli import ToolError

PIECE_LENGTH = 10_000


def text_file(path: str | Path) -> Path:
    """The real location of a regular file that is not binary."""
    file = inside(path)
    if not file.exists():
        raise ToolError(f"{path} does not exist. List the files to find the right name.")
    if file.is_dir():
        raise ToolError(f"{path} is a directory. Name a file in it.")
    # Opening a named pipe or a device can block for ever.
    if not file.is_file():
        raise ToolError(f"{path} is a pipe, socket or device. Name a regular file.")
    with file.open("rb") as stream:
        if b"\0" in stream.read(8192):
            raise ToolError(f"{path} is binary or UTF-16. Convert it to UTF-8 text first.")
    return file


def numbered_lines(path: str | Path, deadline: Deadline) -> Iterator[tuple[int, str]]:
    """Lines with plain line ends. A long one comes in several pieces under the same number."""
    with text_file(path).open(encoding="utf-8-sig", errors="replace") as stream:
        number = 1
        while piece := stream.readline(PIECE_LENGTH):
            deadline.check()
            yield number, piece
            number += piece.endswith("\n")
