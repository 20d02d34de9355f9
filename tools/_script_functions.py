"""The functions that a script can call: one for each tool, `call_tool` and `read_saved`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import date, time
from typing import Any

from agent_cli import ToolError
from agent_cli.errors import DeniedError
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import NestedCalls, current_call
from agent_cli.tooling.file_paths import readable_path
from agent_cli.util.json_values import json_size, parse_json, to_json, with_decimals

MAX_CALLS = 10_000
MAX_ARGUMENT_BYTES = 10_000_000
MAX_GATHERED_ARGUMENT_BYTES = 100_000_000

Function = Callable[..., Awaitable[object]]


class ScriptFunctions:
    """Makes the calls of one script, and keeps track of those that are still running."""

    def __init__(self, calls: NestedCalls) -> None:
        self.succeeded = Counter[str]()
        """How many calls of each tool have succeeded."""
        self.notes: dict[str, str] = {}
        """What the script may have overlooked. There is one for each subject."""
        self._calls = calls
        self._count = 0
        self._argument_bytes = 0
        self._failed = Counter[str]()
        self._running: dict[asyncio.Task[object], str] = {}
        self._has_ended = False

        tools = {name: self._tool_function(name) for name in calls.names}
        spellings = Counter(map(_python_name, tools))
        aliases = {
            _python_name(name): function
            for name, function in tools.items()
            if spellings[_python_name(name)] == 1
        }
        helpers: dict[str, Function] = {"call_tool": self._call_tool, "read_saved": _read_saved}
        self.by_name = helpers | aliases | tools

    async def finish_unawaited(self) -> None:
        """Let the calls finish that the script left running, and make a note of them."""
        unawaited = dict(self._running)
        if not unawaited:
            return
        await asyncio.gather(*unawaited, return_exceptions=True)
        names = ", ".join(dict.fromkeys(unawaited.values()))
        note = f"The script ended without waiting for {names}. Put `await` before each call."
        self.notes["await"] = note

    async def cancel_running(self) -> None:
        """Stop the calls that are running, and refuse further ones. Monty does neither."""
        self._has_ended = True
        cancelled = [task for task in self._running if task.cancel()]
        await asyncio.gather(*cancelled, return_exceptions=True)

    def _tool_function(self, name: str) -> Function:
        async def call(*positional: object, **arguments: object) -> object:
            if positional:
                raise TypeError(f"{name} takes only keyword arguments.")
            return await self._call_tool(name, arguments)

        return call

    async def _call_tool(self, name: str, arguments: dict[str, Any] | None = None) -> object:
        self._count += 1
        if self._count > MAX_CALLS:
            raise RuntimeError(f"A script may make {MAX_CALLS:,} calls at most.")
        if self._has_ended:
            raise asyncio.CancelledError
        size = self._checked_size(arguments)
        encoded = to_json(arguments or {}, default=_to_json_type)
        task = asyncio.create_task(self._call(str(name), encoded))
        self._running[task] = str(name)
        self._argument_bytes += size
        try:
            return await task
        finally:
            self._argument_bytes -= size
            del self._running[task]

    def _checked_size(self, arguments: object) -> int:
        """A list that holds one row many times is small in the script, and vast as JSON."""
        size = json_size(arguments, MAX_ARGUMENT_BYTES)
        if size > MAX_ARGUMENT_BYTES:
            raise ValueError(f"A call's arguments may have {MAX_ARGUMENT_BYTES:,} bytes at most.")
        if self._argument_bytes + size > MAX_GATHERED_ARGUMENT_BYTES:
            raise ValueError(
                f"The arguments of gathered calls may have {MAX_GATHERED_ARGUMENT_BYTES:,} bytes "
                "together. Gather fewer calls at a time."
            )
        return size

    async def _call(self, name: str, arguments: str) -> object:
        """Raises built-in exceptions, since a script can name no others."""
        try:
            value = await self._calls.call(name, arguments)
        except ToolError as error:
            # The script never learns of this if it has left out `await`.
            self._failed[name] += 1
            self.notes["failures"] = f"Calls that failed or were denied: {counts(self._failed)}"
            if isinstance(error, DeniedError):
                raise PermissionError(f"{name} was denied: {error}") from None
            raise RuntimeError(f"{name} failed: {error}") from None
        self.succeeded[name] += 1
        return with_decimals(value)


def counts(calls: Counter[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in calls.items())


def _python_name(name: str) -> str:
    return name.replace("-", "_")


def _to_json_type(value: object) -> object:
    match value:
        case date() | time():
            return value.isoformat()
        case set() | frozenset():
            return list(value)
    raise TypeError(f"A tool's arguments must be JSON data, which {type(value).__name__} is not.")


async def _read_saved(path: str) -> object:
    """A result that was too long for the model: as data if it is JSON, or else as text."""
    try:
        file = readable_path(path)
    except ToolError as error:
        raise RuntimeError(str(error)) from None
    directory = current_call().saved_results
    if directory is None or file.parent != directory.resolve():
        raise RuntimeError(f"{path} is not a saved result. Use a file tool for other files.")
    text = (await in_thread(file.read_bytes)).decode()
    with suppress(ValueError):
        return await in_thread(lambda: with_decimals(parse_json(text)))
    return text
