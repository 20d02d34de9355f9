"""Runs shell commands and background jobs within the restrictions of the current call."""

from agent_cli import ToolResult
from agent_cli.messages import labelled
from agent_cli.tooling import shell
from agent_cli.tooling.context import current_call

_STARTED = (
    "The job has started, and lasts at most until this program exits. You will be told when it "
    "ends. read_file shows its output so far. A server needs time to start, so call it with "
    "retries, as in curl --retry 5 --retry-connrefused."
)
_PORTS = (
    "If the sandbox has no network, only sandboxed commands reach its ports, and the user's "
    "browser does not."
)


async def run(command: str, timeout: float) -> ToolResult:
    return await shell.run_line(command, timeout, current_call())


async def start_job(command: str) -> ToolResult:
    job = await shell.start_job(command, current_call())
    started = f"{_STARTED} {_PORTS}" if job.is_sandboxed else _STARTED
    fields = {"job": job.number, "saved_to": str(job.log_file)}
    lines = [started, *(labelled(name, str(value)) for name, value in fields.items())]
    return ToolResult({"result": started, **fields}, "\n".join(lines))


async def stop_job(number: int) -> ToolResult:
    job = await shell.jobs_of(current_call()).stop(number, tell_model=False)
    ending = job.describe_ending()
    return ToolResult(ending, ending)
