"""How many tokens a conversation takes. With no tokenizer at hand, partly an estimate."""

import json
from collections.abc import Iterable

from agent_cli.core.conversation import Conversation
from agent_cli.messages import AssistantMessage, Message, ToolMessage, ToolSpec

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1000
_TOKENS_PER_MESSAGE = 4


def tokens_in(messages: Iterable[Message]) -> int:
    return sum(_TOKENS_PER_MESSAGE + _tokens(message) for message in messages)


def tokens_of_tool(spec: ToolSpec) -> int:
    return len(json.dumps(vars(spec))) // CHARACTERS_PER_TOKEN


def context_tokens(conversation: Conversation) -> int:
    """The provider's last count, plus an estimate of what has come since."""
    messages, summary = conversation.messages, conversation.summary
    for index in reversed(range(conversation.summarised_at, len(messages))):
        message = messages[index]
        if isinstance(message, AssistantMessage) and message.usage.input_tokens:
            return message.usage.input_tokens + tokens_in(messages[index:])
    if not summary:
        return tokens_in(messages)
    return len(summary.text) // CHARACTERS_PER_TOKEN + tokens_in(messages[summary.covers :])


def _tokens(message: Message) -> int:
    if isinstance(message, ToolMessage):
        return len(message.content) // CHARACTERS_PER_TOKEN
    if isinstance(message, AssistantMessage):
        calls = sum(len(call.name) + len(call.arguments) for call in message.calls)
        return (len(message.text) + calls) // CHARACTERS_PER_TOKEN
    return len(message.text) // CHARACTERS_PER_TOKEN + _TOKENS_PER_IMAGE * len(message.images)
