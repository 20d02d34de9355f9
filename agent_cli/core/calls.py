"""Runs the tool calls of a reply, and gives each exactly one result."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from agent_cli.core.hooks import Hook, PendingCall, TurnContext
from agent_cli.core.nested_calls import run_with_nested_calls
from agent_cli.events import Event, Subagent, ToolCall, ToolOutput, ToolResult
from agent_cli.llm.repair import repair_arguments, repair_name
from agent_cli.messages import Call, ToolMessage
from agent_cli.tooling.context import CallContext, SeenFiles
from agent_cli.tooling.runner import Limits
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import RUN_CODE
from agent_cli.tooling.toolset import CALL_TOOL, FIND_TOOLS
from agent_cli.util.quick_dataclass import quick_dataclass

_MAX_CONCURRENT_CALLS = 128


@quick_dataclass(kw_only=True)
class CallRunner:
    """Runs the tool calls of one turn."""

    hooks: Sequence[Hook]
    turn: TurnContext
    context: CallContext
    """What all the calls have in common. Each gets a copy with its own parts filled in."""
    limits: Limits

    async def run(self, calls: Sequence[Call], tools: Mapping[str, AnyTool]) -> None:
        """Run the calls of one reply, and add their results to the conversation."""
        calls = [_intended_call(call, tools) for call in calls]
        for call in calls:
            await self.turn.emit(call_event(call))
        for group in _concurrent_groups(calls, tools):
            await self._run_group(group, tools)

    async def _run_group(self, calls: list[Call], tools: Mapping[str, AnyTool]) -> None:
        """Run the calls at the same time, and emit their events one by one."""
        events = asyncio.Queue[Event | None]()
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)

        async def run_when_free(call: Call) -> None:
            async with semaphore:
                await self._run_one(call, tools, events.put_nowait)

        tasks = [asyncio.create_task(run_when_free(call)) for call in calls]
        all_done = asyncio.gather(*tasks)
        # This also ends the loop below if a task fails, which would otherwise wait for ever.
        all_done.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                await self.turn.emit(event)
            all_done.result()
        except BaseException:
            self.turn.conversation.close_open_calls()
            all_done.cancel()
            cancelled = [task for task in tasks if task.cancel()]
            await asyncio.gather(all_done, *cancelled, return_exceptions=True)
            raise

    async def _run_one(
        self, call: Call, tools: Mapping[str, AnyTool], enqueue: Callable[[Event], None]
    ) -> None:
        loop = asyncio.get_running_loop()
        conversation = self.turn.conversation
        is_running = True

        def report(event: Event) -> None:
            if is_running:  # A tool that is past its time limit may still be sending output.
                enqueue(event)

        async def emit(event: Event) -> None:
            report(event)

        def show_output(text: str) -> None:
            loop.call_soon_threadsafe(report, ToolOutput(id=call.id, text=text))

        context = replace(
            self.context,
            seen_files=SeenFiles(conversation.last_seen),
            show_output=show_output,
            report_nested=lambda event: report(Subagent(id=call.id, event=event)),
        )
        turn = replace(self.turn, emit=emit)
        pending = PendingCall(
            call=call, tools=tools, context=context, turn=turn, limits=self.limits
        )
        try:
            result = await run_with_nested_calls(self.hooks, pending)
        finally:
            is_running = False
        conversation.add(result)
        enqueue(result_event(call, result))


def call_event(call: Call) -> ToolCall:
    return ToolCall(id=call.id, name=call.name, arguments=call.parsed or {})


def result_event(call: Call, result: ToolMessage) -> ToolResult:
    return ToolResult(
        id=call.id,
        name=call.name,
        result=json.loads(result.content),
        status=result.status,
        seconds=result.seconds,
        approved_by=result.approved_by,
    )


def _intended_call(call: Call, tools: Mapping[str, AnyTool]) -> Call:
    """Repair the arguments, and unwrap `call_tool`, since rules and events go by the real tool."""
    call = repair_arguments(call, tools)
    if call.name != CALL_TOOL or FIND_TOOLS not in tools or not call.parsed:
        return call
    name = repair_name(str(call.parsed.get("name")), tools)
    if name not in tools or name == CALL_TOOL:
        return call
    arguments = json.dumps(call.parsed.get("arguments", {}))
    return repair_arguments(Call(call.id, name, arguments), tools)


def _concurrent_groups(calls: Sequence[Call], tools: Mapping[str, AnyTool]) -> list[list[Call]]:
    """Split the calls into groups that run in turn. A call that changes things runs alone."""
    groups: list[list[Call]] = [[]]
    for call in calls:
        # A script's own calls may change things.
        if call.name == RUN_CODE or (call.name in tools and tools[call.name].mutates):
            groups.append([call])
            groups.append([])
        else:
            groups[-1].append(call)
    return [group for group in groups if group]
