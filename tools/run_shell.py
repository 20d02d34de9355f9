"""An async tool that runs a program."""

from typing import Annotated

from pydantic import Field

from agent_cli import run_command, tool

MOST_SECONDS = 600


# The tool's limit lies past the command's, whose error holds the output so far.
@tool(mutates=True, confirm=True, timeout=MOST_SECONDS + 5)
async def run_shell(
    command: str, timeout: Annotated[float, Field(gt=0, le=MOST_SECONDS)] = 60
) -> dict[str, object]:
    """Run a shell command in the working directory. It cannot read input.

    Args:
        timeout: Seconds until it is stopped.
    """
    return await run_command(["/bin/sh", "-c", command], timeout=timeout)
