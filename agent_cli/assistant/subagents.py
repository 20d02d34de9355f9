"""The tool with which a model hands a task to a fresh copy of the loop, or to a named agent."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_cli.core.conversation import Conversation, Spent
from agent_cli.core.loop import RunConfig, Turn
from agent_cli.errors import AgentError, ToolError
from agent_cli.events import Event, ReplyEnd
from agent_cli.messages import TextPart, UserMessage
from agent_cli.tooling.context import current_call
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.tooling.toolset import SPAWN_SUBAGENT
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile

_MAX_CONCURRENT = 8
_MAX_STEPS = 25
_DESCRIPTION = """\
Hand a self-contained task to an assistant that has your other tools, and get its answer. \
It sees nothing of this conversation. Several can work at once."""
_TASK = {"type": "string", "minLength": 1, "description": "The task, with all that it needs."}


@quick_dataclass
class SubagentSetup:
    """How one subagent runs."""

    config: RunConfig
    model_notices: Sequence[TextPart]
    """They correct its system prompt, and go with the task."""
    sets_max_steps: bool = False


def subagent_tool(
    agents: "Sequence[AgentFile]",
    set_up: "Callable[[AgentFile | None], Awaitable[SubagentSetup]]",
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
            chosen = await set_up(by_name.get(agent))
        except AgentError as error:
            raise ToolError(f"The agent {agent} cannot start: {error}") from None
        answer_format = chosen.config.answer_format
        if answer_format:
            task += f"\n\n{answer_format.instruction}"
        conversation = Conversation()
        conversation.add(UserMessage((*chosen.model_notices, TextPart(task))))
        async with semaphore:
            result = await Turn(_limited(chosen), conversation, report).run()
        await report(result)
        if result.error:
            raise ToolError(f"The subagent did not finish: {result.error['message']}")
        return result.data if answer_format else result.answer

    return Tool(
        name=SPAWN_SUBAGENT,
        description=_DESCRIPTION,
        parameters={"type": "object", "properties": _properties(agents), "required": ["task"]},
        function=spawn,
        timeout=math.inf,  # Its steps and its own calls are bounded.
        mutates=False,  # Each call that it makes is checked by itself.
        source="built in",
    )


def _limited(setup: SubagentSetup) -> RunConfig:
    settings = setup.config.settings
    steps = settings.max_steps if setup.sets_max_steps else min(settings.max_steps, _MAX_STEPS)
    settings = replace(settings, tool_choice="auto", max_steps=steps)
    return replace(setup.config, settings=settings, is_subagent=True)


def _properties(agents: "Sequence[AgentFile]") -> Json:
    if not agents:
        return {"task": _TASK}
    lines = [f"- {agent.name}: {one_line(agent.description, 200)}" for agent in agents]
    description = "\n".join(["Optionally a specialist, with its own tools:", *lines])
    return {"task": _TASK, "agent": {"type": "string", "description": description}}
