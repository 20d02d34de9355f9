"""Writes a file for a tool: within its bounds, in one step, and over no unseen change."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.files.atomic import open_real, read_version, replace_if_unchanged, version_of
from agent_cli.files.decoding import UTF_8, Decoded, NotTextError, decode, with_unix_newlines
from agent_cli.files.diffs import unified_diff
from agent_cli.files.documents import (
    count_base64_placeholders,
    is_document,
    without_base64,
)
from agent_cli.files.documents.formats import GZIP_SIGNATURE, has_notebook_name
from agent_cli.files.documents.notebooks import parse_notebook, replace_in_cells
from agent_cli.system.placeholders import is_placeholder
from agent_cli.tooling import file_versions
from agent_cli.tooling.file_paths import display_path, readable_path, require_file, writable_path
from agent_cli.tooling.file_versions import Seen
from agent_cli.util.text import pluralize

MAX_EDITABLE_BYTES = 5_000_000
BOM = "\ufeff"


def write_bytes(path: str, data: bytes) -> str:
    """Create or replace a file of any kind, as write_file does. Returns what to tell the model.

    The tool must name its argument in `writes`, so that rules, approval and undo cover the file.
    """
    target = _replaceable(path)
    if not file_versions.matches_preview(target.real_path, target.version or ""):
        raise target.changed_error()
    return f"Wrote {path}.{target.replace(data)}"


def preview_bytes(path: str, data: bytes | None = None) -> str:
    """What to show in the approval question of a call that will use `write_bytes`."""
    target = _replaceable(path)
    file_versions.record_preview(target.real_path, target.version or "")
    name = display_path(target.real_path)
    size = "" if data is None else f" with {pluralize(len(data), 'byte')}"
    if target.version is None:
        return f"Creates {name}{size}."
    return f"Replaces {name} ({pluralize(target.real_path.stat().st_size, 'byte')}){size}."


@dataclass(frozen=True)
class Target:
    """A file that may be changed, as it was when it was looked at."""

    path: str
    """As the model gave it."""
    real_path: Path
    version: str | None
    """None if it does not exist."""

    @cached_property
    def seen(self) -> Seen:
        if self.version is None:
            return Seen.ALL
        return file_versions.how_much_seen(self.real_path, self.version)

    def changed_error(self) -> ToolError:
        return ToolError(
            f"{self.path} has changed since you last read or wrote it, so nothing was written. "
            "Read the file again, and keep that change in yours."
        )

    def require_all_seen(self) -> None:
        if self.seen is Seen.NOTHING:
            raise self.changed_error()
        if self.seen is Seen.PART:
            raise ToolError(
                f"{self.path} has changed, and you have read only part of it since, so nothing was "
                "written. Read it again from its first line to its last, or use edit_file."
            )

    def replace(self, data: bytes) -> str:
        """Write the file. Returns what the model should know of it, after a space."""
        seen = self.seen
        with _naming_failure(self.path):
            names = self.real_path.stat().st_nlink if self.real_path.exists() else 1
            if not replace_if_unchanged(self.real_path, self.version, data):
                raise self.changed_error()
        file_versions.record_write(self.real_path, data, seen)
        if names == 1:
            return ""
        # Writing through would change files that no rule has checked, such as a package cache's.
        return (
            f" It was a hard link with {names} names. That link is now broken: "
            "the other names keep the old content."
        )


@dataclass(frozen=True)
class TextFile(Target):
    content: str | None = None
    """With the file's own line endings. None if it does not exist."""
    encoding: str = UTF_8
    byte_order_mark: str = ""

    @cached_property
    def text(self) -> str:
        return with_unix_newlines(self.content or "")

    @property
    def is_notebook(self) -> bool:
        return has_notebook_name(self.real_path.name) and parse_notebook(self.text) is not None

    def encode(self, content: str) -> bytes:
        try:
            return (self.byte_order_mark + content).encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{self.path} is in {self.encoding}, which has no {error.object[error.start]!r}, "
                "so nothing was written. Do without it, or have the file converted to UTF-8."
            ) from None

    def with_text(self, text: str) -> str:
        """New content that has this text, with the file's line endings."""
        if self.content is None:
            return text
        text = text.removeprefix(BOM)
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
        replacement = with_unix_newlines(new_text).replace("\n", endings[0] if endings else "\n")
        next_endings = iter(endings)

        def as_stored(part: str) -> str:
            return re.sub("\n", lambda _: next(next_endings), part)

        pieces = []
        position = 0
        for span in spans:
            pieces += [as_stored(text[position : span.start]), replacement]
            as_stored(text[span])  # Skips the endings of the replaced lines.
            position = span.stop
        pieces.append(as_stored(text[position:]))
        return "".join(pieces)


