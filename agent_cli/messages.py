"""The parts of a conversation, in no provider's spelling."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

from agent_cli.events import ToolStatus, Usage
from agent_cli.text import well_formed

Json = dict[str, Any]


def parse_json(text: str) -> Any:
    """Parse a model's JSON into a value that can be written as JSON and UTF-8 again."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        value = json.loads(text, parse_constant=refuse, strict=False)
        return json.loads(well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


@dataclass(frozen=True)
class ImagePart:
    name: str
    url: str
    """A base64 data URL."""


@dataclass(frozen=True)
class UserMessage:
    text: str
    images: tuple[ImagePart, ...] = ()
    tool_choice: str = "auto"
    """Kept so that a choice that had to be asked for in words reads the same at every step."""


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""
    extras: Json = field(default_factory=dict)

    @cached_property
    def parsed(self) -> Json | None:
        """The arguments, or None if they are no JSON object."""
        try:
            value = parse_json(self.arguments.strip() or "{}")
            if isinstance(value, str):  # Some models encode the object twice.
                value = parse_json(value)
        except ValueError:
            return None
        return {} if value is None else value if isinstance(value, dict) else None

    @cached_property
    def valid_arguments(self) -> str:
        """Arguments that any endpoint takes back."""
        try:
            if self.parsed is not None and isinstance(json.loads(self.arguments), dict):
                return self.arguments
        except ValueError:
            pass
        return json.dumps(self.parsed or {})


@dataclass(frozen=True)
class AssistantMessage:
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    author: str = ""
    """The provider and model. Reasoning and extras go back to that model alone."""
    reasoning_field: str = ""
    """The field in which the reasoning arrived, and under which it goes back."""
    extras: Json = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class ToolMessage:
    call_id: str
    content: str
    """JSON text, never empty."""
    status: ToolStatus = "ok"
    seconds: float = 0.0
    images: tuple[ImagePart, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Json
