"""The slash commands. Every module of this package is imported, and registers its own."""

import pkgutil
from importlib import import_module

from agent_cli.assistant.frontend import Draft
from agent_cli.errors import UsageError
from agent_cli.frontends.chat import typed
from agent_cli.frontends.chat.commands.registry import COMMANDS, Command, command
from agent_cli.frontends.chat.commands.shell import run_in_shell
from agent_cli.frontends.chat.state import Chat
from agent_cli.terminal.formatting import columns
from agent_cli.tooling.source import Prompt
from agent_cli.util.text import one_line, suggest

__all__ = ["COMMANDS", "all_commands", "dispatch"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

_ALIASES = {"": "help", "?": "help", "quit": "exit", "clear": "new", "tool-choice": "tool_choice"}
_KEYS = [
    ["!COMMAND", "Run it; its output goes with your next message"],
    ["@FILE, @FILE:10-20, @DIR/", "Attach a file, some lines, or a listing"],
    ["Enter", "Send, also while the model works"],
    ["Alt-Enter, Ctrl-J", "New line"],
    ["Ctrl-G", "Write in $EDITOR"],
    ["Up, Ctrl-R", "History, and search in it"],
    ["Tab", "Complete a command, or find an @file"],
    ["Shift-Tab", "Switch the mode: ask, edits, plan"],
    ["Ctrl-V", "Attach the clipboard's picture"],
    ["Esc", "Stop the turn"],
    ["Esc Esc", "Go back to an earlier message"],
    ["Ctrl-C", "Stop the turn, or clear the draft"],
    ["Ctrl-D", "Leave"],
]


def all_commands(chat: Chat) -> dict[str, Command]:
    """The built-in commands, and those of skills and sources, which cannot replace one."""
    prompts = {
        name: _prompt_command(name, prompt)
        for name, prompt in chat.assistant.prompt_commands.items()
    }
    return dict(sorted((prompts | COMMANDS).items()))


def _prompt_command(name: str, prompt: Prompt) -> Command:
    async def run(chat: Chat, argument: str) -> None:
        text = await chat.session.fill_prompt(name, typed.plain(argument))
        urls = " ".join(typed.urls(argument))
        await chat.send_draft(Draft(text.strip(), chat.attachments, typed=urls))

    return Command(run, prompt.usage, one_line(prompt.description, 50), takes_message=True)


async def dispatch(chat: Chat, name: str, argument: str) -> None:
    """Run a command. Raises UsageError if there is none of this name."""
    if name == "!":
        await run_in_shell(chat, typed.plain(argument))
        return
    commands = all_commands(chat)
    found = commands.get(_ALIASES.get(name, name))
    if not found:
        advice = suggest(f"/{name}", (f"/{known}" for known in commands))
        raise UsageError(f"There is no /{name}. {advice} To send it as text, start with a space.")
    if argument and not found.argument:
        raise UsageError(f"/{name} takes no argument.")
    await found.run(chat, argument if found.takes_message else typed.plain(argument))


@command("help")
async def show_help(chat: Chat, _: str) -> None:
    """List the commands and keys."""
    rows = [[f"/{name} {each.argument}", each.summary] for name, each in all_commands(chat).items()]
    chat.say(columns([*rows, ["", ""], *_KEYS]))


@command("exit")
async def leave(chat: Chat, _: str) -> None:
    """Leave."""
    chat.inbox.close()