def load_text(path: str, *, may_be_missing: bool = False) -> TextFile:
    """Load a text file in order to change it. Raises ToolError if it cannot be changed."""
    file = _writable_file(path)
    if may_be_missing and not file.exists():
        return TextFile(path, file, None)
    readable_path(path)  # The diff and the errors quote it.
    with _naming_failure(path), open_real(file) as stream:
        data = stream.read(MAX_EDITABLE_BYTES + 1)
    if len(data) > MAX_EDITABLE_BYTES:
        limit = f"{MAX_EDITABLE_BYTES:,} bytes"
        raise ToolError(f"{path} has over {limit}. Change it with another program.")
    if data.startswith(GZIP_SIGNATURE):
        raise ToolError(f"{path} is gzipped, which is binary. Unpack it to change it.")
    if is_document(data, file.name) and not has_notebook_name(file.name):
        raise ToolError(f"{path} is a document, not plain text. Change it with another program.")
    try:
        decoded = decode(data)
    except NotTextError:
        raise ToolError(f"{path} is binary, not text. Change it with another program.") from None
    version = version_of(data, len(data))
    return TextFile(path, file, version, decoded.text, *_as_saved(decoded, data, path))


@dataclass(frozen=True)
class Change:
    """New content for a text file. Creating one raises ToolError if it would damage the file."""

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
        if self.file.is_notebook and parse_notebook(self.content) is None:
            raise ToolError(
                f"That would leave {path} an invalid notebook, which is stored as JSON. "
                "Use edit_file on the text of one cell."
            )
        self.file.encode(self.content)

    def preview(self) -> str:
        """The unified diff to show in the approval question."""
        file_versions.record_preview(self.file.real_path, self.replaced)
        name = display_path(self.file.real_path)
        return unified_diff(name, self.file.text, with_unix_newlines(self.content))

    def save(self) -> str:
        """Write the file. Returns notes for the model, each after a space."""
        if not file_versions.matches_preview(self.file.real_path, self.replaced):
            raise self.file.changed_error()
        notes = [self.note]
        if self.file.encoding != UTF_8:
            notes.append(f"It is still in {self.file.encoding}.")
        link_note = self.file.replace(self.file.encode(self.content))
        return "".join(f" {note}" for note in notes if note) + link_note


def _writable_file(path: str) -> Path:
    file = writable_path(path)
    if is_placeholder(file):
        raise ToolError(
            f"{path} does not exist, and cannot be created while a sandboxed command or job runs: "
            "the sandbox holds its place with an empty directory. Wait for that to end, or stop it."
        )
    if file.exists():
        require_file(file)
        if not os.access(file, os.W_OK):
            raise ToolError(f"{path} is read-only. Ask the user to make it writable.")
    return file


def _replaceable(path: str) -> Target:
    file = _writable_file(path)
    if not file.exists():
        return Target(path, file, None)
    with _naming_failure(path), open_real(file) as stream:
        target = Target(path, file, read_version(stream))
    target.require_all_seen()
    return target


def _as_saved(decoded: Decoded, data: bytes, path: str) -> tuple[str, str]:
    """The encoding and the byte-order mark that give back every byte of the file."""
    for encoding in (decoded.encoding, f"{decoded.encoding}-BE"):
        for mark in ("", BOM):
            with suppress(UnicodeError, LookupError):
                if (mark + decoded.text).encode(encoding) == data:
                    return encoding, mark
    raise ToolError(
        f"{path} has bytes that are not valid {decoded.encoding}, which a change would damage. "
        "Convert it to UTF-8 first."
    )


@contextmanager
def _naming_failure(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
