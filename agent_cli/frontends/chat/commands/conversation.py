"""Commands that act on the conversation."""

import base64
import json
import time
from functools import partial

from agent_cli.assistant.answer_format import code_blocks
from agent_cli.assistant.attachments import check_visible, read_attachment
from agent_cli.errors import AgentError, UsageError
from agent_cli.frontends.chat.commands.registry import command, unquoted
from agent_cli.frontends.chat.programs import writable_directories
from agent_cli.frontends.chat.state import Chat
from agent_cli.messages import AssistantMessage
from agent_cli.storage import catalog, export
from agent_cli.system.clipboard import copy_to_clipboard
from agent_cli.system.threads import in_thread
from agent_cli.terminal.tables import conversation_table

_MAX_LISTED = 15


@command("new")
async def new(chat: Chat, _: str) -> None:
    """Start another conversation."""
    earlier = chat.assistant.conversation_id
    chat.assistant.start_new()
    way_back = f" /resume {earlier} returns to the last." if earlier else ""
    chat.say(f"A new conversation.{way_back}", "dim")


def _recent_conversations(chat: Chat) -> list[str]:
    return [listing.name or listing.id for listing in catalog.listings(_MAX_LISTED)]


@command("resume", "[ID|NAME]", _recent_conversations)
async def resume(chat: Chat, wanted: str) -> None:
    """Resume a saved conversation, or pick one."""
    found = catalog.find(wanted) if wanted else await _pick(chat)
    if not found:
        return
    if found == chat.assistant.conversation_id:
        chat.say("That is this conversation.", "dim")
        return
    await chat.assistant.resume(found)
    chat.replay()
    chat.say(f"Resumed, with {chat.assistant.settings.llm.endpoint.model}.", "dim")


async def _pick(chat: Chat) -> str | None:
    """Let the user pick a conversation by its number, after a search if they like."""
    shown = catalog.listings(_MAX_LISTED)
    if not shown:
        raise UsageError("No conversation is saved yet.")
    chat.say(conversation_table(shown, numbered=True))
    question = "A number, words to search for, or Enter to stay: "
    while typed := (await chat.screen.ask(question)).strip():
        if typed.isdecimal() and 0 < int(typed) <= len(shown):
            return shown[int(typed) - 1].id
        if found := await in_thread(partial(catalog.search, typed.split())):
            shown = found[:_MAX_LISTED]
            chat.say(conversation_table(shown, numbered=True))
        else:
            chat.say("No conversation contains those words.", "dim")
    return None


@command("fork", "[NAME]")
async def fork(chat: Chat, name: str) -> None:
    """Continue in a copy of this conversation."""
    assistant = chat.assistant
    original = assistant.conversation_id
    if name:
        catalog.check_name(name, None)
    assistant.fork()
    if name:
        assistant.rename(name)
    chat.say(f"This is the copy {assistant.conversation_id}. /resume {original} goes back.", "dim")


@command("name", "NAME")
async def rename(chat: Chat, name: str) -> None:
    """Name this conversation, to find it again."""
    chat.assistant.rename(name)
    chat.say(f"Named. /resume {name} returns to it.", "dim")


@command("retry")
async def retry(chat: Chat, _: str) -> None:
    """Ask again, or continue an interrupted turn."""
    await chat.follow(chat.assistant.retry())


@command("attach", "[FILE]", takes_path=True)
async def attach(chat: Chat, name: str) -> None:
    """Add a file to your next message, or drop them."""
    if not name:
        chat.attachments = []
        chat.say("Nothing is attached now.", "dim")
        return
    attachment = read_attachment(unquoted(name), chat.assistant.environment, chat.screen.warn)
    check_visible([attachment], chat.assistant.model_in_use)
    chat.attachments.append(attachment)
    chat.say(f"{attachment.name} goes with your next message.", "dim")


@command("export", "[FILE]", takes_path=True)
async def export_conversation(chat: Chat, name: str) -> None:
    """Write the conversation as .md or .json."""
    if not chat.assistant.conversation.messages:
        raise UsageError("Nothing has been said yet.")
    name = unquoted(name) or f"conversation-{time.strftime('%Y%m%d-%H%M%S')}.md"
    path = chat.assistant.environment.path(name)
    if path.suffix.lower() == ".json":
        document = export.as_json(chat.assistant.conversation_id, chat.assistant.conversation)
        text = json.dumps(document, ensure_ascii=False, indent=2) + "\n"
    else:
        text = export.as_markdown(chat.assistant.conversation)
    try:
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise AgentError(f"Cannot write {name}: {error.strerror}. Give another name.") from None
    chat.say(f"Wrote {name}.", "dim")


@command("copy", "[code]", lambda _: ["code"])
async def copy(chat: Chat, what: str) -> None:
    """Copy the last answer, or its last code block."""
    if what not in ("", "code"):
        raise UsageError("Write /copy for the answer, or /copy code for its code.")
    text = _last_answer(chat)
    if what == "code":
        blocks = code_blocks(text)
        text = blocks[-1] if blocks else ""
    if not text:
        raise UsageError(f"There is no {what or 'answer'} to copy.")
    writable = writable_directories(chat.assistant)
    if await in_thread(partial(copy_to_clipboard, text, chat.assistant.environment, writable)):
        chat.say("Copied.", "dim")
        return
    encoded = base64.b64encode(text.encode(errors="replace")).decode()
    chat.screen.terminal.write(f"\x1b]52;c;{encoded}\a")  # OSC 52, which also works over SSH.
    chat.say("Sent to the terminal's clipboard. If nothing arrives, install xclip.", "dim")


def _last_answer(chat: Chat) -> str:
    for message in reversed(chat.assistant.conversation.messages):
        if isinstance(message, AssistantMessage) and message.text:
            return message.text.strip()
    return ""
