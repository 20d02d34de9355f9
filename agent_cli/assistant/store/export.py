"""A conversation as a document."""

import json
import re

from agent_cli.assistant.store import records
from agent_cli.core.conversation import Conversation
from agent_cli.messages import Call, Json, ToolMessage, UserMessage

_FOR_THE_WIRE = ("author", "reasoning_field", "extras")


def as_json(name: str | None, conversation: Conversation) -> Json:
    def public(fields: list[tuple[str, object]]) -> Json:
        return {key: value for key, value in fields if key not in _FOR_THE_WIRE}

    messages = [records.as_json(message, public) for message in conversation.messages]
    return {"format": "agent-export", "version": 1, "id": name, "messages": messages}


def as_markdown(conversation: Conversation) -> str:
    parts: list[str] = []
    calls: dict[str, Call] = {}
    for message in conversation.messages:
        if isinstance(message, UserMessage):
            parts += ["## You", message.text, *(f"Image: {i.name}" for i in message.images)]
        elif isinstance(message, ToolMessage):
            result = json.dumps(json.loads(message.content), ensure_ascii=False, indent=2)
            parts += [f"Result of `{calls[message.call_id].name}`:", _fenced(result)]
        else:
            calls = {call.id: call for call in message.calls}
            thought = "\n".join(f"> {line}" for line in message.reasoning.strip().splitlines())
            parts += ["## Assistant", thought, message.text.strip()]
            for call in message.calls:
                parts += [f"Call of `{call.name}`:", _fenced(call.valid_arguments)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}json\n{text}\n{fence}"
