"""Messages and their ordered parts, in a form that is the same for every API (wire).

The field `sealed` holds signatures and encrypted reasoning, which a wire needs to send a part back
unchanged. It goes only to the model and the wire that made it.
"""

import base64
import json
from collections.abc import Iterable
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Literal, Self

from agent_cli.events import Approver, Citation, ErrorKind, ToolStatus, Usage
from agent_cli.files.images import Image, image_type, scaled
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class TextPart:
    text: str
    commentary: bool = False
    """Shown, but not part of the answer. In a user's message, it is a notice to the model."""
    sealed: Json = field(default_factory=dict)
    type: Literal["text"] = "text"
    topic: str = ""
    """What a notice to the model is about: a state such as "date" or "sandbox"."""
    value: str = ""
    """The state that the notice reports, so that a later change can be noticed."""


@quick_dataclass
class ReasoningPart:
    text: str
    sealed: Json = field(default_factory=dict)
    type: Literal["reasoning"] = "reasoning"


@quick_dataclass
class ImagePart:
    name: str
    url: str
    """A base64 data URL."""
    type: Literal["image"] = "image"


def image_part(image: Image) -> ImagePart:
    """The picture as it is sent, scaled to what providers take. It blocks. Raises ToolError."""
    image = scaled(image)
    encoded = base64.b64encode(image.data).decode()
    return ImagePart(image.name, f"data:{image_type(image.data)};base64,{encoded}")


@quick_dataclass
class Call:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""
    sealed: Json = field(default_factory=dict)
    type: Literal["call"] = "call"

    @cached_property
    def parsed(self) -> Json | None:
        """The arguments, or None if they are not a JSON object."""
        try:
            value = parse_json(self.arguments.strip() or "{}")
            if isinstance(value, str):  # Some models encode the object twice.
                value = parse_json(value)
        except ValueError:
            return None
        if value is None:
            return {}
        return value if isinstance(value, dict) else None

    @cached_property
    def valid_arguments(self) -> str:
        """The arguments as a JSON object: strict endpoints accept nothing else in a history."""
        try:
            if self.parsed is not None and isinstance(json.loads(self.arguments), dict):
                return self.arguments
        except ValueError:
            pass
        return to_json(self.parsed or {})


@quick_dataclass
class ProviderPart:
    """A call of one of the provider's own tools, or its result. Only `sealed` holds it."""

    sealed: Json
    type: Literal["provider"] = "provider"


ReplyPart = TextPart | ReasoningPart | Call | ProviderPart
Origin = Literal["prompt", "steering", "loop"]


@quick_dataclass
class UserMessage:
    parts: tuple[TextPart | ImagePart, ...]
    tool_choice: str = "auto"
    """Kept because some endpoints get a forced choice as text, which must not change later."""
    origin: Origin = "prompt"
    """A prompt begins a turn. Within one, the user may steer and the loop may ask again.

    What a check or a hook says is the loop's, and is never shown as the user's words.
    """

    @classmethod
    def from_text(cls, text: str, origin: Origin = "prompt") -> Self:
        return cls((TextPart(text),), origin=origin)

    @cached_property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, TextPart))

    @property
    def own_text(self) -> str:
        """The text without the notices that were added for the model."""
        texts = [part for part in self.parts if isinstance(part, TextPart)]
        return "\n\n".join(part.text for part in texts if not part.commentary)

    @cached_property
    def images(self) -> tuple[ImagePart, ...]:
        return tuple(part for part in self.parts if isinstance(part, ImagePart))


@quick_dataclass
class AssistantMessage:
    parts: tuple[ReplyPart, ...] = ()
    author: str = ""
    """The provider and the model."""
    wire: str = "chat"
    sealed: Json = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    citations: tuple[Citation, ...] = ()
    paused: bool = False
    """The provider stopped half way, and goes on when it gets this reply back."""

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls((TextPart(text),))

    @cached_property
    def text(self) -> str:
        """The answer, without commentary."""
        texts = [part for part in self.parts if isinstance(part, TextPart)]
        return "".join(part.text for part in texts if not part.commentary)

    @cached_property
    def reasoning(self) -> str:
        texts = [part.text for part in self.parts if isinstance(part, ReasoningPart)]
        return "\n\n".join(filter(None, texts))

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        return tuple(part for part in self.parts if isinstance(part, Call))


@quick_dataclass
class ToolMessage:
    """The outcome of a call. The model reads `text`, and a script gets `value`."""

    call_id: str
    status: ToolStatus = "ok"
    seconds: float = 0.0
    images: tuple[ImagePart, ...] = ()
    files_seen: dict[str, str] = field(default_factory=dict)
    """The digest of each file that the call read or wrote, by its real path."""
    approved_by: Approver | None = None
    value: Any = None
    """JSON data. If the call failed, it is an object with `error`."""
    rendered: str = ""
    """The tool's own text for the value. Without one, the model reads JSON."""
    notes: dict[str, str] = field(default_factory=dict)
    """What the model is told besides, by topic."""
    partial: bool = False
    """Whether the value is only a part of what was asked for. A note says why."""
    error_kind: ErrorKind | None = None
    files: tuple[str, ...] = ()
    """The paths of the files that the tool made."""
    own_words: bool = False
    """Whether agent words this result, and not the user's code. A replay allows for that."""
    summary: str = ""
    screen: Any = None
    location: str = ""
    """This and the two above are for the user alone."""

    @cached_property
    def text(self) -> str:
        """The result as the model gets it, which is never empty."""
        if self.rendered and self.notes:
            notes = [labelled(topic, note) for topic, note in self.notes.items()]
            return "\n".join([self.rendered.removesuffix("\n"), *notes])
        if self.rendered or not self.notes:
            return self.rendered or to_json(self.value)
        has_room = isinstance(self.value, dict) and self.notes.keys().isdisjoint(self.value)
        return to_json((self.value if has_room else {"result": self.value}) | self.notes)

    @property
    def error(self) -> str:
        """Why the call did not end well, or "" if it did."""
        if self.status == "ok":
            return ""
        return str(self.value.get("error", "") if isinstance(self.value, dict) else self.value)

    @property
    def failed(self) -> bool:
        """A call can end well and still report a failure, as an exit code or a field `error`."""
        fields = self.value if isinstance(self.value, dict) else {}
        return self.status != "ok" or bool(fields.get("exit_code") or fields.get("error"))

    def with_note(self, topic: str, note: str) -> Self:
        """A copy that also tells the model this. An empty note adds nothing."""
        if not note:
            return self
        joined = f"{self.notes[topic]}\n{note}" if topic in self.notes else note
        return replace(self, notes=self.notes | {topic: joined})

    def with_output(self, value: Any, text: str = "") -> Self:
        """A copy in which nothing of the tool's own output is left for the model or a script."""
        return replace(self, value=value, rendered=text, images=(), screen=None)


def labelled(label: str, text: str) -> str:
    """A remark within a plain-text result, such as `[exit_code: 1]`."""
    return f"[{label}]\n{text}" if "\n" in text else f"[{label}: {text}]"


Message = UserMessage | AssistantMessage | ToolMessage


def notices_in(messages: Iterable[Message]) -> list[TextPart]:
    """The notices to the model that came with the user's messages."""
    notices = []
    for message in messages:
        if isinstance(message, UserMessage):
            notices += [p for p in message.parts if isinstance(p, TextPart) and p.commentary]
    return notices


def latest_notices(messages: Iterable[Message]) -> dict[str, TextPart]:
    """The last notice on each topic that reports a state, such as the date."""
    return {part.topic: part for part in notices_in(messages) if part.topic}


@quick_dataclass
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Json
