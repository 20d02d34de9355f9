"""Runs a tool's function under a time limit, and turns its value or its failure into a result."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from sys import getsizeof

from agent_cli.errors import (
    DeniedError,
    InvalidCallError,
    ToolError,
    UnapprovedError,
    WaitingError,
)
from agent_cli.events import ErrorKind, ToolStatus
from agent_cli.messages import ToolMessage
from agent_cli.system import threads
from agent_cli.system.paths import data_dir
from agent_cli.tooling.context import CallContext, calling
from agent_cli.tooling.deadline import Deadline
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.tracebacks import location_of, log_traceback
from agent_cli.tooling.values import clean_text, to_message
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

_MIN_SECONDS_BETWEEN_CHECKS = 0.05
_SCALARS = (str, int, float, bool, type(None))
_SMALL_BYTES = 1000
_OTHER_THREAD = "SQLite objects created in a thread can only be used in that same thread"
_OTHER_THREAD_CURE = (
    "Open this SQLite connection with check_same_thread=False, or with sqlite3.connect at the top "
    "of the plugin: each call runs on a thread of its own."
)


class _TimeLimitError(ToolError):
    pass


# A subclass stands before its base.
_OUTCOMES: dict[type[BaseException], tuple[ToolStatus, ErrorKind | None]] = {
    WaitingError: ("waiting", None),
    UnapprovedError: ("denied", "unapproved"),
    DeniedError: ("denied", "denied"),
    InvalidCallError: ("error", "invalid_call"),
    _TimeLimitError: ("error", "timeout"),
    BaseException: ("error", "failed"),
}


@quick_dataclass(kw_only=True)
class Limits:
    timeout: float
    """In seconds. A tool can set its own instead."""
    result_bytes: int


async def run_tool(
    call_id: str, tool: AnyTool, keywords: Json, context: CallContext, limits: Limits
) -> ToolMessage:
    """Run a call that has been permitted, and give its whole result, or its failure."""
    started = time.monotonic()
    context = replace(context, result_bytes=limits.result_bytes)
    outcome = await _run_until_deadline(call_id, tool, keywords, context, limits)
    if isinstance(outcome, BaseException):
        outcome = error_result(call_id, outcome)
    else:
        outcome = replace(outcome, files_seen=dict(context.seen_files.recorded))
    # A text that one of our tools has read, such as a skill, is the user's.
    is_read_text = isinstance(outcome.value, str) and not tool.may_change
    seconds = round(time.monotonic() - started, 3)
    return replace(outcome, seconds=seconds, own_words=tool.is_built_in and not is_read_text)


def error_result(call_id: str, error: BaseException) -> ToolMessage:
    """The model gets the message alone. Where the exception was raised is for the user."""
    status, kind = next(each for base, each in _OUTCOMES.items() if isinstance(error, base))
    location = ""
    if not isinstance(error, ToolError):
        location = location_of(error)
        log_traceback(error)
    return ToolMessage(
        call_id,
        status=status,
        value={"error": clean_text(_describe(error))},
        error_kind=kind,
        location=clean_text(location),
    )


async def _run_until_deadline(
    call_id: str, tool: AnyTool, keywords: Json, context: CallContext, limits: Limits
) -> ToolMessage | BaseException:
    deadline = Deadline(tool.timeout or limits.timeout)
    if context.ask_user:
        context = replace(context, ask_user=_pausing(deadline, context.ask_user))

    def convert(value: object) -> ToolMessage:
        if tool.reads and tool.is_built_in:  # The picture that it gives is a file already.
            return to_message(call_id, value, None)
        return to_message(call_id, value, context.saved_files or data_dir() / "files")

    async def call_and_convert() -> ToolMessage | BaseException:
        try:
            value = await threads.call(tool.function, keywords)
            if _is_small_and_plain(value):  # A thread would cost more than the conversion.
                return to_message(call_id, value, None)
            # Converting runs the tool's own code too, if the value is a generator.
            return await threads.in_thread(lambda: convert(value))
        except BaseException as error:  # Raised from a task, SystemExit would end the event loop.
            return error

    # The tool has a task of its own, which can be abandoned if it ignores its cancellation.
    with calling(context), deadline.enclosing():
        task = asyncio.create_task(call_and_convert())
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
    return _TimeLimitError(message + _notes_on_cancellation(task))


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


def _notes_on_cancellation(task: asyncio.Task[ToolMessage | BaseException]) -> str:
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
        if type(error).__name__ == "BdbQuit":
            return "The tool stopped at a breakpoint. Debug it under `agent tools run`."
        if _OTHER_THREAD in str(error):
            return _OTHER_THREAD_CURE
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # An exception's __str__ is the tool's own code too.
        return type(error).__name__
