"""Runs a model's shell command, and tells it what the exit code and the output do not show."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.errors import ToolError
from agent_cli.messages import labelled
from agent_cli.process.child import Program
from agent_cli.process.programs import shell_command
from agent_cli.process.run import Ending, Finished
from agent_cli.process.terminal_output import final_text
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.process import program_for, run_confined, value_of
from agent_cli.tooling.results import ToolResult

if TYPE_CHECKING:
    from agent_cli.process.job import Job
    from agent_cli.process.jobs import Jobs

_SURVIVORS_LINE = "[What this command left running is stopped now.]\n"
_SURVIVORS_NOTE = (
    "The command left processes running, as & does, and they were stopped when it ended. To keep "
    "a program running, use background=true, and let it run in the foreground, without &."
)
# A sandbox's processes die with its command, so only a shell inside it can see what was left.
# There, `kill -0 -1` sends no signal, and succeeds if any other process exists.
_REPORT_SURVIVORS = f"""
"$@"; code=$?
{{ kill -0 -1 && command -p sleep 0.1 && kill -0 -1; }} 2>/dev/null &&
    printf '{_SURVIVORS_LINE}' >&2
exit $code
"""
_MAX_EXPLAINED_CHARACTERS = 50_000
_TOO_LONG = "{:,} bytes of the output were dropped. Send it to a file, or filter it."
# Python holds back what it prints to a pipe, so a server's log would look empty.
_JOB_VARIABLES = {"PYTHONUNBUFFERED": "1"}


async def run_line(command: str, timeout: float, call: CallContext) -> ToolResult:
    """Run a line in the shell."""
    return await run_words(_shell_words(command, call), call, timeout=timeout)


async def run_words(
    argv: list[str],
    call: CallContext,
    *,
    timeout: float,
    stdin: str | None = None,
    cwd: Path | None = None,
) -> ToolResult:
    """The value of `run_command`, its text, and notes on stopped processes or on the sandbox."""
    finished = await run_confined(argv, stdin=stdin, timeout=timeout, cwd=cwd)
    is_long = len(finished.stdout) + len(finished.stderr) > _MAX_EXPLAINED_CHARACTERS
    if finished.exit_code or is_long:  # Explaining and cleaning can then take a while.
        return await in_thread(lambda: _result(finished, call))
    return _result(finished, call)


async def start_job(command: str, call: CallContext) -> "Job":
    """Start a line in the background. It keeps the call's restrictions for as long as it runs."""
    from agent_cli.process.job import JobOrder

    jobs = jobs_of(call)
    if call.saved_results is None:
        raise ToolError("There is no directory for a job's output. Leave out background.")
    argv = _shell_words(command, call)

    @contextmanager
    def prepare() -> Iterator[Program]:
        with call.restrictions.confine(argv, background=True) as confined:
            yield program_for(confined, call.environment, more_variables=_JOB_VARIABLES)

    order = JobOrder(
        command=command,
        prepare=prepare,
        explain=lambda ending, output: _notes(ending, output, call),
        is_sandboxed=_is_sandboxed(call),
        log_directory=call.saved_results.resolve(),
        writable=call.writable,
    )
    return await jobs.start(order)


def jobs_of(call: CallContext) -> "Jobs":
    if call.jobs is None:
        raise ToolError("Background jobs need a conversation. Run the command without background.")
    return call.jobs


def _result(finished: Finished, call: CallContext) -> ToolResult:
    value = value_of(finished)
    ending = Ending(finished.exit_code, finished.left_processes)
    ends = [value[stream][-_MAX_EXPLAINED_CHARACTERS:] for stream in ("stdout", "stderr")]
    notes = _notes(ending, "\n".join(ends), call)
    stdout = final_text(value["stdout"])
    stderr = final_text(value["stderr"].replace(_SURVIVORS_LINE, ""))
    sections = filter(None, [stdout, stderr and f"[stderr]\n{stderr}"])
    text = "".join(section.removesuffix("\n") + "\n" for section in sections)
    dropped = finished.dropped_bytes
    return ToolResult(
        value | {"stdout": stdout, "stderr": stderr},
        text + labelled("exit_code", str(ending.exit_code)),
        notes=notes,
        partial=_TOO_LONG.format(dropped) if dropped else "",
    )


def _notes(ending: Ending, output: str, call: CallContext) -> list[str]:
    notes = [_SURVIVORS_NOTE] if ending.left_processes or _SURVIVORS_LINE in output else []
    if ending.exit_code and (explain := call.restrictions.explain_failure):
        notes += filter(None, [explain(output)])
    return notes


def _shell_words(command: str, call: CallContext) -> list[str]:
    """The arguments that run a shell command, before the sandbox is put around them."""
    writable = [call.environment.cwd, *call.directories, *call.writable]
    argv = shell_command(command, call.environment, writable)
    return ["/bin/sh", "-c", _REPORT_SURVIVORS, "sh", *argv] if _is_sandboxed(call) else argv


def _is_sandboxed(call: CallContext) -> bool:
    return call.restrictions.explain_failure is not None
