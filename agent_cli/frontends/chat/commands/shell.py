"""Commands for the model's shell: its background jobs and its sandbox."""

import re

from agent_cli.errors import ToolError, UsageError
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.util.text import one_line


def _job_arguments(chat: Chat) -> list[str]:
    return ["stop", "all", *(str(job.number) for job in chat.assistant.jobs if job.is_running)]


@command("jobs", "[stop N|all]", _job_arguments)
async def jobs(chat: Chat, argument: str) -> None:
    """List the background jobs, or stop one."""
    if not argument:
        _list_jobs(chat)
        return
    match = re.fullmatch(r"stop\s+(all|[0-9]{1,9})", argument)
    if not match:
        raise UsageError("Write /jobs, /jobs stop all, or /jobs stop and a job's number.")
    running = [job.number for job in chat.assistant.jobs if job.is_running]
    numbers = running if match[1] == "all" else [int(match[1])]
    if not numbers:
        chat.say("No job is running.", "dim")
    for number in numbers:
        try:
            job = await chat.assistant.jobs.stop(number)
        except ToolError as error:
            raise UsageError(str(error)) from None
        chat.say(f"Job {number} {job.state}.", "dim")


def _list_jobs(chat: Chat) -> None:
    started = list(chat.assistant.jobs)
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
    assistant = chat.assistant
    is_on = state == "on" if state else not assistant.is_sandboxed
    await assistant.switch(assistant.overrides.changed(sandbox=is_on))
    if is_on:
        chat.say("The sandbox is on: commands run in it without a question.", "dim")
    else:
        chat.say("The sandbox is off: commands run with all your rights.", "dim")
    for job in assistant.jobs:
        if job.is_running and job.is_sandboxed != is_on:
            place = "in" if job.is_sandboxed else "outside"
            chat.say(
                f"Job {job.number} keeps running {place} the sandbox. "
                f"/jobs stop {job.number} ends it."
            )
