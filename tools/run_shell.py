"""The run_shell tool, and stop_job, which ends a command that it started in the background."""

from typing import Annotated

import _shell
from pydantic import Field

from agent_cli import ToolResult, tool

MAX_SECONDS = 600


# The tool's time limit is longer than the command's, whose error includes the output so far.
@tool(
    command="command",
    unsandboxed="unsandboxed",
    network="network",
    mutates=True,
    timeout=MAX_SECONDS + 5,
)
async def run_shell(
    command: str,
    timeout: Annotated[float, Field(gt=0, le=MAX_SECONDS)] = 60,
    background: bool = False,
    # The permission check reads these two, and sets the call's restrictions.
    network: bool = False,
    unsandboxed: bool = False,
) -> ToolResult:
    """Run a bash command, with no input.

    Each starts in a new shell in the working directory: files last, but cd and variables do not.

    Args:
        timeout: Seconds until it is stopped.
        background: For servers, in place of &. Returns at once; no timeout.
        network: Ask for the network in the sandbox.
        unsandboxed: Ask to run outside the sandbox.
    """
    if background:
        return await _shell.start_job(command)
    return await _shell.run(command, timeout)


@tool(mutates=True, confirm=False, comes_with="run_shell", timeout=30)
async def stop_job(job: int) -> ToolResult:
    """Stop a background job."""
    return await _shell.stop_job(job)
