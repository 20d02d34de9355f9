"""Runs the calls of one reply at the same time, and gives each exactly one result."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar

from agent_cli.core.conversation import Conversation
from agent_cli.events import Emit, Event, Subagent, ToolCall, ToolResult
from agent_cli.messages import Call, ToolMessage
from agent_cli.tooling.runner import Runner
from agent_cli.tooling.tool import AnyTool

_MOST_AT_ONCE = 128

report_nested: ContextVar[Callable[[Event], None]] = ContextVar("report_nested")
"""Within a call, passes a subagent's event on to whoever reads the turn."""


async def run_calls(
    calls: Sequence[Call],
    tools: Mapping[str, AnyTool],
    runner: Runner,
    conversation: Conversation,
    emit: Emit,
) -> None:
    queue = asyncio.Queue[Event]()
    places = asyncio.Semaphore(_MOST_AT_ONCE)

    async def run(call: Call) -> None:
        report_nested.set(lambda event: queue.put_nowait(Subagent(id=call.id, event=event)))
        async with places:
            result = await runner.run(call, tools)
        conversation.add(result)
        queue.put_nowait(result_event(call, result))

    for call in calls:
        await emit(call_event(call))
    tasks, unanswered = [asyncio.create_task(run(call)) for call in calls], len(calls)
    try:
        while unanswered:
            await emit(event := await queue.get())
            unanswered -= isinstance(event, ToolResult)
    finally:
        conversation.close_open_calls()
        if running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running)


def call_event(call: Call) -> ToolCall:
    return ToolCall(id=call.id, name=call.name, arguments=call.parsed or {})


def result_event(call: Call, result: ToolMessage) -> ToolResult:
    return ToolResult(
        id=call.id,
        name=call.name,
        result=json.loads(result.content),
        status=result.status,
        seconds=result.seconds,
    )
