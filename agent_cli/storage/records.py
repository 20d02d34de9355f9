"""Converts between the lines of a conversation's file and its entries."""

import json
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, Self

from agent_cli.config.file import Config
from agent_cli.config.resolve import Overrides
from agent_cli.config.settings import Endpoint
from agent_cli.core.conversation import (
    Annotation,
    Clearing,
    Conversation,
    Entry,
    Spent,
    Summary,
    Undo,
)
from agent_cli.errors import UsageError
from agent_cli.messages import AssistantMessage, ToolMessage, UserMessage
from agent_cli.util.json_values import Json, parse_json
from agent_cli.util.option_names import option
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

FORMAT = "agent-conversation"
VERSION = 2
TORN = {"type": "torn"}
"""Follows a line that a crash left unfinished, so that the file is still only appended to."""


@quick_dataclass
class FilesChanged(Annotation):
    """The turn changed files, and this checkpoint can restore them."""

    checkpoint: str


@quick_dataclass
class SavedSettings:
    """The settings that a conversation keeps when it is resumed."""

    profile: str | None = None
    provider: str | None = None
    base_url: str | None = None
    model: str | None = None
    wire: str | None = None
    system: str | None = None
    """The system prompt as it was sent."""
    from_project: bool = False
    """Whether `base_url` came from a project's config, which also chose the key for it."""
    facts: dict[str, str] | None = None
    """What the system prompt says of the directory, the date and the sandbox."""
    agent: str | None = None
    """The name of the conversation's agent, or the path of its file if it was given as one."""

    @classmethod
    def of(cls, overrides: Overrides, config: Config, endpoint: Endpoint) -> Self:
        """Where these overrides send to."""
        named = overrides.above_profile
        provider = named.get("provider")
        base_url = named.get("base_url")
        profile = overrides.profile if provider or base_url else overrides.profile_name(config)
        return cls(
            profile=profile,
            provider=provider if profile or base_url else endpoint.provider,
            base_url=base_url,
            model=endpoint.model,
            wire=named.get("wire"),
            from_project=bool(base_url) and "base_url" not in overrides.values,
            agent=overrides.agent.reference if overrides.agent else None,
        )

    @property
    def names_an_endpoint(self) -> bool:
        """Whether it says where the conversation was sent. A file of version 1 may not."""
        return bool(self.profile or self.provider or self.base_url)

    def under(self, overrides: Overrides) -> Overrides:
        """The overrides laid over these settings. If they send elsewhere, none of these is kept."""
        keys = ("provider", "base_url", "model", "wire")
        kept = {key: getattr(self, key) for key in keys if getattr(self, key) is not None}
        destination = _destination(kept)
        if overrides.names_an_endpoint and _destination(overrides.values) != destination:
            return overrides
        agent = overrides.agent
        if agent and agent.reference != self.agent and agent.chooses_a_model:
            return overrides
        if overrides.profile not in (None, self.profile):
            return overrides
        if (
            not self.profile
            and any(destination)
            and destination == _destination(overrides.from_files)
        ):
            # The project goes on naming the endpoint, since its key would not follow a flag.
            kept = {key: value for key, value in kept.items() if key in ("model", "wire")}
        elif self.from_project and not overrides.names_an_endpoint:
            raise UsageError(
                f"This conversation went to {self.base_url} by a project's config, which does not "
                f"count here. Resume it there, or choose a model with {option('profile')}."
            )
        return replace(overrides, profile=self.profile, values=kept | overrides.values)


def _destination(table: Json) -> tuple[str, str]:
    """The provider and the URL that a table of settings names."""
    provider = table.get("provider") or ""
    base_url = table.get("base_url") or ""
    return provider.lower(), base_url.rstrip("/")


_TYPES: dict[str, type] = {
    "user": UserMessage,
    "assistant": AssistantMessage,
    "tool": ToolMessage,
    "summary": Summary,
    "clearing": Clearing,
    "undo": Undo,
    "spent": Spent,
    "files_changed": FilesChanged,
    "settings": SavedSettings,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


@dataclass
class Contents:
    """What a conversation's file holds."""

    conversation: Conversation = field(default_factory=Conversation)
    settings: SavedSettings = field(default_factory=SavedSettings)
    records: list[tuple[Entry | SavedSettings, str | None]] = field(default_factory=list)
    """Each valid record, with the time at which it was written if that is known."""
    damaged_line: int | None = None
    header: Json = field(default_factory=dict)
    version: int = 1
    """The format of the last lines. An old file is continued after a second header."""


def record_line(record: Entry | SavedSettings, time: str | None) -> bytes:
    """A record as a line. The dataclasses' field names are the stored format."""
    return line({"type": _NAMES[type(record)], "time": time, **_fields(record)})


def _fields(record: Any) -> Json:
    """A dataclass's fields. Unlike `asdict`, it copies nothing."""
    return {each.name: getattr(record, each.name) for each in fields(record)}


def header_line(**facts: object) -> bytes:
    return line({"format": FORMAT, "version": VERSION, **facts})


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def line(value: Json) -> bytes:
    return (
        redact(fix_surrogates(json.dumps(value, ensure_ascii=False, default=_fields))) + "\n"
    ).encode()


def read_header(first_line: bytes) -> Json:
    header = _parse(first_line)
    return header if header and header.get("format") == FORMAT else {}


def read(data: bytes, name: str) -> Contents:
    """Read a file up to its first damaged line."""
    lines = data.split(b"\n")
    header = read_header(lines[0])
    contents = Contents(damaged_line=None if header else 1, header=header)
    values = [header or TORN, *map(_parse, lines[1:])]
    for index, value in enumerate(values):
        is_torn = value is None and values[index + 1 : index + 2] in ([], [TORN])
        if is_torn or value == TORN or not lines[index].strip():
            continue
        if value and value.get("format") == FORMAT:
            contents.version = _version(value, name)
        elif not _add_record(value, contents):
            contents.damaged_line = index + 1
            break
    return contents


def _version(header: Json, name: str) -> int:
    if header.get("version") not in range(1, VERSION + 1):
        raise UsageError(f"The conversation {name} is in a newer format. Upgrade agent to open it.")
    return int(header["version"])


def _add_record(value: Json | None, contents: Contents) -> bool:
    """Add one line's record to the contents, and say whether it was valid."""
    try:
        value = value or {}
        if "parts" not in value:
            value = _from_version_1(value)
        record = _adapter(_TYPES[value["type"]]).validate_python(value)
        if isinstance(record, ToolMessage):
            parse_json(record.content)
        if isinstance(record, SavedSettings):
            contents.settings = record
        else:
            contents.conversation.add(record)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    contents.records.append((record, value.get("time")))
    return True


def _from_version_1(old: Json) -> Json:
    """Migrate a record. In version 1, a message had separate fields in place of its parts."""
    if old["type"] == "user":
        images = [image | {"type": "image"} for image in old.get("images", [])]
        return old | {"parts": [{"type": "text", "text": old["text"]}, *images]}
    if old["type"] != "assistant":
        return old
    arrived_in = {"field": old["reasoning_field"]} if old.get("reasoning_field") else {}
    said = [
        {"type": "reasoning", "text": old.get("reasoning"), "sealed": arrived_in},
        {"type": "text", "text": old.get("text")},
    ]
    calls = [
        call | {"type": "call", "sealed": call.get("extras", {})} for call in old.get("calls", [])
    ]
    parts = [part for part in said if part["text"]] + calls
    return old | {"parts": parts, "sealed": old.get("extras", {})}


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
