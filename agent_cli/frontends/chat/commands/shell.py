"""The shell: the user's own `!COMMAND`, and the model's background jobs and sandbox."""

import asyncio
import codecs
import os
import re
import time

from agent_cli import events
from agent_cli.assistant.attachments import TextFile
from agent_cli.errors import ToolError, UsageError
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.process.child import Program
from agent_cli.process.run import Sink, run
from agent_cli.process.terminal_output import final_text
from agent_cli.terminal import formatting
from agent_cli.util.secrets import redact, without_keys
from agent_cli.util.text import cut_middle, one_line

_TIMEOUT_SECONDS = 3600
_MAX_OUTPUT_BYTES = 500_000
_MAX_ATTACHED_CHARACTERS = 30_000


async def run_in_shell(chat: Chat, line: str) -> None:
    """Run a line in the user's shell, with no rule or sandbox, and attach its output."""
    if not line:
        raise UsageError("Write a command after the !, as in !git status.")
    transcript = chat.screen.transcript
    environment = chat.assistant.environment
    argv = [chat.programs.shell(), "-c", line]
    call = events.ToolCall(id=os.urandom(4).hex(), name="shell", arguments={"command": line})
    transcript.show(call)
    started = time.monotonic()
    finished = await run(
        Program(argv, without_keys(environment.variables), environment.cwd),
        timeout=_TIMEOUT_SECONDS,
        max_output=_MAX_OUTPUT_BYTES,
        on_stdout=_live_output(chat, call.id),
        on_stderr=_live_output(chat, call.id),
    )
    if finished.exit_code is None:
        raise UsageError("The command was stopped after an hour.")
    output = final_text((finished.stdout + finished.stderr).decode(errors="replace"))
    transcript.show(
        events.ToolResult(
            id=call.id,
            name=call.name,
            result={"exit_code": finished.exit_code},
            status="ok",
            seconds=time.monotonic() - started,
            display=events.ResultDisplay(
                text=formatting.output_text(output) or "no output", failed=finished.exit_code != 0
            ),
        )
    )
    shortened = cut_middle(redact(output), _MAX_ATTACHED_CHARACTERS).rstrip()
    text = f"$ {line}\n{shortened}\n[exit code {finished.exit_code}]"
    chat.attachments.append(TextFile("a command that the user ran", text))


def _live_output(chat: Chat, call_id: str) -> Sink:
    loop = asyncio.get_running_loop()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def show(data: bytes) -> None:
        event = events.ToolOutput(id=call_id, text=decoder.decode(data))
        loop.call_soon_threadsafe(chat.screen.transcript.show, event)

    return show


def _job_arguments(chat: Chat) -> list[str]:
    return ["stop", "all", *(str(job.number) for job in chat.session.jobs if job.is_running)]


@command("jobs", "[stop N|all]", _job_arguments)
async def jobs(chat: Chat, argument: str) -> None:
    """List the background jobs, or stop one."""
    if not argument:
        _list_jobs(chat)
        return
    match = re.fullmatch(r"stop\s+(all|[0-9]{1,9})", argument)
    if not match:
        raise UsageError("Write /jobs, /jobs stop all, or /jobs stop and a job's number.")
    running = [job.number for job in chat.session.jobs if job.is_running]
    numbers = running if match[1] == "all" else [int(match[1])]
    if not numbers:
        chat.say("No job is running.", "dim")
    for number in numbers:
        try:
            job = await chat.session.jobs.stop(number)
        except ToolError as error:
            raise UsageError(str(error)) from None
        chat.say(f"Job {number} {job.state}.", "dim")


def _list_jobs(chat: Chat) -> None:
    started = list(chat.session.jobs)
    if not started:
        chat.say("No job has been started.", "dim")
    for job in started:
        place = " in the sandbox" if job.is_sandboxed and job.is_running else ""
        chat.say(f"Job {job.number} {job.state}{place}: {one_line(job.command, 200)}")
        chat.say(f"  {job.log_file}", "dim")


@command("sandbox", "[on|off]", lambda _: ["on", "off"])
async def sandbox(chat: Chat, state: str) -> None:
    """Toggle the sandbox for shell commands."""
    if state not in ("", "on", "off"):
        raise UsageError("Write /sandbox, /sandbox on or /sandbox off.")
    is_on = state == "on" if state else not chat.assistant.is_sandboxed
    await chat.session.switch(chat.assistant.overrides.changed(sandbox=is_on))
    if is_on:
        chat.say("The sandbox is on: commands run in it without a question.", "dim")
    else:
        chat.say("The sandbox is off: commands run with all your rights.", "dim")
    for job in chat.session.jobs:
        if job.is_running and job.is_sandboxed != is_on:
            place = "in" if job.is_sandboxed else "outside"
            chat.say(
                f"Job {job.number} keeps running {place} the sandbox. "
                f"/jobs stop {job.number} ends it."
            )
