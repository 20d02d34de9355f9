"""The slash commands. Importing a module enters its commands in the table."""

from agent_cli.errors import UsageError
from agent_cli.frontends.chat.commands import conversation, settings, tools
from agent_cli.frontends.chat.commands.table import COMMANDS, command
from agent_cli.frontends.chat.state import Chat
from agent_cli.frontends.wording import columns
from agent_cli.text import suggest

__all__ = ["COMMANDS", "conversation", "dispatch", "settings", "tools"]

_ALIASES = {"": "help", "?": "help", "quit": "exit", "clear": "new", "tool-choice": "tool_choice"}
_KEYS = [
    ["Enter", "Send, also while the model works"],
    ["Alt-Enter, Ctrl-J", "New line"],
    ["Ctrl-G", "Write in $EDITOR"],
    ["Up, Ctrl-R", "History, and search in it"],
    ["Tab", "Complete a command or an @path"],
    ["Ctrl-C", "Stop the turn, or clear the draft"],
    ["Ctrl-D", "Leave"],
]


async def dispatch(chat: Chat, name: str, argument: str) -> None:
    if not (found := COMMANDS.get(_ALIASES.get(name, name))):
        advice = suggest(f"/{name}", (f"/{known}" for known in COMMANDS))
        raise UsageError(f"There is no /{name}. {advice} To send it as text, start with a space.")
    if argument and not found.argument:
        raise UsageError(f"/{name} takes no argument.")
    await found.run(chat, argument)


@command("help")
async def show_help(chat: Chat, _: str) -> None:
    """List the commands and keys."""
    rows = [[f"/{name} {each.argument}", each.summary] for name, each in sorted(COMMANDS.items())]
    chat.say(columns([*rows, ["", ""], *_KEYS]))


@command("exit")
async def leave(chat: Chat, _: str) -> None:
    """Leave."""
    chat.inbox.close()
