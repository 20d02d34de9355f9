"""The lines of a conversation's file, to entries and back."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any

from agent_cli.core.conversation import Conversation, Entry, Summary, Undo
from agent_cli.errors import UsageError
from agent_cli.messages import AssistantMessage, Json, ToolMessage, UserMessage, parse_json
from agent_cli.secrets import redact
from agent_cli.text import well_formed

FORMAT = "agent-conversation"
VERSION = 1
TORN = {"type": "torn"}
"""Follows a line that a crash left unfinished, so that the file is still only appended to."""


@dataclass(frozen=True)
class Chosen:
    """The flags that a conversation keeps when it is taken up again."""

    profile: str | None = None
    provider: str | None = None
    base_url: str | None = None
    model: str | None = None
    system: str | None = None


_TYPES: dict[str, type] = {
    "user": UserMessage,
    "assistant": AssistantMessage,
    "tool": ToolMessage,
    "summary": Summary,
    "undo": Undo,
    "settings": Chosen,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


@dataclass
class Contents:
    conversation: Conversation = field(default_factory=Conversation)
    chosen: Chosen = field(default_factory=Chosen)
    records: list[Entry | Chosen] = field(default_factory=list)
    damaged_line: int | None = None


def as_json(record: Entry | Chosen, table: Callable[[list[tuple[str, Any]]], Json] = dict) -> Json:
    """The dataclasses' field names are the format, and a test holds them to version 1."""
    return {"type": _NAMES[type(record)], **asdict(record, dict_factory=table)}


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def line(value: Json) -> bytes:
    return (redact(well_formed(json.dumps(value, ensure_ascii=False))) + "\n").encode()


def read_header(first_line: bytes) -> Json:
    header = _parse(first_line)
    return header if header and header.get("format") == FORMAT else {}


def read(data: bytes, name: str) -> Contents:
    """As much as is whole."""
    first, *lines = data.split(b"\n")
    header = read_header(first)
    if header and header.get("version") != VERSION:
        raise UsageError(f"The conversation {name} is in a newer format. Upgrade agent to open it.")
    contents = Contents(damaged_line=None if header else 1)
    values = [_parse(text) for text in lines]
    for index, (text, value) in enumerate(zip(lines, values, strict=True)):
        torn = value is None and values[index + 1 : index + 2] in ([], [TORN])
        if not (torn or value == TORN or not text.strip() or _replay(value, contents)):
            contents.damaged_line = index + 2
            break
    return contents


def _replay(value: Json | None, contents: Contents) -> bool:
    try:
        record = _adapter(_TYPES[(value or {})["type"]]).validate_python(value)
        if isinstance(record, ToolMessage):
            parse_json(record.content)
        if isinstance(record, Chosen):
            contents.chosen = record
        else:
            contents.conversation.add(record)
    except (KeyError, TypeError, ValueError):
        return False
    contents.records.append(record)
    return True


def _parse(text: bytes) -> Json | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
