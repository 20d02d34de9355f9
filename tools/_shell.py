"""Runs shell commands and background jobs within the restrictions of the current call."""

from agent_cli import ToolError
from agent_cli.process.jobs import Jobs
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


async def run(command: str, timeout: float) -> dict[str, object]:
    return await shell.run_line(command, timeout, current_call())


async def start_job(command: str) -> dict[str, object]:
    job = await _jobs().start(command, current_call())
    return {
        "result": f"{_STARTED} {_PORTS}" if job.is_sandboxed else _STARTED,
        "job": job.number,
        "saved_to": str(job.log_file),
    }


async def stop_job(number: int) -> str:
    job = await _jobs().stop(number, tell_model=False)
    return job.describe_ending()


def _jobs() -> Jobs:
    jobs = current_call().jobs
    if jobs is None:
        raise ToolError("Background jobs need a conversation. Run the command without background.")
    return jobs
