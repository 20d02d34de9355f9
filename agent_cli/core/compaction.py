"""Makes room in the context by having the model summarise its older part."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from agent_cli.core.conversation import Conversation, Summary
from agent_cli.core.size import CHARACTERS_PER_TOKEN, context_tokens, tokens_in
from agent_cli.errors import AgentError, ContextOverflowError
from agent_cli.events import Notice, ReplyEnd, Retry
from agent_cli.llm.model import Model
from agent_cli.llm.reply import Reply
from agent_cli.llm.request import Request
from agent_cli.messages import AssistantMessage, Message, ToolMessage, UserMessage
from agent_cli.text import counted

_FULL = 0.8
_SHARE_KEPT = 0.25
_SMALLEST_PIECE = 1000
_LONGEST_QUOTE = 4000
_INSTRUCTION = """\
Summarise the conversation below for an assistant who will carry it on without seeing it. Keep \
the user's goals and wishes, decisions, names, numbers and paths, what the tools found or changed, \
and what is still to do. Be brief. Write the summary and nothing else."""


def is_nearly_full(conversation: Conversation, model: Model) -> bool:
    window = model.settings.context_window
    return bool(window and context_tokens(conversation) > window * _FULL)


def cut_point(conversation: Conversation, model: Model) -> int | None:
    """How many messages to summarise, or None if that would gain nothing."""
    messages, start = conversation.messages, conversation.covered
    size = tokens_in(messages[start:])
    room = min(size, model.settings.context_window or size) * _SHARE_KEPT
    # A question that is still to be answered is never put into other words.
    cut = len(messages) - (bool(messages) and isinstance(messages[-1], UserMessage))
    for index in reversed(range(start + 1, len(messages))):
        if (room := room - tokens_in([messages[index]])) < 0:
            break
        if isinstance(message := messages[index], UserMessage) or _has_calls(message):
            cut = index
    return cut if cut > start else None


async def compact(conversation: Conversation, model: Model) -> AsyncGenerator[Notice | ReplyEnd]:
    """The conversation is changed only when the whole summary is there."""
    conversation.close_open_calls()
    window = model.settings.context_window
    if not (cut := cut_point(conversation, model)):
        if window and (size := context_tokens(conversation)) > window:
            # Some servers drop what does not fit, and say nothing.
            yield Notice(
                message=f"The message has about {size:,} tokens and the model reads {window:,}, "
                "so it may miss a part. Send less, or use a model with a larger context."
            )
        return
    messages, earlier = conversation.messages, conversation.summary
    older = messages[conversation.covered : cut]
    yield Notice(message=f"Summarising {counted(len(older), 'earlier message')} to make room.")
    summary, left = earlier.text if earlier else "", _transcript(older)
    piece = window * CHARACTERS_PER_TOKEN // 2 if window else len(left)
    while left:
        prompt = UserMessage(f"{summary}\n\n{left[:piece]}\n\n---\nWrite the summary now.".strip())
        started = time.monotonic()
        try:
            async with aclosing(model.reply(Request(_INSTRUCTION, [prompt]))) as events:
                async for event in events:
                    if isinstance(event, Retry):
                        yield Notice(message=event.message)
                    elif isinstance(event, Reply):
                        reply = event
        except ContextOverflowError:
            if (piece := min(piece, len(left)) // 2) < _SMALLEST_PIECE:
                raise
            continue
        seconds = round(time.monotonic() - started, 3)
        yield ReplyEnd(model=reply.model, usage=reply.message.usage, seconds=seconds)
        if not reply.message.text.strip() or reply.finish != "stop":
            raise AgentError(
                "The model wrote no whole summary, so nothing was compacted. "
                "Try again, or raise --max-tokens."
            )
        summary = f"A summary of our conversation so far:\n{reply.message.text.strip()}"
        left = left[piece:]
    conversation.add(Summary(summary + _open_request(messages, cut), cut))


def _has_calls(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.calls)


def _open_request(messages: Sequence[Message], cut: int) -> str:
    """A cut within a turn takes that turn's request with it, so it is quoted."""
    following = messages[min(cut, len(messages) - 1)]
    if not (isinstance(following, ToolMessage) or _has_calls(following)):
        return ""
    request = next(m for m in reversed(messages[:cut]) if isinstance(m, UserMessage))
    return f"\n\nGo on with my request, which was:\n{request.text[:_LONGEST_QUOTE]}"


def _transcript(messages: Sequence[Message]) -> str:
    lines = []
    for message in messages:
        if isinstance(message, ToolMessage):
            lines.append(f"Result: {message.content}")
        elif isinstance(message, UserMessage):
            lines.append(f"User: {message.text}")
        else:
            lines.append(f"Assistant: {message.text}")
            lines += [f"Call: {call.name} {call.valid_arguments}" for call in message.calls]
    return "\n".join(lines)
