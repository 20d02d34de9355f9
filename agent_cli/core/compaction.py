"""Measures how full the context is, and makes room by clearing old results or by a summary."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

from agent_cli.core.conversation import Clearing, Conversation, Summary, begins_a_turn
from agent_cli.errors import AgentError, ContextOverflowError
from agent_cli.events import Emit, Notice
from agent_cli.llm.request import Reply, Request
from agent_cli.messages import (
    AssistantMessage,
    Message,
    ToolMessage,
    ToolSpec,
    UserMessage,
    latest_notices,
)
from agent_cli.util.option_names import option
from agent_cli.util.text import CHARACTERS_PER_TOKEN, one_line, pluralize

Ask = Callable[[Request], Awaitable[Reply]]

_TOKENS_PER_IMAGE = 1000
_TOKENS_PER_MESSAGE = 4
# Shares of the context window.
_NEARLY_FULL = 0.8
_SHARE_TO_CLEAR_DOWN_TO = 0.45
_SHARE_THAT_NEEDS_A_SUMMARY = 0.65
_SHARE_FOR_RECENT_MESSAGES = 0.25
_SHARE_FOR_THE_REQUEST = 0.7
# In characters.
_MIN_CLEARED_RESULT = 400
_MIN_CHUNK = 1000
_MAX_UNANSWERED_CHARACTERS = 4000

_INSTRUCTION = """\
Summarise the conversation below for an assistant who will carry it on without seeing it. Keep \
the user's goals and wishes, decisions, names, numbers and paths, what the tools found or changed, \
which skills were read and are still needed, and what is still to do. Be brief. Write the \
summary and nothing else."""


def context_tokens(conversation: Conversation) -> int:
    """The size of the context. Without a provider's count, it estimates the messages alone."""
    counted = counted_tokens(conversation)
    if counted is not None:
        return counted
    summary = conversation.summary.text if conversation.summary else ""
    recent = _sent_messages(conversation)[conversation.summarised_count :]
    return len(summary) // CHARACTERS_PER_TOKEN + estimate_tokens(recent)


def counted_tokens(conversation: Conversation) -> int | None:
    """The provider's last count, plus an estimate of what came since. None if there is none."""
    messages = conversation.messages
    for index in reversed(range(conversation.shortened_at, len(messages))):
        message = messages[index]
        if isinstance(message, AssistantMessage) and message.usage.input_tokens:
            return message.usage.input_tokens + estimate_tokens(messages[index:])
    return None


def request_tokens(request: Request) -> int:
    """An estimate of a request's size, without its tools, which a provider encodes its own way."""
    return len(request.system) // CHARACTERS_PER_TOKEN + estimate_tokens(request.messages)


def estimate_tokens(messages: Iterable[Message]) -> int:
    tokens = 0
    for message in messages:
        characters = len(message.text)
        if isinstance(message, AssistantMessage):
            characters += sum(len(call.name) + len(call.arguments) for call in message.calls)
        else:
            tokens += _TOKENS_PER_IMAGE * len(message.images)
        tokens += _TOKENS_PER_MESSAGE + characters // CHARACTERS_PER_TOKEN
    return tokens


def token_breakdown(
    system: str, tools: Sequence[ToolSpec], conversation: Conversation
) -> dict[str, int]:
    """An estimate of the tokens that each part of a request takes."""
    recent = _sent_messages(conversation)[conversation.summarised_count :]
    results = estimate_tokens(message for message in recent if isinstance(message, ToolMessage))
    summary = conversation.summary.text if conversation.summary else ""
    definitions = "".join(json.dumps(vars(tool), ensure_ascii=False) for tool in tools)
    return {
        "system prompt": len(system) // CHARACTERS_PER_TOKEN,
        "tools": len(definitions) // CHARACTERS_PER_TOKEN,
        "summary": len(summary) // CHARACTERS_PER_TOKEN,
        "messages": estimate_tokens(recent) - results,
        "tool results": results,
    }


def is_nearly_full(conversation: Conversation, window: int | None) -> bool:
    return window is not None and context_tokens(conversation) > window * _NEARLY_FULL


def require_room(tokens: int, window: int | None) -> None:
    """Raise if a request cannot fit. Some servers would drop the rest, and answer all the same."""
    if window and tokens > window:
        raise ContextOverflowError(
            f"The request has about {tokens:,} tokens, and the model reads {window:,}. Send less, "
            "name a file for the model to search, or use a model with a larger context."
        )


def plan_clearing(
    conversation: Conversation, window: int, kept: Collection[str]
) -> Clearing | None:
    """Choose old results to clear, oldest first. None if clearing them all would not be enough.

    Many go at once, because each clearing costs the provider's cache. The results of the tools
    that are named in `kept` stay.
    """
    size = context_tokens(conversation)
    indexes = []
    for index in _clearable_results(conversation, kept):
        if size <= window * _SHARE_TO_CLEAR_DOWN_TO:
            break
        indexes.append(index)
        size -= estimate_tokens([conversation.messages[index]])
    is_enough = size <= window * _SHARE_THAT_NEEDS_A_SUMMARY
    return Clearing(tuple(indexes)) if indexes and is_enough else None


