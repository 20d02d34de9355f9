"""Shows how two texts differ, in time that stays short for long, repetitive files."""

import difflib
import re

from agent_cli.files.lookalikes import common_prefix_length

CONTEXT_LINES = 3
MAX_DIFF_LINES = 2000
DIFF_WINDOW_LINES = 200


def unified_diff(name: str, before: str, after: str) -> str:
    old = _diff_lines(before)
    new = _diff_lines(after)
    # difflib takes minutes over a long, repetitive file. So it gets only the part that differs,
    # and a long part in windows, which gives a diff that is correct but may not be the shortest.
    head = max(0, common_prefix_length(old, new) - CONTEXT_LINES)
    tail = max(0, common_prefix_length(old[head:][::-1], new[head:][::-1]) - CONTEXT_LINES)
    old = old[: len(old) - tail]
    new = new[: len(new) - tail]
    end = max(len(old), len(new))
    size = MAX_DIFF_LINES if end - head <= MAX_DIFF_LINES else DIFF_WINDOW_LINES
    hunks: list[str] = []
    for start in range(head, end, size):
        window = slice(start, start + size)
        lines = list(difflib.unified_diff(old[window], new[window], n=CONTEXT_LINES))
        offsets = {"-": min(start, len(old)), "+": min(start, len(new))}
        hunks += [_shift_hunk_header(line, offsets) for line in lines[2:]]
    if not hunks:
        return f"No line of {name} changes."
    return "".join([f"--- {name}\n+++ {name}\n", *hunks])


def _diff_lines(text: str) -> list[str]:
    *complete, rest = text.split("\n")
    lines = [f"{line}\n" for line in complete]
    if rest:
        lines.append(f"{rest}\n\\ No newline at end of file\n")
    return lines


def _shift_hunk_header(line: str, offsets: dict[str, int]) -> str:
    if not line.startswith("@@"):
        return line
    return re.sub(r"([-+])(\d+)", lambda at: f"{at[1]}{int(at[2]) + offsets[at[1]]}", line)
