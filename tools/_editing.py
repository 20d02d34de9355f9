"""Changes a text file: the diff for approval, and an atomic write that keeps the file's format."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import _seen
from _lookalikes import common_prefix_length
from _paths import display_path, readable_path, writable_path
from _reading import BOM, MAX_EDITABLE_BYTES, first_bytes, normalize, refuse_binary

from agent_cli import ToolError
from agent_cli.files.atomic import replace_if_unchanged
from agent_cli.files.documents import count_base64_placeholders, has_notebook_name, without_base64
from agent_cli.files.notebooks import parse_notebook, replace_in_cells
from agent_cli.system.placeholders import is_placeholder

CONTEXT_LINES = 3
MAX_DIFF_LINES = 2000
DIFF_WINDOW_LINES = 200


@dataclass(frozen=True)
class TextFile:
    """A file that may be changed, as it was when it was loaded."""

    path: str
    """As the model gave it."""
    real_path: Path
    content: str | None
    """With the file's own byte-order mark and line endings. None if it does not exist."""
    seen: _seen.Seen

    @property
    def text(self) -> str:
        return normalize(self.content or "")

    @property
    def is_notebook(self) -> bool:
        return has_notebook_name(self.real_path.name) and parse_notebook(self.text) is not None

    def changed_error(self) -> ToolError:
        return ToolError(
            f"{self.path} has changed since you last read or wrote it, so nothing was written. "
            "Read the file again, and keep that change in yours."
        )

    def with_text(self, text: str) -> str:
        """New content that has this text, with the file's byte-order mark and line endings."""
        if self.content is None:
            return text
        return self.with_replacements([slice(0, len(self.text))], text)

    def with_cells_edited(self, old_text: str, new_text: str) -> tuple[str, int]:
        """A notebook's content with text replaced in its cells, and the number of replacements."""
        text, count = replace_in_cells(self.text, old_text, new_text)
        return self.with_text(text), count

    def with_replacements(self, spans: Sequence[slice], new_text: str) -> str:
        """The content with these spans of `text` replaced. Other lines keep their endings."""
        content = self.content or ""
        text = self.text
        endings = re.findall(r"\r\n?|\n", content)
        replacement = normalize(new_text).replace("\n", endings[0] if endings else "\n")
        next_endings = iter(endings)

        def as_stored(part: str) -> str:
            return re.sub("\n", lambda _: next(next_endings), part)

        pieces = [BOM] if content.startswith(BOM) else []
        position = 0
        for span in spans:
            pieces += [as_stored(text[position : span.start]), replacement]
            as_stored(text[span])  # Skips the endings of the replaced lines.
            position = span.stop
        pieces.append(as_stored(text[position:]))
        return "".join(pieces)


def load(path: str, *, may_be_missing: bool = False) -> TextFile:
    """Load a file in order to change it. Raises ToolError if it cannot be changed."""
    file = writable_path(path)
    if is_placeholder(file):
        raise ToolError(
            f"{path} does not exist, and cannot be created while a sandboxed command or job runs: "
            "the sandbox holds its place with an empty directory. Wait for that to end, or stop it."
        )
    if may_be_missing and not file.exists():
        return TextFile(path, file, None, _seen.Seen.ALL)
    refuse_binary(file, first_bytes(readable_path(path)))
    data = first_bytes(file, MAX_EDITABLE_BYTES + 1)
    if len(data) > MAX_EDITABLE_BYTES:
        limit = f"{MAX_EDITABLE_BYTES:,} bytes"
        raise ToolError(f"{path} has over {limit}. Change it with another program.")
    if not os.access(file, os.W_OK):
        raise ToolError(f"{path} is read-only. Ask the user to make it writable.")
    try:
        return TextFile(path, file, data.decode(), _seen.how_much_seen(file, data))
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text. Convert it to UTF-8 first.") from None


@dataclass(frozen=True)
class Change:
    """New content for a file. Creating one raises ToolError if it would damage the file."""

    file: TextFile
    content: str
    replaced: str
    """The whole lines that it replaces, which must not change while the user is asked."""
    note: str = ""
    """What the model should know about it."""

    def __post_init__(self) -> None:
        path = self.file.path
        text = self.file.text
        adds_placeholder = count_base64_placeholders(self.content) > count_base64_placeholders(text)
        if adds_placeholder and without_base64(text) != text:
            raise ToolError(
                f"That would replace base64 data in {path} with the placeholder that read_file "
                "shows for it. Use edit_file on the text around it."
            )
        if self.file.is_notebook and parse_notebook(normalize(self.content)) is None:
            raise ToolError(
                f"That would leave {path} an invalid notebook, which is stored as JSON. "
                "Use edit_file on the text of one cell."
            )

    def preview(self) -> str:
        """The unified diff to show in the approval question."""
        _seen.record_preview(self.file.real_path, self.replaced)
        name = display_path(self.file.real_path)
        return _diff(name, self.file.text, normalize(self.content))

    def save(self) -> str:
        """Write the file. Returns notes for the model, each after a space."""
        file = self.file.real_path
        if not _seen.matches_preview(file, self.replaced):
            raise self.file.changed_error()
        expected = None if self.file.content is None else self.file.content.encode()
        content = self.content.encode()
        other_links = file.stat().st_nlink - 1 if file.exists() else 0
        file.parent.mkdir(parents=True, exist_ok=True)
        if not replace_if_unchanged(file, expected, content):
            raise self.file.changed_error()
        _seen.record_write(file, content, self.file.seen)
        notes = [self.note]
        # Writing through would change files that no rule has checked, such as a package cache's.
        if other_links:
            notes.append(
                f"It was a hard link with {other_links + 1} names. That link is now broken: "
                "the other names keep the old content."
            )
        return "".join(f" {note}" for note in notes if note)


def _diff(name: str, before: str, after: str) -> str:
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
