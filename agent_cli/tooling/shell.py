"""Runs a model's shell command, and tells it what the exit code and the output do not show."""

from collections.abc import Callable
from typing import Any

from agent_cli.process.programs import shell_command
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import CallContext, Restrictions
from agent_cli.tooling.process import run_confined
from agent_cli.util.quick_dataclass import quick_dataclass

SURVIVORS_LINE = "[What this command left running is stopped now.]\n"
SURVIVORS_NOTE = (
    "The command left processes running, as & does, and they were stopped when it ended. To keep "
    "a program running, use background=true, and let it run in the foreground, without &."
)
# A sandbox's processes die with its command, so only a shell inside it can see what was left.
# There, `kill -0 -1` sends no signal, and succeeds if any other process exists.
_REPORT_SURVIVORS = f"""
"$@"; code=$?
{{ kill -0 -1 && command -p sleep 0.1 && kill -0 -1; }} 2>/dev/null && printf '{SURVIVORS_LINE}' >&2
exit $code
"""
_MAX_EXPLAINED_CHARACTERS = 50_000


@quick_dataclass(kw_only=True)
class SandboxRestrictions(Restrictions):
    """The restrictions of a call whose programs run in the sandbox."""

    explain_failure: Callable[[str], str | None]
    """Says from a failed command's output how the sandbox probably caused that."""


async def run_line(command: str, timeout: float, call: CallContext) -> dict[str, Any]:
    """The result of `run_command`, with a `note` on stopped processes or on the sandbox."""
    result, left_processes = await run_confined(command_line(command, call), timeout=timeout)
    notes = []
    if left_processes or SURVIVORS_LINE in result["stderr"]:
        result["stderr"] = result["stderr"].replace(SURVIVORS_LINE, "")
        notes.append(SURVIVORS_NOTE)
    if result["exit_code"]:
        ends = [result[stream][-_MAX_EXPLAINED_CHARACTERS:] for stream in ("stdout", "stderr")]
        if cause := await in_thread(lambda: explain_failure("\n".join(ends), call)):
            notes.append(cause)
    return result | {"note": " ".join(notes)} if notes else result


def command_line(command: str, call: CallContext) -> list[str]:
    """The arguments that run a shell command, before the sandbox is put around them."""
    writable = [call.environment.cwd, *call.directories, *call.writable]
    argv = shell_command(command, call.environment, writable)
    return ["/bin/sh", "-c", _REPORT_SURVIVORS, "sh", *argv] if is_sandboxed(call) else argv


def is_sandboxed(call: CallContext) -> bool:
    return isinstance(call.restrictions, SandboxRestrictions)


def explain_failure(output: str, call: CallContext) -> str | None:
    if isinstance(call.restrictions, SandboxRestrictions):
        return call.restrictions.explain_failure(output)
    return None
