"""The records of a conversation's file, and their lines. The field names are the stored format."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

from agent_cli.core.conversation import (
    Annotation,
    Clearing,
    Conversation,
    Entry,
    Redo,
    Reopened,
    Spent,
    Summary,
    Undo,
)
from agent_cli.errors import UsageError
from agent_cli.events import Approver, Status, ToolStatus
from agent_cli.messages import AssistantMessage, ToolMessage, UserMessage
from agent_cli.storage import migrations
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

FORMAT = "agent-conversation"
VERSION = migrations.CONVERSATION_VERSION
TORN = {"type": "torn"}
"""Follows a line that a crash left unfinished, so that the file is still only appended to."""

T = TypeVar("T")


@quick_dataclass
class FilesChanged(Annotation):
    """The turn changed files, and this checkpoint can restore them."""

    checkpoint: str


@quick_dataclass
class SavedSource:
    """A source that a flag gave. With neither `value` nor `file`, it must be given again."""

    kind: str
    name: str
    base: str
    value: str | Json | None = None
    file: str | None = None
    """The file that lists it, which may hold keys and is therefore read again."""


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
    projects_endpoint: str = ""
    """Where the project's config sent to at the time, whether or not a flag beat it."""
    facts: dict[str, str] = field(default_factory=dict)
    """What the system prompt says of the directory, the date and the sandbox."""
    agent: str | None = None
    """The name of the conversation's agent, or the path of its file if it was given as one."""
    values: Json = field(default_factory=dict)
    """Keys of a profile: the tools, the rules that restrict, the sandbox and the limits."""
    sources: tuple[SavedSource, ...] = ()
    switched_off: tuple[str, ...] = ()
    configured_tools: bool = True
    served: bool = False
    roots: tuple[str, ...] = ()
    """The roots of the projects in which it has been, where the paths of its rules start."""

    @property
    def names_an_endpoint(self) -> bool:
        return bool(self.profile or self.provider or self.base_url)


@quick_dataclass(kw_only=True)
class Change:
    """A call that may change things begins to run, at any depth."""

    key: str
    """Tells it from the others. The model's ids repeat."""
    name: str
    arguments: str
    """JSON text, as the tool got them."""
    approved_by: Approver | None
    made_by: str
    """One of "model", "script" and "subagent"."""


@quick_dataclass
class ChangeEnded:
    key: str
    status: ToolStatus


@quick_dataclass(kw_only=True)
class Waited:
    """A call began to wait for approval."""

    id: str
    expires: float


@quick_dataclass(kw_only=True)
class Stopped:
    """The turn has stopped for approval. This is what it needs to go on in another process."""

    directory: str
    values: Json
    """All the keys of a profile that flags gave."""
    approve_all: bool
    use_project: bool
    answer_format: Json | None
    checkpoint: str | None
    result: str
    """The turn's result so far, as JSON text."""


@quick_dataclass(kw_only=True)
class Decided:
    id: str
    name: str
    approved: bool
    reason: str
    by: str


@quick_dataclass(kw_only=True)
class Ended:
    """How a turn ended. It is the last line of most files, so a listing need read no other."""

    status: Status | None
    error: str | None
    agent: str | None
    cost: float | None
    """Of the whole conversation."""
    changes: int
    """How many calls that may change things have run in the whole conversation."""


Note = SavedSettings | Change | ChangeEnded | Waited | Stopped | Decided | Ended
"""A record that is kept beside the conversation, and is no part of it."""
Record = Entry | Note

_TYPES: dict[str, type] = {
    "user": UserMessage,
    "assistant": AssistantMessage,
    "tool": ToolMessage,
    "summary": Summary,
    "clearing": Clearing,
    "undo": Undo,
    "redo": Redo,
    "reopened": Reopened,
    "spent": Spent,
    "files_changed": FilesChanged,
    "settings": SavedSettings,
    "change": Change,
    "change_ended": ChangeEnded,
    "waited": Waited,
    "stopped": Stopped,
    "decided": Decided,
    "ended": Ended,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


class Dated(NamedTuple):
    record: Record
    time: str | None
    """When it was written, if that is known."""


@dataclass
class Contents:
    """What a conversation's file holds."""

    conversation: Conversation = field(default_factory=Conversation)
    settings: SavedSettings = field(default_factory=SavedSettings)
    records: list[Dated] = field(default_factory=list)
    damaged_line: int | None = None
    header: Json = field(default_factory=dict)
    version: int = VERSION
    """The format of the last lines. An old file is continued after another header."""

    def add(self, record: Record, time: str | None) -> None:
        """Raises ValueError for a record that does not fit the conversation."""
        if isinstance(record, SavedSettings):
            self.settings = record
        elif not isinstance(record, Note):
            self.conversation.add(record)
        self.records.append(Dated(record, time))

    def each(self, kind: type[T]) -> Iterator[tuple[T, str | None]]:
        """The records of this kind with their times, oldest first."""
        return ((record, time) for record, time in self.records if isinstance(record, kind))

    def last(self, kind: type[T]) -> T | None:
        records = (record for record, _ in reversed(self.records) if isinstance(record, kind))
        return next(records, None)


def record_line(record: Record, time: str | None) -> bytes:
    values = _fields(record)
    if isinstance(record, ToolMessage):  # It has many fields, most of them empty.
        values = {k: v for k, v in values.items() if v or k == "value"}
    return line({"type": _NAMES[type(record)], "time": time, **values})


def header_line(**facts: object) -> bytes:
    return line({"format": FORMAT, "version": VERSION, **facts})


def line(value: Json) -> bytes:
    text = to_json(value, default=_fields)
    return (redact(fix_surrogates(text)) + "\n").encode()


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def parse_line(text: bytes) -> Json | None:
    try:
        value = parse_json(text.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def read_header(first_line: bytes) -> Json:
    header = parse_line(first_line)
    return header if header and header.get("format") == FORMAT else {}


def read(data: bytes, name: str) -> Contents:
    """Read a file up to its first damaged line."""
    lines = data.split(b"\n")
    header = read_header(lines[0])
    contents = Contents(damaged_line=None if header else 1, header=header)
    values = [header or TORN, *map(parse_line, lines[1:])]
    was_sandboxed = header.get("version") != VERSION and migrations.ran_in_the_sandbox(values)
    for index, value in enumerate(values):
        is_torn = value is None and values[index + 1 : index + 2] in ([], [TORN])
        if is_torn or value == TORN or not lines[index].strip():
            continue
        if value and value.get("format") == FORMAT:
            contents.version = _version(value, name)
        elif not _add_line(value or {}, contents, was_sandboxed):
            contents.damaged_line = index + 1
            break
    return contents


def _fields(record: Any) -> Json:
    """A dataclass's fields. Unlike `asdict`, it copies nothing."""
    return {each.name: getattr(record, each.name) for each in fields(record)}


def _version(header: Json, name: str) -> int:
    if header.get("version") not in range(1, VERSION + 1):
        raise UsageError(f"The conversation {name} is in a newer format. Upgrade agent to open it.")
    return int(header["version"])


def _add_line(value: Json, contents: Contents, was_sandboxed: bool) -> bool:
    """Add one line's record to the contents, and say whether it was valid."""
    try:
        value = migrations.conversation_record(value, contents.version, was_sandboxed=was_sandboxed)
        contents.add(_adapter(_TYPES[value["type"]]).validate_python(value), value.get("time"))
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return True


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
