"""`!COMMAND`: runs the user's own command, and attaches its output to the next message."""

import asyncio
import os
import time

from agent_cli import events
from agent_cli.assistant.attachments import TextFile
from agent_cli.errors import ToolError, UsageError
from agent_cli.frontends.chat.programs import find_shell
from agent_cli.frontends.chat.state import Chat
from agent_cli.process.terminal_output import final_text
from agent_cli.tooling.context import UNRESTRICTED, CallContext, calling
from agent_cli.tooling.process import run_command
from agent_cli.util.text import cut_middle

_TIMEOUT_SECONDS = 3600
_MAX_ATTACHED_CHARACTERS = 30_000


async def run_in_shell(chat: Chat, line: str) -> None:
    """Run a line in the user's shell. No rule and no sandbox applies to it."""
    if not line:
        raise UsageError("Write a command after the !, as in !git status.")
    transcript = chat.screen.transcript
    loop = asyncio.get_running_loop()
    call_id = os.urandom(4).hex()

    def show_output(text: str) -> None:
        loop.call_soon_threadsafe(transcript.show, events.ToolOutput(id=call_id, text=text))

    context = CallContext(
        environment=chat.assistant.environment, restrictions=UNRESTRICTED, show_output=show_output
    )
    transcript.show(events.ToolCall(id=call_id, name="shell", arguments={"command": line}))
    started = time.monotonic()
    try:
        with calling(context):
            argv = [find_shell(chat.assistant), "-c", line]
            result = await run_command(argv, timeout=_TIMEOUT_SECONDS)
    except ToolError as error:
        raise UsageError(str(error)) from None
    seconds = time.monotonic() - started
    transcript.show(
        events.ToolResult(id=call_id, name="shell", result=result, status="ok", seconds=seconds)
    )
    whole_output = final_text(result["stdout"]) + final_text(result["stderr"])
    output = cut_middle(whole_output, _MAX_ATTACHED_CHARACTERS)
    text = f"$ {line}\n{output.rstrip()}\n[exit code {result['exit_code']}]"
    chat.attachments.append(TextFile("a command that the user ran", text))