def _clearable_results(conversation: Conversation, kept: Collection[str]) -> list[int]:
    """The indexes of the long results that the model has seen and replied to."""
    clearable: list[int] = []
    unanswered: list[int] = []
    tool_names: dict[str, str] = {}
    for index in range(conversation.summarised_count, len(conversation.messages)):
        message = conversation.as_sent(index)
        if isinstance(message, AssistantMessage):
            clearable += unanswered
            unanswered = []
            tool_names = {call.id: call.name for call in message.calls}
        elif isinstance(message, ToolMessage):
            is_long = len(message.text) >= _MIN_CLEARED_RESULT or bool(message.images)
            if is_long and tool_names.get(message.call_id) not in kept:
                unanswered.append(index)
    return clearable


def _sent_messages(conversation: Conversation) -> list[Message]:
    return [conversation.as_sent(index) for index in range(len(conversation.messages))]


def cut_point(conversation: Conversation, window: int | None) -> int | None:
    """How many messages a summary should replace, or None if it would gain nothing."""
    messages = _sent_messages(conversation)
    start = conversation.summarised_count
    size = estimate_tokens(messages[start:])
    tokens_to_keep = min(size, window or size) * _SHARE_FOR_RECENT_MESSAGES
    cut = len(messages)
    if messages and isinstance(messages[-1], UserMessage):
        cut -= 1  # A question that is still to be answered is never summarised.
    for index in reversed(range(start + 1, len(messages))):
        message = messages[index]
        tokens_to_keep -= estimate_tokens([message])
        if tokens_to_keep < 0:
            break
        if isinstance(message, UserMessage) or _has_calls(message):
            cut = index
    return cut if cut > start else None


async def compact(
    conversation: Conversation, window: int | None, ask: Ask, emit: Emit, focus: str = ""
) -> None:
    """Replace the older messages by a summary. If that fails, the conversation is unchanged."""
    conversation.close_open_calls()
    cut = cut_point(conversation, window)
    if cut is None:
        return
    request = _quote_open_request(conversation, cut)
    if window and len(request) // CHARACTERS_PER_TOKEN > window * _SHARE_FOR_THE_REQUEST:
        raise AgentError(
            "Your message takes most of the model's context, and a summary would lose a part of it."
        )
    start = conversation.summarised_count
    older = pluralize(cut - start, "earlier message")
    await emit(Notice(message=f"Summarising {older} to make room."))
    earlier_summary = conversation.summary.text if conversation.summary else ""
    transcript = _transcript(_sent_messages(conversation), start, cut)
    instruction = f"{_INSTRUCTION}\nAbove all, keep this: {focus}" if focus else _INSTRUCTION
    summary = await _summarise(instruction, earlier_summary, transcript, window, ask)
    for notice in latest_notices(conversation.messages[:cut]).values():
        summary += f"\n\n{notice.text}"  # It corrects the system prompt, so it must stay.
    conversation.add(Summary(summary + request, cut))


async def _summarise(
    instruction: str, summary: str, transcript: str, window: int | None, ask: Ask
) -> str:
    """Fold the transcript into the summary, in chunks that the model can read."""
    chunk_size = window * CHARACTERS_PER_TOKEN // 2 if window else len(transcript)
    while transcript:
        chunk = transcript[:chunk_size]
        prompt = f"{summary}\n\n{chunk}\n\n---\nWrite the summary now.".strip()
        try:
            reply = await ask(Request(instruction, [UserMessage.from_text(prompt, "loop")]))
        except ContextOverflowError:
            chunk_size = len(chunk) // 2
            if chunk_size < _MIN_CHUNK:
                raise
            continue
        text = reply.message.text.strip()
        if not text or reply.finish != "stop":
            raise AgentError(
                "The model wrote no whole summary, so nothing was compacted. "
                f"Try again, or raise {option('max_tokens')}."
            )
        summary = f"A summary of our conversation so far:\n{text}"
        transcript = transcript[chunk_size:]
    return summary


def _has_calls(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.calls)


def _quote_open_request(conversation: Conversation, cut: int) -> str:
    """If the cut is inside a turn, quote what the user said in that turn before the cut."""
    messages = conversation.messages
    if cut < len(messages):
        is_inside_a_turn = not begins_a_turn(messages[cut])
    else:
        is_inside_a_turn = conversation.awaits_reply
    if not is_inside_a_turn:
        return ""
    start = max((index for index in range(cut) if begins_a_turn(messages[index])), default=0)
    said = [
        message.own_text
        for message in messages[start:cut]
        if isinstance(message, UserMessage) and message.origin != "loop"
    ]
    if not said:
        return ""
    request, *steering = said
    additions = "".join(f"\n\nThen I added:\n{text}" for text in steering)
    return f"\n\nGo on with my request, which was:\n{request}{additions}"


def _transcript(messages: Sequence[Message], start: int, stop: int) -> str:
    lines = []
    for index in range(start, stop):
        message = messages[index]
        if isinstance(message, ToolMessage):
            lines.append(f"Result: {message.text}")
        elif isinstance(message, AssistantMessage):
            lines.append(f"Assistant: {message.text}")
            lines += [f"Call: {call.name} {call.valid_arguments}" for call in message.calls]
        elif index + 1 < len(messages) and isinstance(messages[index + 1], UserMessage):
            # It got no reply, so it may have been refused for its size.
            lines.append(f"User: {one_line(message.text, _MAX_UNANSWERED_CHARACTERS)}")
        else:
            lines.append(f"User: {message.text}")
    return "\n".join(lines)
