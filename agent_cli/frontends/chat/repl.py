"""The chat's loop, which handles the user's lines one by one and survives their errors."""

import asyncio
from collections.abc import Callable, Coroutine

from agent_cli.errors import AgentError
from agent_cli.frontends.chat.commands import dispatch
from agent_cli.frontends.chat.commands.going_back import send_edited
from agent_cli.frontends.chat.completion import ChatCompleter
from agent_cli.frontends.chat.inbox import as_command, interruptible
from agent_cli.frontends.chat.prompt_screen import PromptScreen
from agent_cli.frontends.chat.state import Chat
from agent_cli.frontends.chat.status import StatusLine
from agent_cli.terminal.streams import describe_unexpected
from agent_cli.util.text import one_line, pluralize


async def converse(chat: Chat, save_history: Callable[[], None]) -> None:
    """Run until the user leaves."""
    if isinstance(chat.screen, PromptScreen):
        chat.screen.status = StatusLine(chat).text
        chat.screen.completer = ChatCompleter(chat)
        chat.screen.keys.chat = chat
    _greet(chat)
    await _attempt(chat, chat.catch_up())
    while (line := await chat.screen.next_line()) is not None:
        if command := as_command(line):
            if chat.session.id:  # The command may leave this conversation.
                save_history()
            await _attempt(chat, dispatch(chat, *command))
        elif chat.editing:
            await _attempt(chat, send_edited(chat, chat.editing, line))
        else:
            await _attempt(chat, chat.send(line))
    for job in chat.session.jobs:
        if job.is_running:
            chat.say(f"Leaving stops job {job.number}: {one_line(job.command, 200)}", "dim")


def _greet(chat: Chat) -> None:
    model = chat.assistant.settings.llm.endpoint.model
    tools = pluralize(len(chat.session.offered_tools()), "tool")
    chat.say(f"{model} with {tools}. /help lists the commands.", "dim")
    if loaded := chat.session.describe_loaded():
        chat.say(f"Loaded {', '.join(loaded)}.", "dim")
    if chat.assistant.is_sandboxed:
        chat.say("Shell commands run in the sandbox.", "dim")


async def _attempt(chat: Chat, work: Coroutine[None, None, None]) -> None:
    """Run work that the user may stop, and show its error."""
    chat.inbox.work = asyncio.create_task(work)
    try:
        await interruptible(chat.inbox.work)
    except AgentError as error:
        chat.say(str(error), "red")
    except Exception as error:
        chat.say(describe_unexpected(error), "red")
    finally:
        chat.screen.transcript.settle()
