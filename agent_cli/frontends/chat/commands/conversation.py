"""Commands that act on the conversation."""

import base64
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from agent_cli.assistant.answer_format import code_blocks
from agent_cli.assistant.attachments import check_visible, read_attachment
from agent_cli.errors import AgentError, UsageError
from agent_cli.frontends.chat.chat_screen import Choices
from agent_cli.frontends.chat.commands.registry import command, unquoted
from agent_cli.frontends.chat.state import Chat
from agent_cli.messages import AssistantMessage
from agent_cli.storage import catalog, export
from agent_cli.system.threads import in_thread
from agent_cli.util.json_values import to_json

_MAX_LISTED = 100
_MAX_COMPLETED = 15


@command("new")
async def new(chat: Chat, _: str) -> None:
    """Start another conversation."""
    earlier = chat.session.id
    await chat.change_conversation()
    way_back = f" /resume {earlier} returns to the last." if earlier else ""
    chat.say(f"A new conversation.{way_back}", "dim")


def _recent_conversations(chat: Chat) -> list[str]:
    return [listing.name or listing.id for listing in catalog.listings(_MAX_COMPLETED)]


@command("resume", "[ID|NAME]", _recent_conversations)
async def resume(chat: Chat, wanted: str) -> None:
    """Resume a saved conversation, or pick one."""
    found = catalog.find(wanted) if wanted else await _pick(chat)
    if not found:
        return
    if found == chat.session.id:
        chat.say("That is this conversation.", "dim")
        return
    await chat.change_conversation(resume=found)
    chat.say(f"Resumed, with {chat.assistant.settings.llm.endpoint.model}.", "dim")
    await chat.catch_up()


async def _pick(chat: Chat) -> str | None:
    """Typing narrows the list by title. Words that no title has are looked for in the messages."""
    listed = await in_thread(partial(catalog.listings, _MAX_LISTED))
    shown = [each for each in listed if each.id != chat.session.id]
    if not shown:
        raise UsageError("No other conversation is saved yet.")
    while True:
        answer = await chat.pick(Choices("Resume: ", _rows(shown)))
        if isinstance(answer, int):
            return shown[answer].id
        if not answer:
            return None
        if found := await in_thread(partial(catalog.search, answer.split())):
            shown = found[:_MAX_LISTED]
        else:
            chat.say("No conversation contains those words.", "dim")


def _rows(listings: Sequence[catalog.Listing]) -> list[str]:
    """A copy has the title of its original, so their ids tell them apart."""
    titles = Counter(each.title for each in listings)
    return [_row(each, each.id if titles[each.title] > 1 else "") for each in listings]


def _row(listing: catalog.Listing, unless_named: str) -> str:
    when = time.strftime("%b %d %H:%M", time.localtime(listing.updated))
    name = f"[{label}] " if (label := listing.name or unless_named) else ""
    match = f" … {listing.match}" if listing.match not in (None, listing.title) else ""
    return f"{when}  {name}{listing.title}{match}"


@command("fork", "[NAME]")
async def fork(chat: Chat, name: str) -> None:
    """Continue in a copy of this conversation."""
    original = chat.session.id
    if not (original and chat.session.conversation.messages):
        raise UsageError("Nothing is saved yet, so there is nothing to copy.")
    if name:
        catalog.check_name(name, None)
    await chat.change_conversation(fork=True, name=name or None)
    chat.say(f"This is the copy {chat.session.id}. /resume {original} goes back.", "dim")


@command("name", "NAME")
async def rename(chat: Chat, name: str) -> None:
    """Name this conversation, to find it again."""
    chat.session.rename(name)
    chat.say(f"Named. /resume {name} returns to it.", "dim")


@command("retry")
async def retry(chat: Chat, _: str) -> None:
    """Ask again, or continue an interrupted turn."""
    session = chat.session
    await chat.follow(session.ask_about_pending() if session.pending else session.retry())


@command("attach", "[FILE]", takes_path=True)
async def attach(chat: Chat, name: str) -> None:
    """Add a file to your next message, or drop them."""
    if not name:
        chat.attachments = []
        chat.say("Nothing is attached now.", "dim")
        return
    environment = chat.assistant.environment
    attachment = await in_thread(
        partial(read_attachment, unquoted(name), environment, chat.screen.warn)
    )
    check_visible([attachment], chat.assistant.model_in_use)
    chat.attachments.append(attachment)
    chat.say(f"{attachment.name} goes with your next message.", "dim")


@command("export", "[FILE]", takes_path=True)
async def export_conversation(chat: Chat, name: str) -> None:
    """Write the conversation as .md or .json."""
    if not chat.session.conversation.messages:
        raise UsageError("Nothing has been said yet.")
    name = unquoted(name) or f"conversation-{time.strftime('%Y%m%d-%H%M%S')}.md"
    path = chat.assistant.environment.path(name)
    if path.suffix.lower() == ".json":
        document = export.as_json(chat.session.id, chat.session.contents)
        text = to_json(document, indent=2) + "\n"
    else:
        text = export.as_markdown(chat.session.contents)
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
    if await in_thread(partial(chat.programs.copy, text)):
        chat.say("Copied.", "dim")
        return
    encoded = base64.b64encode(text.encode(errors="replace")).decode()
    chat.screen.terminal.write(f"\x1b]52;c;{encoded}\a")  # OSC 52, which also works over SSH.
    chat.say("Sent to the terminal's clipboard. If nothing arrives, install xclip.", "dim")


def _last_answer(chat: Chat) -> str:
    for message in reversed(chat.session.conversation.messages):
        if isinstance(message, AssistantMessage) and message.text:
            return message.text.strip()
    return ""
