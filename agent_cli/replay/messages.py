"""Messages as a recording stores them, without what differs from run to run."""

import re
from hashlib import sha256
from pathlib import Path
from typing import Any

from agent_cli.llm.request import Request
from agent_cli.messages import (
    AssistantMessage,
    Call,
    Message,
    ReasoningPart,
    ReplyPart,
    TextPart,
    ToolMessage,
)
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

DEFAULT_PROMPT_START = "You are a helpful assistant in a terminal."
DEFAULT_PROMPT_MARK = "<default prompt>"
SURROUNDINGS_MARK = "<directory, system and date>"
USERS_TOPICS = ("instructions", "hook", "hook_before")
"""The notes on a result that come from the user's files and hooks."""

_SURROUNDINGS = re.compile(r"^Working directory: .*\nSystem: .*\nDate: .*$", re.MULTILINE)
_PARENT_STEPS = re.compile(r"(?<=^Instructions from )(\.\./)+", re.MULTILINE)


@quick_dataclass
class RunContext:
    """What is needed, besides a request, to tell which of its parts vary from run to run."""

    cwd: Path
    default_prompt: bool
    """False if the user wrote the whole system prompt, even as a copy of the default."""
    clears_results: bool = False


class RecordedRequest:
    """A request without ids, signatures and paths, all of which differ from run to run."""

    def __init__(self, request: Request, context: RunContext) -> None:
        self._placeholders = _placeholders(request, context.cwd)
        system = {"system": _record_system_prompt(request.system, context)}
        messages = [system, *map(_record_message, request.messages)]
        self.messages = _substitute(messages, self._placeholders)
        self.originals: list[Message | None] = [None, *request.messages]
        """The message that each of those stands for. The system prompt is none."""

    def record_reply(self, message: AssistantMessage) -> list[Json]:
        """The parts of the reply to this request, as they are stored."""
        return _substitute(_record_parts(message), self._placeholders)

    def restore_reply(self, parts: list[Json]) -> list[ReplyPart]:
        """The stored parts of a reply, with this run's paths and new call ids."""
        paths = {placeholder: path for path, placeholder in self._placeholders.items()}
        prefix = f"r{len(self.messages) - 1:05}"
        return [
            parse_part(part, f"{prefix}{index:03}")
            for index, part in enumerate(_substitute(parts, paths))
        ]


def parse_part(recorded: Json, call_id: str) -> ReplyPart:
    """Raises ValueError for what is not a stored part of a reply."""
    match recorded:
        case {"call": str(name), "arguments": str(arguments)}:
            return Call(call_id, name, arguments)
        case {"call": str(name), "arguments": arguments}:
            return Call(call_id, name, dump(arguments))
        case {"reasoning": str(text)}:
            return ReasoningPart(text)
        case {"text": str(text)} | {"commentary": str(text)}:
            return TextPart(text, commentary="commentary" in recorded)
    raise ValueError("not a part of a reply")


def dump(value: Any) -> str:
    """The value as JSON on one line, with keys masked."""
    return redact(fix_surrogates(to_json(value, default=vars)))


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


def _placeholders(request: Request, cwd: Path) -> dict[str, str]:
    """A placeholder for each path that differs from run to run."""
    placeholders: dict[str, str] = {}
    for message in request.messages:
        match message:
            case ToolMessage(value={"saved_to": str(path)}) if path:
                placeholders[path] = f"<saved result {len(placeholders) + 1}>"
    if len(cwd.parts) > 2:  # A short path, such as /src, may well be part of other paths.
        placeholders[f"{cwd}/"] = "<working directory>/"
    return placeholders


def _substitute(values: list[Json], replacements: dict[str, str]) -> list[Json]:
    text = dump(values)
    for old, new in replacements.items():
        text = text.replace(dump(old)[1:-1], dump(new)[1:-1])
    substituted: list[Json] = parse_json(text)
    return substituted


def _record_system_prompt(prompt: str, context: RunContext) -> str:
    prompt = _SURROUNDINGS.sub(SURROUNDINGS_MARK, _PARENT_STEPS.sub("", prompt), count=1)
    if context.default_prompt and prompt.startswith(DEFAULT_PROMPT_START):
        _, separator, rest = prompt.partition("\n\n")
        return f"{DEFAULT_PROMPT_MARK}{separator}{rest}"
    return prompt


def _record_message(message: Message) -> Json:
    if isinstance(message, AssistantMessage):
        return {"assistant": _record_parts(message)}
    recorded: Json
    if isinstance(message, ToolMessage):
        recorded = _record_result(message)
    else:
        parts = [part for part in message.parts if isinstance(part, TextPart)]
        texts = [part.text for part in parts if not part.topic]
        recorded = {"user": "\n\n".join(texts)}
    if message.images:
        recorded["images"] = [digest(image.url) for image in message.images]
    return recorded


def _record_result(result: ToolMessage) -> Json:
    extras = {
        "denied": result.status == "denied",
        "error_kind": result.error_kind if result.status == "error" else None,
        "text": "" if result.own_words else result.rendered,
        "notes": {topic: note for topic, note in result.notes.items() if topic in USERS_TOPICS},
    }
    return {"result": result.value} | {name: extra for name, extra in extras.items() if extra}


def _record_parts(message: AssistantMessage) -> list[Json]:
    parts: list[Json] = []
    for part in message.parts:
        if isinstance(part, Call):
            arguments = part.arguments if part.parsed is None else part.parsed
            parts.append({"call": part.name, "arguments": arguments})
        elif isinstance(part, TextPart | ReasoningPart) and part.text:
            is_commentary = isinstance(part, TextPart) and part.commentary
            parts.append({"commentary" if is_commentary else part.type: part.text})
    return parts
