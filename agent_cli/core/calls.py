"""Runs the tool calls of a reply, and gives each exactly one result."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from agent_cli.core.call_events import call_event, result_event
from agent_cli.core.conversation import Reopened
from agent_cli.core.hooks import Hook, PendingCall, TurnContext
from agent_cli.core.nested_calls import run_with_nested_calls
from agent_cli.errors import WaitingError
from agent_cli.events import Event, Progress, Subagent, ToolOutput
from agent_cli.llm.repair import repair_arguments, repair_name
from agent_cli.messages import Call
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import CallContext, SeenFiles
from agent_cli.tooling.runner import Limits, error_result
from agent_cli.tooling.saved_results import cut_to_fit, surely_fits
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.json_values import to_json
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
        conversation = self.turn.conversation
        calls = [_intended_call(call, tools) for call in calls]
        for call in calls:
            await self.turn.emit(call_event(call, tools.get(call.name)))
        for group in _concurrent_groups(calls, tools):
            if not conversation.waiting_calls:
                await self._run_group(group, tools)
                continue
            for call in group:  # It must not run before the call that waits.
                result = error_result(call.id, WaitingError())
                conversation.add(result)
                await self.turn.emit(result_event(call, result))

    async def run_waiting(self, tools: Mapping[str, AnyTool], undecided: Collection[str]) -> None:
        """Run the calls that waited, except the undecided ones and those that must follow them."""
        conversation = self.turn.conversation
        calls = [_intended_call(call, tools) for call in conversation.waiting_calls]
        for group in _concurrent_groups(calls, tools):
            if decided := [call for call in group if call.id not in undecided]:
                # From here on, a crash leaves them marked as interrupted.
                conversation.add(Reopened(tuple(call.id for call in decided)))
                for call in decided:
                    await self.turn.emit(call_event(call, tools.get(call.name)))
                await self._run_group(decided, tools)
            still_waiting = {call.id for call in conversation.waiting_calls}
            if any(call.id in still_waiting for call in group):
                return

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

        def show_progress(label: str, done: int, total: int | None = None, unit: str = "") -> None:
            progress = Progress(id=call.id, label=label, done=done, total=total, unit=unit)
            with suppress(RuntimeError):  # Work in the background may outlive the event loop.
                loop.call_soon_threadsafe(report, progress)

        context = replace(
            self.context,
            show_progress=show_progress,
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
        limit = self.limits.result_bytes
        if not surely_fits(result, limit):
            result = await in_thread(partial(cut_to_fit, result, limit, context.saved_results))
        conversation.add(result)
        enqueue(result_event(call, result))


def _intended_call(call: Call, tools: Mapping[str, AnyTool]) -> Call:
    """Repair the arguments, and unwrap `call_tool`, since rules and events go by the real tool."""
    call = repair_arguments(call, tools)
    if call.name not in tools or not tools[call.name].forwards or not call.parsed:
        return call
    name = repair_name(str(call.parsed.get("name")), tools)
    if name not in tools or tools[name].forwards:
        return call
    arguments = to_json(call.parsed.get("arguments", {}))
    return repair_arguments(Call(call.id, name, arguments), tools)


def _concurrent_groups(calls: Sequence[Call], tools: Mapping[str, AnyTool]) -> list[list[Call]]:
    """Split the calls into groups that run in turn. A call that changes things runs alone."""
    groups: list[list[Call]] = [[]]
    for call in calls:
        tool = tools.get(call.name)
        if tool and (tool.mutates or tool.runs_tools):  # A script's own calls may change things.
            groups.append([call])
            groups.append([])
        else:
            groups[-1].append(call)
    return [group for group in groups if group]
