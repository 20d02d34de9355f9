"""Messages in the wire's spelling. The same messages always give the same bytes."""

from collections.abc import Collection, Sequence

from agent_cli.config.settings import LlmSettings
from agent_cli.messages import AssistantMessage, Json, Message, ToolMessage, UserMessage
from agent_cli.text import tool_name

THINKING_PARTS = "thinking"
"""Stands as the reasoning's field when it came as parts of `content`."""


def choice_kind(tool_choice: str) -> str:
    return tool_choice if tool_choice in ("auto", "none", "required") else "named"


def spell_messages(
    messages: Sequence[Message],
    settings: LlmSettings,
    choices: Collection[str],
    withheld: Collection[str],
) -> list[Json]:
    """`choices` are the kinds of tool choice that can be sent; `withheld` fields are not echoed."""
    spelled: list[Json] = []
    author, ids = settings.endpoint.author, dict[str, str]()
    for position, message in enumerate(messages):
        if isinstance(message, ToolMessage):
            call_id = ids[message.call_id]
            spelled.append({"role": "tool", "tool_call_id": call_id, "content": message.content})
        elif isinstance(message, UserMessage):
            spelled.append(_user(message, settings, choices))
        else:
            own = message.author == author
            ids = {
                call.id: call.id if own else f"c{position:05x}{number:03x}"
                for number, call in enumerate(message.calls)
            }
            spelled.append(_assistant(message, ids, settings, withheld, own=own))
    return spelled


def _user(message: UserMessage, settings: LlmSettings, choices: Collection[str]) -> Json:
    text, kind = message.text, choice_kind(message.tool_choice)
    if kind in ("required", "named") and kind not in choices:
        tool = f"the tool {message.tool_choice}" if kind == "named" else "one of your tools"
        text += f"\n\nBefore you answer, call {tool}."
    if not message.images:
        return {"role": "user", "content": text}
    if settings.facts.vision is False:
        names = ", ".join(image.name for image in message.images)
        return {"role": "user", "content": f"{text}\n\n(Images that you cannot see: {names})"}
    images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *images]}


def _assistant(
    message: AssistantMessage,
    ids: dict[str, str],
    settings: LlmSettings,
    withheld: Collection[str],
    *,
    own: bool,
) -> Json:
    """Another model's message gets this endpoint's stand-ins for its signatures and reasoning."""

    def echoed(fields: Json) -> Json:
        return {name: value for name, value in fields.items() if name not in withheld}

    spelled: Json = {"role": "assistant", "content": message.text if message.text.strip() else None}
    if message.calls:
        spelled["tool_calls"] = [
            {
                "id": ids[call.id],
                "type": "function",
                "function": {"name": tool_name(call.name), "arguments": call.valid_arguments},
                **echoed(call.sealed if own else settings.quirks.foreign_call_fields),
            }
            for call in message.calls
        ]
    if not own:
        return (
            spelled | echoed(settings.quirks.foreign_message_fields) if message.calls else spelled
        )
    spelled |= echoed(message.sealed)
    fields = (part.sealed.get("field") for part in message.parts if part.type == "reasoning")
    if not (name := next(fields, None)) or name in withheld:
        return spelled
    if name == THINKING_PARTS:
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
        text = [{"type": "text", "text": message.text}] if spelled["content"] else []
        spelled["content"] = [thought, *text]
    elif "reasoning_details" not in spelled:  # The details hold the same text, signed.
        spelled[name] = message.reasoning
    return spelled
