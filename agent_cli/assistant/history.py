"""Converts a conversation to and from plain JSON, in the form of OpenAI's chat messages."""

import base64
from collections.abc import Sequence
from typing import Any

from agent_cli.core.conversation import Conversation
from agent_cli.errors import ToolError, UsageError
from agent_cli.files.images import Image
from agent_cli.messages import (
    AssistantMessage,
    Call,
    ImagePart,
    Message,
    TextPart,
    ToolMessage,
    UserMessage,
    image_part,
)
from agent_cli.util.json_values import Json, parse_json
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates


def to_json(messages: Sequence[Message]) -> list[Json]:
    """The messages without their reasoning, and without the images in tools' results."""
    return [_message_to_json(message) for message in messages]


def from_json(messages: object) -> list[Message]:
    """Raises UsageError, naming the message that is malformed or out of place."""
    if not isinstance(messages, list | tuple):
        raise UsageError("The history must be a list of messages.")
    conversation = Conversation()
    for number, given in enumerate(messages, 1):
        try:
            if message := _message_from_json(given):
                _add(conversation, message)
        except (ToolError, TypeError, ValueError) as error:
            cause = str(error).rstrip(".")
            raise UsageError(f"Message {number} of the history cannot be used: {cause}.") from None
    conversation.close_open_calls()
    return list(conversation.messages)


def _add(conversation: Conversation, message: Message) -> None:
    if isinstance(message, AssistantMessage) and not conversation.awaits_reply:
        # A chat client may open with a greeting, or send one reply as two messages.
        conversation.add(UserMessage.from_text("(The user said nothing.)", "loop"))
    conversation.add(message)


def _message_to_json(message: Message) -> Json:
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if isinstance(message, AssistantMessage):
        reply: Json = {"role": "assistant", "content": message.text}
        if message.calls:
            reply["tool_calls"] = [_call_to_json(call) for call in message.calls]
        return reply
    if not message.images:
        return {"role": "user", "content": message.own_text}
    parts: list[Json] = [{"type": "text", "text": message.own_text}]
    parts += [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return {"role": "user", "content": parts}


def _call_to_json(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.valid_arguments}
    return {"id": call.id, "type": "function", "function": function}


def _message_from_json(given: Any) -> Message | None:
    """None for an empty message, which chat clients leave behind when a reply fails."""
    match given:
        case {"role": "user", "content": content}:
            parts = _parts(content)
            is_empty = not any(isinstance(part, ImagePart) or part.text.strip() for part in parts)
            return None if is_empty else UserMessage(parts)
        case {"role": "assistant"}:
            text = _text(given.get("content") or given.get("refusal") or "")
            calls = [_call_from_json(call) for call in given.get("tool_calls") or []]
            if text.strip():
                return AssistantMessage((TextPart(text), *calls))
            return AssistantMessage(tuple(calls)) if calls else None
        case {"role": "tool", "tool_call_id": str(call_id), "content": content}:
            return _result(fix_surrogates(call_id), _text(content))
    raise ValueError("it needs a content, and the role user, assistant or tool")


def _call_from_json(given: Any) -> Call:
    match given:
        case {"id": str(call_id), "function": {"name": str(name), "arguments": str(arguments)}}:
            return Call(fix_surrogates(call_id), fix_surrogates(name), _clean(arguments))
    raise ValueError("a tool call needs an id, and a function with a name and arguments")


def _parts(content: Any) -> tuple[TextPart | ImagePart, ...]:
    if isinstance(content, str):
        return (TextPart(_clean(content)),)
    if not isinstance(content, list):
        raise ValueError("its content must be text or a list of parts")
    return tuple(_part(part) for part in content)


def _part(given: Any) -> TextPart | ImagePart:
    match given:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return TextPart(_clean(text))
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):
            return image_part(Image(base64.b64decode(url.partition(",")[2])))
    raise ValueError("a part must be text, or an image as a data URL")


def _text(content: Any) -> str:
    return "\n\n".join(part.text for part in _parts(content) if isinstance(part, TextPart))


def _result(call_id: str, text: str) -> ToolMessage:
    """The model reads the text as it was given."""
    try:
        value = parse_json(text)
    except ValueError:
        value = text
    return ToolMessage(call_id, value=value, rendered=text)


def _clean(text: str) -> str:
    return redact(fix_surrogates(text))
