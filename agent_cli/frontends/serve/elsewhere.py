"""Decides a call of another directory, in a process of its own.

A plugin may open files by relative paths, and all of a server's turns share its directory.
"""

import asyncio
import sys
from contextlib import suppress

from agent_cli.assistant.waiting import refuse_inside_a_tool, result_from_json
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import Result
from agent_cli.frontends.serve.process import Log
from agent_cli.storage import approvals
from agent_cli.system.environment import Environment


async def decide_elsewhere(
    id: str, decision: bool | str, *, by: str, environment: Environment, log: Log
) -> Result:
    """Like `deciding.decide`, by way of `agent approvals`."""
    refuse_inside_a_tool(environment)
    verdict = ["approve"] if decision is True else ["deny", f"--reason={decision or ''}"]
    arguments = ["approvals", *verdict, f"--by={by}", "--json", "--quiet", id]
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "agent_cli", *arguments),
            env=environment.variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # A first signal to the server lets running turns end.
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot decide {id}, so it still waits: {error}.") from None
    try:
        output, messages = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()
        raise
    for line in messages.decode(errors="replace").splitlines():
        log.write(line.removeprefix("agent: "))
    try:
        result = result_from_json(output.decode())
    except ValueError:
        raise AgentError(f"The process that decided {id} ended with no result.") from None
    if process.returncode == UsageError.exit_code and result.error:
        approvals.find(id)  # It raises if someone else has decided meanwhile.
        raise UsageError(result.error["message"])
    return result
