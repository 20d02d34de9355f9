"""Tracks which version of a file the model has seen, so that it overwrites no later change.

A record is the version of the content that the model knows. While it reads a changed file in
parts, the record is `VERSION:LINE`, where LINE is the first line that it has yet to read.
"""

from enum import Enum, auto
from pathlib import Path

from agent_cli.files.atomic import version_of
from agent_cli.tooling.context import current_call

_PREVIEWED = "previewed:"


class Seen(Enum):
    """How much the model has seen of a file since the file last changed."""

    NOTHING = auto()
    PART = auto()
    ALL = auto()
    """Also for a file that it never read or wrote, since it has no outdated copy of that."""


def how_much_seen(file: Path, current: str) -> Seen:
    record = current_call().seen_files.earlier(file)
    if record is None or record == current:
        return Seen.ALL
    return Seen.PART if record.startswith(f"{current}:") else Seen.NOTHING


def record_read(file: Path, version: str, first_line: int, next_line: int | None) -> None:
    """Record that the model read from `first_line` up to `next_line`, or to the end if None."""
    seen_files = current_call().seen_files
    record = seen_files.earlier(file)
    if record is None or record == version:
        seen_files.record(file, version)
        return
    recorded_version, _, line = record.partition(":")
    first_unread = int(line) if recorded_version == version else 1
    if first_line > first_unread:
        seen_files.record(file, f"{version}:{first_unread}")
    elif next_line is None:
        seen_files.record(file, version)
    else:
        seen_files.record(file, f"{version}:{max(first_unread, next_line)}")


def record_write(file: Path, content: bytes, seen_before: Seen) -> None:
    """Record the model's own change. What it had not seen of the file stays unseen."""
    if seen_before is Seen.ALL:
        current_call().seen_files.record(file, _version(content))
    elif seen_before is Seen.PART:
        current_call().seen_files.record(file, f"{_version(content)}:1")


def record_preview(file: Path, replaced: str) -> None:
    """Record which text the approval question shows as replaced."""
    current_call().seen_files.record(file, _PREVIEWED + _version(replaced.encode()))


def matches_preview(file: Path, replaced: str) -> bool:
    """Whether this call's preview, if it had one, showed the same text as replaced."""
    record = current_call().seen_files.recorded.pop(str(file), "")
    return not record.startswith(_PREVIEWED) or record == _PREVIEWED + _version(replaced.encode())


def _version(content: bytes) -> str:
    return version_of(content, len(content))
