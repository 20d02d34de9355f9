"""Exports a conversation as JSON or as Markdown."""

import re

from agent_cli.core.conversation import Conversation
from agent_cli.messages import AssistantMessage, Call, Message, ToolMessage, UserMessage
from agent_cli.storage.records import Change, ChangeEnded, Contents, Decided
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.text import one_line

_MAX_ARGUMENT_CHARACTERS = 300


def as_json(conversation_id: str | None, contents: Contents | Conversation) -> Json:
    """The conversation in the export format, which is kept apart from the stored one."""
    if isinstance(contents, Conversation):
        contents = Contents(contents)
    return {
        "format": "agent-export",
        "version": 1,
        "id": conversation_id,
        "messages": [_message_as_json(message) for message in contents.conversation.messages],
        "changes": _changes(contents),
        "approvals": [vars(each) | {"time": time} for each, time in contents.each(Decided)],
    }


def as_markdown(contents: Contents | Conversation) -> str:
    """The conversation as a document, with its reasoning, calls and results."""
    if isinstance(contents, Conversation):
        contents = Contents(contents)
    blocks: list[str] = []
    calls: dict[str, Call] = {}
    for message in contents.conversation.messages:
        if isinstance(message, UserMessage):
            blocks += ["## You", _closed(message.text)]
            blocks += [f"Image: {image.name}" for image in message.images]
        elif isinstance(message, ToolMessage):
            result = _fenced(to_json(message.value, indent=2), "json")
            blocks += [f"Result of `{calls[message.call_id].name}`:", result]
        else:
            calls = {call.id: call for call in message.calls}
            reasoning = "\n".join(f"> {line}" for line in message.reasoning.strip().splitlines())
            blocks += ["## Assistant", reasoning, _closed(message.text.strip())]
            for call in message.calls:
                blocks += [f"Call of `{call.name}`:", _fenced(call.valid_arguments, "json")]
    if record := unseen_record(contents):
        blocks += ["## Also on record", _fenced("\n".join(record), "text")]
    return "\n\n".join(block for block in blocks if block) + "\n"


def unseen_record(contents: Contents) -> list[str]:
    """A line for what no message shows: who decided, and what scripts and subagents changed."""
    lines = []
    for decided, time in contents.each(Decided):
        verb = "approved" if decided.approved else "denied"
        reason = f": {one_line(decided.reason, 200)}" if decided.reason else ""
        lines.append(f"{time} {decided.by} {verb} {decided.name} ({decided.id}){reason}")
    for change in _changes(contents):
        if change["made_by"] != "model":
            arguments = one_line(to_json(change["arguments"]), _MAX_ARGUMENT_CHARACTERS)
            call = f"a {change['made_by']} called {change['name']} {arguments}"
            lines.append(f"{change['time']} {call}: {change['status']}")
    return sorted(lines)


def _changes(contents: Contents) -> list[Json]:
    """Every call that may have changed things, in turns that were taken back too."""
    statuses = {ended.key: ended.status for ended, _ in contents.each(ChangeEnded)}
    return [
        {
            "time": time,
            "name": change.name,
            "arguments": parse_json(change.arguments),
            "made_by": change.made_by,
            "approved_by": change.approved_by,
            "status": statuses.get(change.key, "interrupted"),
        }
        for change, time in contents.each(Change)
    ]


def _message_as_json(message: Message) -> Json:
    if isinstance(message, AssistantMessage):
        return {
            "type": "assistant",
            "text": message.text,
            "reasoning": message.reasoning,
            "calls": [
                {"id": call.id, "name": call.name, "arguments": call.arguments}
                for call in message.calls
            ],
            "usage": vars(message.usage),
        }
    images = [{"name": image.name, "url": image.url} for image in message.images]
    if isinstance(message, UserMessage):
        return {
            "type": "user",
            "text": message.text,
            "tool_choice": message.tool_choice,
            "images": images,
        }
    return {
        "type": "tool",
        "call_id": message.call_id,
        "content": to_json(message.value),
        "notes": list(message.notes.values()),
        "status": message.status,
        "seconds": message.seconds,
        "approved_by": message.approved_by,
        "images": images,
        "files": list(message.files),
    }


def _closed(markdown: str) -> str:
    """The text with a last fence, if it leaves a code block open that would swallow the rest."""
    if "```" not in markdown and "~~~" not in markdown:
        return markdown
    from markdown_it import MarkdownIt

    tokens = MarkdownIt(options_update={"html": False}).parse(f"{markdown}\n\n# After")
    return f"{markdown}\n{tokens[-1].markup}" if tokens[-1].type == "fence" else markdown


def _fenced(text: str, language: str) -> str:
    """A code block whose fence is longer than any run of backticks in the text."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{text}\n{fence}"
