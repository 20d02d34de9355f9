"""Takes the user's lines one by one, and survives whatever each brings."""

import asyncio
from collections.abc import Awaitable, Callable

from agent_cli.errors import AgentError
from agent_cli.frontends.chat.commands import dispatch
from agent_cli.frontends.chat.inbox import as_command, interruptible
from agent_cli.frontends.chat.state import ChatState
from agent_cli.frontends.failures import unforeseen


async def converse(
    state: ChatState, next_line: Callable[[], Awaitable[str | None]], *, echo: bool
) -> None:
    transcript = state.screen.transcript
    while (line := await next_line()) is not None:
        state.screen.show_notes()
        if echo:
            transcript.prompt(line)
        command = as_command(line)
        work = asyncio.create_task(dispatch(state, *command) if command else state.send(line))
        state.inbox.interrupt = work.cancel
        try:
            await interruptible(work)
        except AgentError as error:
            state.say(str(error), "red")
        except Exception as error:
            state.say(unforeseen(error), "red")
        finally:
            transcript.settle()
