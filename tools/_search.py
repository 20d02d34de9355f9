"""Counts all the matches of a pattern, and keeps the first and the last."""

import re
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import _ripgrep
from _paths import shown
from _reading import Deadline, LimitError, Text
from _tree import matching_files

from agent_cli import ToolError

EXCERPT_LENGTH = 300

_MATCH = re.compile(rb"\d+:(\d+):")
_NUMBER = re.compile(rb"\d+")


class Search:
    """What it has found stays valid when a step raises LimitError."""

    def __init__(self, pattern: str, context: int, each_end: int) -> None:
        self.each_end = each_end
        self.total = 0
        self.skipped: list[str] = []
        self.last_failure = ""
        self._pattern, self._context = pattern, context
        self._starts: list[tuple[int, Path]] = []
        self._first: list[bytes] = []
        self._last: deque[bytes] = deque(maxlen=each_end * (2 * context + 1))

    def directory(self, top: Path, glob: str) -> None:
        """Counts in every file, and reads only those that hold the first and last matches."""
        deadline = Deadline()
        counts, self.skipped = matching_files(self._pattern, top, glob, deadline)
        in_time = deadline.left() > 0
        files = [file for file, _ in counts]
        sums = list(accumulate((count for _, count in counts), initial=0))
        head = min(bisect_left(sums, self.each_end), len(files))
        tail = max(head, bisect_right(sums, sums[-1] - self.each_end) - 1)
        self.total = sums[tail] - sums[head]
        self.read(files[:head] + files[tail:])
        if not in_time:
            deadline.check()

    def read(self, files: list[Path]) -> None:
        """Searches the text that read_file gives, so that the line numbers are the same."""
        deadline, seen = Deadline(), 0
        blocks = self._joined(files, deadline)
        for row in _ripgrep.rows(self._pattern, self._context, blocks, deadline):
            if _MATCH.match(row):
                seen += 1
                self.total += 1
            (self._first if seen <= self.each_end else self._last).append(row)

    def _joined(self, files: list[Path], deadline: Deadline) -> Iterator[str]:
        """The files as one text, which spares a process for each."""
        start = 1
        for file in files:
            self._starts.append((start, file))
            block = "\n"
            try:
                for block in Text(file).blocks(deadline):
                    start += block.count("\n")
                    yield block
            except LimitError:
                raise
            except (ToolError, OSError) as error:
                self.last_failure = str(error)
                self.skipped.append(shown(file))
            if not block.endswith("\n"):
                start += 1
                yield "\n"

    def lines(self) -> list[str]:
        """`FILE:LINE: TEXT` for a match, and `FILE-LINE- TEXT` for a line near one."""
        rows = {self._place(row): row for row in (*self._first, *self._last)}
        matches = [place for place, row in rows.items() if _MATCH.match(row)]
        kept = {*matches[: self.each_end], *matches[-self.each_end :]}
        around = range(-self._context, self._context + 1)
        wanted = {(file, number + step) for file, number in kept for step in around}
        return [_line(*place, row) for place, row in rows.items() if place in wanted]

    def _place(self, row: bytes) -> tuple[Path, int]:
        number = int(_NUMBER.findall(row, 0, 20)[0])
        start, file = self._starts[bisect_right(self._starts, number, key=lambda s: s[0]) - 1]
        return file, number - start + 1


def _line(file: Path, number: int, row: bytes) -> str:
    if match := _MATCH.match(row):
        mark, text, column = ":", row[match.end() :], int(match[1]) - 1
    else:
        mark, text, column = "-", row.partition(b"-")[2], 0
    line = text.rstrip(b"\r\n").decode(errors="surrogateescape")
    if len(line) > EXCERPT_LENGTH:
        start = max(0, len(text[:column].decode(errors="surrogateescape")) - EXCERPT_LENGTH // 3)
        line = f"…{line[start : start + EXCERPT_LENGTH]}…"
    return f"{shown(file)}{mark}{number}{mark} {line}"
