"""Runs a call through the hooks, together with the calls that its script makes."""

import asyncio
import json
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from agent_cli.core.hooks import Hook, PendingCall, RunCall, run_call
from agent_cli.errors import DeniedError, ToolError
from agent_cli.events import Event, Notice, Subagent, ToolCall, ToolOutput, ToolResult
from agent_cli.llm.repair import repair_arguments
from agent_cli.messages import Call, ToolMessage
from agent_cli.tooling.context import CallContext, SeenFiles
from agent_cli.tooling.deadline import outer_deadlines_paused
from agent_cli.tooling.source import Source
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import RUN_CODE
from agent_cli.tooling.toolset import ASK_USER, CALL_TOOL, FIND_TOOLS
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

MAX_CONCURRENT_CALLS = 64
MAX_RESULT_BYTES = 50_000_000
MAX_CHARACTERS_IN_EVENTS = 2000
"""Of one argument, result or streamed output. A script can make thousands of calls."""


async def run_with_nested_calls(hooks: Sequence[Hook], pending: PendingCall) -> ToolMessage:
    """Like `run_call`, except that the script of a `run_code` call can call the other tools."""
    if pending.call.name != RUN_CODE:
        return await _run_call(hooks, pending)
    script_calls = _ScriptCalls(hooks, pending)
    context = replace(pending.context, nested_calls=script_calls)
    result = await _run_call(hooks, replace(pending, context=context))
    # What the calls read and wrote counts even if the script failed afterwards.
    return replace(result, files_seen=result.files_seen | script_calls.files_seen)


async def _run_call(hooks: Sequence[Hook], pending: PendingCall) -> ToolMessage:
    """Run a call. While it may be waiting for the user, its script uses up no time."""
    if pending.call.name == ASK_USER:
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
        self.files_seen: dict[str, str] = {}
        self._hooks = hooks
        self._outer = outer
        self._tools = _tools_for_a_script(outer.tools)
        self._limits = replace(outer.limits, result_bytes=MAX_RESULT_BYTES, truncates=False)
        self._numbers = count(1)
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

    @property
    def names(self) -> Collection[str]:
        return self._tools.keys()

    async def call(self, name: str, arguments: str) -> Any:
        call_id = f"{self._outer.call.id}.{next(self._numbers)}"
        call = repair_arguments(Call(call_id, name, arguments), self._tools)
        async with self._semaphore:
            result = await self._run_and_report(call)
        self.files_seen |= result.files_seen
        value = json.loads(result.content)
        if result.status == "ok":
            return value
        message = value["error"] if isinstance(value, dict) and "error" in value else value
        raise DeniedError(message) if result.status == "denied" else ToolError(message)

    async def _run_and_report(self, call: Call) -> ToolMessage:
        report = self._outer.context.report_nested
        report(ToolCall(id=call.id, name=call.name, arguments=_short_arguments(call)))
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
            report(_result_event(call, ToolMessage(call.id, "null", "interrupted", seconds)))
            raise
        report(_result_event(call, result))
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
            return self.files_seen.get(str(path)) or outer.seen_files.earlier(path)

        return replace(
            outer,
            seen_files=SeenFiles(last_seen),
            show_output=show_output,
            report_nested=lambda event: outer.report_nested(Subagent(id=call.id, event=event)),
            is_nested=True,
        )


def _tools_for_a_script(offered: Mapping[str, AnyTool]) -> dict[str, AnyTool]:
    """All but `run_code` itself, and `find_tools` even where the model has no need of it."""
    tools = {name: tool for name, tool in offered.items() if name != RUN_CODE}
    if FIND_TOOLS in tools:
        tools.pop(CALL_TOOL, None)  # A script has its own `call_tool` function.
        return tools
    from agent_cli.tooling.search import search_tools

    find_tools, _ = search_tools({"tools": Source(tools=list(tools.values()))})
    return tools | {FIND_TOOLS: find_tools}


def _result_event(call: Call, result: ToolMessage) -> ToolResult:
    if len(result.content) <= MAX_CHARACTERS_IN_EVENTS:
        value = json.loads(result.content)
    else:
        value = _excerpt(result.content)
    return ToolResult(
        id=call.id,
        name=call.name,
        result=value,
        status=result.status,
        seconds=result.seconds,
        approved_by=result.approved_by,
    )


def _short_arguments(call: Call) -> Json:
    arguments: Json = {}
    for name, value in (call.parsed or {}).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        arguments[name] = value if len(text) <= MAX_CHARACTERS_IN_EVENTS else _excerpt(text)
    return arguments


def _excerpt(text: str) -> str:
    return f"{text[:200]}… [{len(text):,} characters in all]"
