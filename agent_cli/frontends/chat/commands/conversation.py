"""Commands that act on the conversation."""

import base64
import json
import time
from contextlib import aclosing
from pathlib import Path

from agent_cli.assistant.attachments import check_visible, read_attachment
from agent_cli.assistant.store import export, shelf
from agent_cli.assistant.store.journal import Journal
from agent_cli.core import compaction
from agent_cli.core.answer_format import code_blocks
from agent_cli.core.conversation import Undo
from agent_cli.core.size import context_tokens
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import ReplyEnd
from agent_cli.frontends import listings, wording
from agent_cli.frontends.chat.commands.table import command
from agent_cli.frontends.chat.state import ChatState
from agent_cli.messages import AssistantMessage, ToolMessage, UserMessage
from agent_cli.text import one_line

_RECENT = 15


@command("new")
async def new(state: ChatState, _: str) -> None:
    """Start another conversation."""
    earlier = f" /resume {state.journal.id} returns to the last." if state.journal.id else ""
    state.open(Journal(state.save, state.screen.warn))
    state.say(f"A new conversation.{earlier}", "dim")


@command("resume", "[ID]", lambda _: (listed.id for listed in shelf.listing(_RECENT)))
async def resume(state: ChatState, prefix: str) -> None:
    """Take up a saved conversation, or list them."""
    if not prefix:
        state.say(listings.conversations(shelf.listing(_RECENT)) or "None is saved yet.")
    elif shelf.find(prefix) == state.journal.id:
        state.say("That is this conversation.", "dim")
    else:
        state.open(Journal.resume(prefix, state.save, state.screen.warn))
        state.say(f"Resumed, with the present model, {state.assistant.settings.model}.", "dim")


@command("undo")
async def undo(state: ChatState, _: str) -> None:
    """Take back your last message and its answer."""
    text = _last_prompt(state).text
    state.conversation.add(Undo())
    state.broke_off = False
    state.say(f"Took back: {one_line(text, 60)}", "dim")


@command("retry")
async def retry(state: ChatState, _: str) -> None:
    """Ask again, or go on with a turn that broke off."""
    prompt = _last_prompt(state)
    state.conversation.close_open_calls()
    messages = state.conversation.messages
    if state.broke_off and [type(m) for m in messages[-2:]] == [ToolMessage, AssistantMessage]:
        state.conversation.add(Undo(whole_turn=False))
    if isinstance(messages[-1], ToolMessage):
        await state.answer(None)  # Its tools have run, and must not run twice.
        return
    choice = state.assistant.message(prompt.text).tool_choice
    state.conversation.add(Undo())
    await state.answer(UserMessage(prompt.text, prompt.images, choice))


@command("compact")
async def compact(state: ChatState, _: str) -> None:
    """Summarise the older messages to make room."""
    conversation, model = state.conversation, state.assistant.model
    if not compaction.cut_point(conversation, model):
        raise UsageError("There is nothing to compact yet.")
    state.screen.transcript.waiting_since = time.monotonic()
    async with aclosing(compaction.compact(conversation, model)) as events:
        async for event in events:
            if isinstance(event, ReplyEnd):
                state.usage += event.usage
            else:
                state.say(event.message, "dim")
    state.say(f"The messages now take about {context_tokens(conversation):,} tokens.", "dim")


@command("usage")
async def usage(state: ChatState, _: str) -> None:
    """Show this conversation's tokens and cost."""
    window = state.assistant.model.settings.context_window
    size = f"about {context_tokens(state.conversation):,}" + (f" of {window:,}" if window else "")
    state.say(f"In all: {wording.usage_text(state.usage)}\nContext: {size} tokens")


@command("attach", "[FILE]", takes_path=True)
async def attach(state: ChatState, name: str) -> None:
    """Add a file to your next message, or drop them."""
    if not name:
        state.attachments = []
        state.say("Nothing is attached now.", "dim")
        return
    attachment = read_attachment(_unquoted(name))
    check_visible([attachment], state.assistant.model.settings)
    state.attachments.append(attachment)
    state.say(f"{attachment.name} goes with your next message.", "dim")


@command("export", "[FILE]", takes_path=True)
async def write_out(state: ChatState, name: str) -> None:
    """Write the conversation as .md or .json."""
    _last_prompt(state)
    path = Path(_unquoted(name) or f"conversation-{time.strftime('%Y%m%d-%H%M%S')}.md")
    if path.suffix.lower() == ".json":
        document = export.as_json(state.journal.id, state.conversation)
        text = json.dumps(document, ensure_ascii=False, indent=2) + "\n"
    else:
        text = export.as_markdown(state.conversation)
    try:
        with path.expanduser().open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise AgentError(f"Cannot write {path}: {error.strerror}. Give another name.") from None
    state.say(f"Wrote {path}.", "dim")


@command("copy", "[code]", lambda _: ["code"])
async def copy(state: ChatState, what: str) -> None:
    """Copy the last answer, or its last code block."""
    import pyperclip

    if what not in ("", "code"):
        raise UsageError("Write /copy for the answer, or /copy code for its code.")
    said = (
        m.text for m in reversed(state.conversation.messages) if isinstance(m, AssistantMessage)
    )
    text = next(filter(None, said), "")
    if not (text := "".join(code_blocks(text)[-1:]) if what else text.strip()):
        raise UsageError(f"There is no {what or 'answer'} to copy.")
    try:
        pyperclip.copy(text)
        state.say("Copied.", "dim")
    except pyperclip.PyperclipException:
        state.screen.terminal.write(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\a")
        state.say("Sent to the terminal's clipboard. If nothing arrives, install xclip.", "dim")


def _last_prompt(state: ChatState) -> UserMessage:
    if not (prompt := state.conversation.last_prompt):
        raise UsageError("Nothing has been said yet.")
    return prompt


def _unquoted(name: str) -> str:
    """A file dropped on a terminal arrives quoted, or with its spaces escaped."""
    return name.strip("'\"").replace("\\ ", " ")
