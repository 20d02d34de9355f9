"""Runs a tool's function under a time limit, and turns its value or its failure into a result."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from sys import getsizeof

from agent_cli.errors import DeniedError, ToolError
from agent_cli.events import ToolStatus
from agent_cli.messages import ToolMessage
from agent_cli.system import threads
from agent_cli.tooling import results
from agent_cli.tooling.context import CallContext, calling
from agent_cli.tooling.deadline import Deadline
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import BUNDLED
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

_MIN_SECONDS_BETWEEN_CHECKS = 0.05
_SCALARS = (str, int, float, bool, type(None))
_SMALL_BYTES = 1000


@quick_dataclass(kw_only=True)
class Limits:
    timeout: float
    """In seconds. A tool can set its own instead."""
    result_bytes: int
    truncates: bool = True
    """Whether a longer result is cut and saved. If not, it is an error."""


async def run_tool(
    call_id: str, tool: AnyTool, keywords: Json, context: CallContext, limits: Limits
) -> ToolMessage:
    """Run a call that has been permitted. Whatever the tool raises becomes an error result."""
    started = time.monotonic()
    outcome = await _run_until_deadline(tool, keywords, context, limits)
    if isinstance(outcome, BaseException):
        result = error_result(call_id, outcome, limits)
    else:
        content, images = outcome
        files_seen = dict(context.seen_files.recorded)
        result = ToolMessage(call_id, content, images=images, files_seen=files_seen)
        if tool.source == BUNDLED:
            result = replace(result, plain_text_of=tool.name)
    return replace(result, seconds=round(time.monotonic() - started, 3))


def error_result(call_id: str, error: BaseException, limits: Limits) -> ToolMessage:
    status: ToolStatus = "denied" if isinstance(error, DeniedError) else "error"
    content = results.encode_error(_describe(error), limits.result_bytes)
    return ToolMessage(call_id, content, status)


async def _run_until_deadline(
    tool: AnyTool, keywords: Json, context: CallContext, limits: Limits
) -> results.Encoded | BaseException:
    deadline = Deadline(tool.timeout or limits.timeout)
    if context.ask_user:
        context = replace(context, ask_user=_pausing(deadline, context.ask_user))

    async def call_and_encode() -> results.Encoded | BaseException:
        try:
            value = await threads.call(tool.function, keywords)
            if _is_small_and_plain(value):  # A thread would cost more than the encoding.
                return _encode(value, context, limits)
            # Encoding runs the tool's own code too, if the value is a generator.
            return await threads.in_thread(lambda: _encode(value, context, limits))
        except BaseException as error:  # Raised from a task, SystemExit would end the event loop.
            return error

    # The tool has a task of its own, which can be abandoned if it ignores its cancellation.
    with calling(context), deadline.enclosing():
        task = asyncio.create_task(call_and_encode())
    try:
        while not task.done() and deadline.seconds_left() > 0:
            seconds = max(deadline.seconds_left(), _MIN_SECONDS_BETWEEN_CHECKS)
            await asyncio.wait([task], timeout=seconds)
        if task.done():
            return task.result()
    finally:
        if task.cancel():
            await asyncio.wait([task], timeout=threads.SECONDS_TO_STOP)
    message = f"{tool.name} did not finish within its time limit of {deadline.seconds:g} s."
    return ToolError(message + _notes_on_cancellation(task))


def _pausing(
    deadline: Deadline, ask: Callable[[str], Awaitable[str]]
) -> Callable[[str], Awaitable[str]]:
    async def ask_while_paused(question: str) -> str:
        with deadline.paused():
            return await ask(question)

    return ask_while_paused


def _is_small_and_plain(value: object) -> bool:
    parts = [*value, *value.values()] if type(value) is dict and len(value) <= 20 else [value]
    return all(type(part) in _SCALARS and getsizeof(part) <= _SMALL_BYTES for part in parts)


def _encode(value: object, context: CallContext, limits: Limits) -> results.Encoded:
    if limits.truncates:
        return results.encode(value, limits.result_bytes, context.saved_results)
    return results.encode_whole(value, limits.result_bytes)


def _notes_on_cancellation(task: asyncio.Task[results.Encoded | BaseException]) -> str:
    """What a stopped tool has added to its CancelledError, such as its output so far."""
    if not task.done() or task.cancelled():
        return ""
    return "".join(getattr(task.result(), "__notes__", []))


def _describe(error: BaseException) -> str:
    try:
        if isinstance(error, ToolError):
            return str(error) or "The tool failed."
        if isinstance(error, SystemExit):
            return f"The tool called sys.exit({error.code!r})."
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # An exception's __str__ is the tool's own code too.
        return type(error).__name__
