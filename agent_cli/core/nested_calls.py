"""Runs a call through the hooks, together with the calls that its script makes."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from agent_cli.core.call_events import call_event, result_event
from agent_cli.core.hooks import Hook, PendingCall, RunCall, run_call
from agent_cli.errors import DeniedError, ToolError
from agent_cli.events import Event, Notice, Subagent, ToolOutput
from agent_cli.llm.repair import repair_arguments
from agent_cli.messages import Call, ToolMessage
from agent_cli.tooling.context import CallContext, SeenFiles
from agent_cli.tooling.deadline import outer_deadlines_paused
from agent_cli.tooling.source import Source
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.json_values import json_size, to_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import cut_middle

MAX_CONCURRENT_CALLS = 64
MAX_RESULT_BYTES = 50_000_000
MAX_GATHERED_BYTES = 200_000_000
"""Of the results of calls that overlap."""
MAX_CHARACTERS_IN_EVENTS = 2000
"""Of one argument, result or streamed output. A script can make thousands of calls."""

# A result's size is known only once it is in memory, so calls widen out as results prove small.
_FIRST_CONCURRENT_CALLS = 16
_CALLS_ADDED_BY_A_SMALL_RESULT = 3
_SMALL_RESULT_BYTES = 1_000_000
_SECONDS_BETWEEN_GATHERED_CALLS = 0.05
_MAX_NOTES_ON_A_TOPIC = 20


async def run_with_nested_calls(hooks: Sequence[Hook], pending: PendingCall) -> ToolMessage:
    """Like `run_call`, except that a tool that `runs_tools` can call the others."""
    tool = pending.tools.get(pending.call.name)
    if not tool or not tool.runs_tools:
        return await _run_call(hooks, pending)
    script_calls = _ScriptCalls(hooks, pending)
    context = replace(pending.context, nested_calls=script_calls)
    return script_calls.add_to(await _run_call(hooks, replace(pending, context=context)))


async def _run_call(hooks: Sequence[Hook], pending: PendingCall) -> ToolMessage:
    """Run a call. While it may be waiting for the user, its script uses up no time."""
    tool = pending.tools.get(pending.call.name)
    if tool and tool.asks_user:
        with outer_deadlines_paused():
            return await run_call(hooks, pending)
    with ExitStack() as pause:
        pause.enter_context(outer_deadlines_paused())
        resume = _OncePermitted(pause.close)
        chain = [member for hook in hooks for member in (hook, resume)]
        return await run_call(chain, pending)


@quick_dataclass
class _OncePermitted(Hook):
    """Acts if the hooks before it have permitted the call."""

    action: Callable[[], None]

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        if pending.permitted:
            self.action()
        return await proceed(pending)


class _ScriptCalls:
    """Runs the calls of one script. Their results go to the script, and not to the conversation."""

    def __init__(self, hooks: Sequence[Hook], outer: PendingCall) -> None:
        self._hooks = hooks
        self._outer = outer
        self._tools = _tools_for_a_script(outer.tools)
        self._limits = replace(outer.limits, result_bytes=MAX_RESULT_BYTES)
        self._calls_made = 0
        self._width = _FIRST_CONCURRENT_CALLS
        self._semaphore = asyncio.Semaphore(self._width)
        self._unfinished = 0
        self._gathered_bytes = 0
        self._files_seen: dict[str, str] = {}
        self._files: list[str] = []
        self._notes: dict[str, dict[str, None]] = {}

    @property
    def names(self) -> Collection[str]:
        return self._tools.keys()

    async def call(self, name: str, arguments: str) -> Any:
        self._calls_made += 1
        call_id = f"{self._outer.call.id}.{self._calls_made}"
        call = repair_arguments(Call(call_id, name, arguments), self._tools)
        if not self._unfinished:
            self._gathered_bytes = 0
        self._unfinished += 1
        try:
            async with self._semaphore:
                self._check_gathered("The call did not run")
                value = self._value_of(call, await self._run_and_report(call))
            await self._wait_for_the_rest_of_a_gather()
            return value
        finally:
            self._unfinished -= 1

    async def _wait_for_the_rest_of_a_gather(self) -> None:
        """Its calls arrive one by one, and their results stay in memory until the last has come.

        A call that ended before the next arrived would pass for one step of a loop.
        """
        seen = 0
        while seen != self._calls_made and self._gathered_bytes > _SMALL_RESULT_BYTES:
            seen = self._calls_made
            await asyncio.sleep(_SECONDS_BETWEEN_GATHERED_CALLS)

    def add_to(self, result: ToolMessage) -> ToolMessage:
        """The script's result with what its calls left, which counts even if the script failed."""
        for topic, notes in self._notes.items():
            shown = list(islice(notes, _MAX_NOTES_ON_A_TOPIC))
            if more := len(notes) - len(shown):
                shown.append(f"There are {more:,} more of these.")
            result = result.with_note(topic, "\n".join(shown))
        files_seen = result.files_seen | self._files_seen
        return replace(result, files_seen=files_seen, files=(*result.files, *self._files))

    def _value_of(self, call: Call, result: ToolMessage) -> Any:
        """The whole value or an error, because a script would take a part for the whole."""
        self._files_seen |= result.files_seen
        self._files += result.files
        for topic, note in result.notes.items():
            if topic == "note":  # The tool's own.
                note = f"{call.name}: {cut_middle(note, MAX_CHARACTERS_IN_EVENTS)}"
            self._notes.setdefault(topic, {})[note] = None
        if result.status != "ok":
            message = cut_middle(result.error, self._outer.limits.result_bytes)
            raise ToolError(message) if result.status == "error" else DeniedError(message)
        if result.partial:
            raise ToolError(f"The call ran, but gave only a part. {result.notes.get('note', '')}")
        self._count_bytes(result.value)
        return result.value

    def _count_bytes(self, value: object) -> None:
        size = json_size(value, MAX_RESULT_BYTES)
        self._gathered_bytes += size
        if size > MAX_RESULT_BYTES:
            raise ToolError(
                f"The call ran, but its result has over {MAX_RESULT_BYTES:,} bytes. "
                "Ask for a smaller part."
            )
        self._check_gathered("The call ran, but its result was dropped")
        if size <= _SMALL_RESULT_BYTES:
            for _ in range(min(_CALLS_ADDED_BY_A_SMALL_RESULT, MAX_CONCURRENT_CALLS - self._width)):
                self._width += 1
                self._semaphore.release()

    def _check_gathered(self, consequence: str) -> None:
        if self._gathered_bytes > MAX_GATHERED_BYTES:
            raise ToolError(
                f"{consequence}: the gathered results have over {MAX_GATHERED_BYTES:,} bytes "
                "together. Gather fewer calls at a time."
            )

    async def _run_and_report(self, call: Call) -> ToolMessage:
        report = self._outer.context.report_nested
        event = call_event(call, self._tools.get(call.name))
        arguments = {name: _shortened(value) for name, value in event.arguments.items()}
        report(replace(event, arguments=arguments))
        pending = PendingCall(
            call=call,
            tools=self._tools,
            context=self._context_of(call),
            turn=replace(self._outer.turn, emit=self._emit),
            limits=self._limits,
            is_nested=True,
        )
        started = time.monotonic()
        try:
            result = await _run_call(self._hooks, pending)
        except asyncio.CancelledError:
            seconds = round(time.monotonic() - started, 3)
            report(result_event(call, ToolMessage(call.id, status="interrupted", seconds=seconds)))
            raise
        ending = result_event(call, result)
        text = cut_middle(ending.display.text, MAX_CHARACTERS_IN_EVENTS)
        display = replace(ending.display, text=text)
        report(replace(ending, result=_shortened(result.value), display=display))
        return result

    async def _emit(self, event: Event) -> None:
        """Pass on a hook's event. A notice is for the user, whichever call it is about."""
        if isinstance(event, Notice):
            await self._outer.turn.emit(event)
        else:
            self._outer.context.report_nested(event)

    def _context_of(self, call: Call) -> CallContext:
        outer = self._outer.context
        loop = asyncio.get_running_loop()
        characters_left = MAX_CHARACTERS_IN_EVENTS

        def report_output(text: str) -> None:
            nonlocal characters_left
            if characters_left > 0:
                outer.report_nested(ToolOutput(id=call.id, text=text[:characters_left]))
            characters_left -= len(text)

        def show_output(text: str) -> None:
            loop.call_soon_threadsafe(report_output, text)

        def last_seen(path: Path) -> str | None:
            return self._files_seen.get(str(path)) or outer.seen_files.earlier(path)

        return replace(
            outer,
            seen_files=SeenFiles(last_seen),
            show_output=show_output,
            report_nested=lambda event: outer.report_nested(Subagent(id=call.id, event=event)),
        )


def _tools_for_a_script(offered: Mapping[str, AnyTool]) -> dict[str, AnyTool]:
    """All but those that call others, and a way to search even if the model has no need of one."""
    tools = {name: tool for name, tool in offered.items() if not (tool.runs_tools or tool.forwards)}
    if any(tool.forwards for tool in offered.values()):
        return tools
    from agent_cli.tooling.search import search_tools

    find, _ = search_tools({"tools": Source(tools=list(tools.values()))})
    return {find.name: find} | tools


def _shortened(value: object) -> object:
    """The value, or its start and its length if it is too long for an event."""
    if json_size(value, MAX_CHARACTERS_IN_EVENTS) <= MAX_CHARACTERS_IN_EVENTS:
        return value
    text = value if isinstance(value, str) else to_json(value)
    return f"{redact(text)[:200]}… [{len(text):,} characters in all]"
