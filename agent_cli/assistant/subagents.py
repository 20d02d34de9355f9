"""The tool with which a model hands a task to a fresh copy of the loop, or to a named agent."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from agent_cli.core.conversation import Conversation, Spent
from agent_cli.core.loop import Turn
from agent_cli.errors import AgentError, ToolError
from agent_cli.events import Emit, Event, ReplyEnd
from agent_cli.tooling.context import current_call
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.tooling.toolset import SPAWN_SUBAGENT
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile

_MAX_CONCURRENT = 8
_DESCRIPTION = """\
Hand a self-contained task to an assistant that has your other tools, and get its answer. \
It sees nothing of this conversation. Several can work at once."""
_TASK = {"type": "string", "minLength": 1, "description": "The task, with all that it needs."}


def subagent_tool(
    agents: "Sequence[AgentFile]",
    new_turn: "Callable[[AgentFile | None, str, Emit], Awaitable[Turn]]",
    parents_conversation: Conversation,
) -> AnyTool:
    """A subagent is not given this tool, so it cannot start another."""
    by_name = {agent.name: agent for agent in agents}
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT)

    async def spawn(task: str, agent: str = "", **_: object) -> object:
        report_nested = current_call().report_nested

        async def report(event: Event) -> None:
            if isinstance(event, ReplyEnd):
                parents_conversation.add(Spent(event.usage))
            report_nested(event)

        if agent and agent not in by_name:
            raise ToolError(f"There is no agent named '{agent}'. Leave `agent` out.")
        try:
            turn = await new_turn(by_name.get(agent), task, report)
        except AgentError as error:
            raise ToolError(f"The agent {agent} cannot start: {error}") from None
        async with semaphore:
            result = await turn.run()
        await report(result)
        if result.error:
            raise ToolError(f"The subagent did not finish: {result.error['message']}")
        return result.answer if result.data is None else result.data

    return Tool(
        name=SPAWN_SUBAGENT,
        description=_DESCRIPTION,
        parameters={"type": "object", "properties": _properties(agents), "required": ["task"]},
        function=spawn,
        timeout=math.inf,  # Its steps and its own calls are bounded.
        mutates=False,  # Each call that it makes is checked by itself.
        keep_result=True,
        source="built in",
    )


def _properties(agents: "Sequence[AgentFile]") -> Json:
    if not agents:
        return {"task": _TASK}
    lines = [f"- {agent.name}: {one_line(agent.description, 200)}" for agent in agents]
    description = "\n".join(["Optionally a specialist, with its own tools:", *lines])
    return {"task": _TASK, "agent": {"type": "string", "description": description}}
