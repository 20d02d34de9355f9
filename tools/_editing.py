"""Changes a text file: the diff to ask with, and an atomic write that keeps the file's form."""

import difflib
import os
import re
import shutil
import threading
import uuid
from dataclasses import dataclass
from itertools import chain, repeat

from _paths import readable, shown, writable
from _reading import BOM, first_bytes, plain, refuse_binary

from agent_cli import ToolError

LARGEST_FILE = 5_000_000
CONTEXT_LINES = 3
LINE_END = re.compile(r"\r\n?|\n")

ONE_AT_A_TIME = threading.Lock()
"""Subagents run side by side, and two changes to a file must not undo each other."""


def stored_text(path: str) -> str:
    writable(path)
    file = readable(path)
    refuse_binary(file, first_bytes(file))
    if file.stat().st_size > LARGEST_FILE:
        raise ToolError(f"{path} has over {LARGEST_FILE:,} bytes. Change it with another program.")
    if not os.access(file, os.W_OK):
        raise ToolError(f"{path} is read-only. Ask the user to make it writable.")
    try:
        return file.read_bytes().decode()
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text. Convert it to UTF-8 first.") from None


def splice(stored: str, start: int, stop: int, new: str) -> str:
    """Replace a slice of `plain(stored)`. Lines outside it keep their ends, even mixed ones."""
    text, new, ends = plain(stored), plain(new), LINE_END.findall(stored)
    new_ends = chain(
        ends[: text.count("\n", 0, start)],
        repeat(ends[0] if ends else "\n", new.count("\n")),
        ends[text.count("\n", 0, stop) :],
    )
    mark = BOM if stored.startswith(BOM) else ""
    return mark + re.sub("\n", lambda _: next(new_ends), text[:start] + new + text[stop:])


@dataclass(frozen=True)
class Change:
    path: str
    before: str
    after: str

    def diff(self) -> str:
        old, new = _lines(self.before), _lines(self.after)
        # difflib takes minutes over a long, repetitive file, so it gets only the part that differs.
        head = _spare_lines(old, new)
        tail = _spare_lines(old[head:][::-1], new[head:][::-1])
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        name = shown(writable(self.path))
        lines = difflib.unified_diff(old, new, name, name, n=CONTEXT_LINES)
        return "".join(_renumbered(line, head) for line in lines) or f"No line of {name} changes."

    def save(self) -> None:
        file = writable(self.path)
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("xb") as stream:
                if file.exists():
                    shutil.copymode(file, draft)
                stream.write(self.after.encode())
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def _lines(stored: str) -> list[str]:
    *whole, rest = plain(stored).split("\n")
    unended = [f"{rest}\n\\ No newline at end of file\n"] if rest else []
    return [f"{line}\n" for line in whole] + unended


def _spare_lines(old: list[str], new: list[str]) -> int:
    """How many leading lines are the same in both, and not needed as context."""
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return max(0, next(differing, min(len(old), len(new))) - CONTEXT_LINES)


def _renumbered(line: str, offset: int) -> str:
    if not line.startswith("@@"):
        return line
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + offset), line)
