"""The tool with which a model hands a task to a fresh copy of the loop."""

import asyncio
import math
from contextlib import aclosing
from dataclasses import replace

from agent_cli.core.budget import Budget
from agent_cli.core.calls import report_nested
from agent_cli.core.conversation import Conversation
from agent_cli.core.loop import Turn
from agent_cli.core.setup import Setup
from agent_cli.errors import ToolError
from agent_cli.events import Result
from agent_cli.messages import UserMessage
from agent_cli.tooling.tool import AnyTool, Tool

NAME = "spawn_subagent"
_MOST_AT_ONCE = 8
_MOST_STEPS = 25
_DESCRIPTION = """\
Hand a self-contained task to an assistant that has your other tools, and get its answer. \
It sees nothing of this conversation. Several can work at once."""
_TASK = {"type": "string", "minLength": 1, "description": "The task, with all that it needs."}


def subagent_tool(parent: Setup, budget: Budget) -> AnyTool:
    """`parent` does not have this tool yet, so a child cannot spawn."""
    settings = parent.settings
    steps = min(settings.max_steps, _MOST_STEPS)
    settings = replace(settings, tool_choice="auto", max_steps=steps)
    setup = replace(parent, settings=settings, answer_format=None)
    places = asyncio.Semaphore(_MOST_AT_ONCE)

    async def spawn(task: str, **_: object) -> str:
        conversation = Conversation()
        conversation.add(UserMessage(task))
        async with (
            places,
            aclosing(Turn(setup, conversation, budget).run()) as events,
        ):
            async for event in events:
                report_nested.get()(event)
        assert isinstance(event, Result)
        if event.error:
            raise ToolError(f"The subagent did not finish: {event.error['message']}")
        return event.answer

    return Tool(
        name=NAME,
        description=_DESCRIPTION,
        parameters={"type": "object", "properties": {"task": _TASK}, "required": ["task"]},
        function=spawn,
        timeout=math.inf,  # Its steps and its own tools are bounded.
        source="built in",
    )
