"""Calls Python functions in a child process, under limits of time and memory.

A thread would not do for SQL or for a stranger's document: it cannot be stopped inside a library,
and a limit on memory holds for a whole process.
"""

import asyncio
import os
import pickle
import selectors
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from agent_cli.errors import AgentError
from agent_cli.process.child import PIPE, Child, Program
from agent_cli.system.threads import in_thread
from agent_cli.util.text import one_line

_MAIN = Path(__file__).with_name("worker_main.py")
_POLL_SECONDS = 0.05
_LENGTH_BYTES = 8
_READ_BYTES = 65_536
_LOG_TAIL_BYTES = 2_000
# How native code says that it was refused memory, just before it aborts.
_OUT_OF_MEMORY = (b"bad_alloc", b"memory allocation of", b"annot allocate", b"MemoryError")


class WorkerError(AgentError):
    """The worker's process ended before it had answered."""


class TimeLimitError(WorkerError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"It was stopped at its time limit of {seconds:g} s.")


class MemoryLimitError(WorkerError):
    def __init__(self, max_memory: int) -> None:
        super().__init__(f"It needs more than {max_memory // 1_000_000:,} MB of memory.")


class _Call(NamedTuple):
    function: str
    arguments: tuple[object, ...]
    timeout: float
    on_progress: Callable[..., object] | None
    cancelled: threading.Event


class Worker:
    """A Python process that starts with the first call, and takes one call at a time.

    A function is named as "package.module:function", so that only the worker imports it. Its
    arguments, its result and its exception travel by pickle. A module's state lasts from call to
    call, until a limit or a cancellation ends the process; the next call then starts a new one.
    The worker runs in `/`, has only `variables`, and imports only agent and installed packages.
    """

    def __init__(self, *, max_memory: int, variables: Mapping[str, str] = {}) -> None:
        self._max_memory = max_memory
        self._variables = variables
        self._lock = threading.Lock()
        self._running: tuple[Child, IO[bytes]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call_blocking(
        self,
        function: str,
        *arguments: object,
        timeout: float,
        on_progress: Callable[..., object] | None = None,
    ) -> Any:
        """The function's result. Raises its exception, or a WorkerError.

        With `on_progress`, the function gets the keyword `progress`, which calls that here.
        """
        return self._call(_Call(function, arguments, timeout, on_progress, threading.Event()))

    async def call(
        self,
        function: str,
        *arguments: object,
        timeout: float,
        on_progress: Callable[..., object] | None = None,
    ) -> Any:
        """Like `call_blocking`, on a thread. Cancelling it ends the process."""
        call = _Call(function, arguments, timeout, on_progress, threading.Event())
        try:
            return await in_thread(lambda: self._call(call))
        except asyncio.CancelledError:
            call.cancelled.set()
            raise

    def close(self) -> None:
        """End the process, also in the middle of a call."""
        if running := self._running:
            running[0].kill()
        with self._lock:
            self._stop()

    def _call(self, call: _Call) -> Any:
        request = pickle.dumps((call.function, call.arguments, bool(call.on_progress)))
        with self._lock:
            if call.cancelled.is_set():
                raise WorkerError("It was cancelled.")
            try:
                kind, value = self._exchange(request, call)
                if kind == "error" and isinstance(value, MemoryError):
                    raise MemoryLimitError(self._max_memory)
            except BaseException:
                self._stop()
                raise
        if kind == "error":
            raise value
        return value

    def _exchange(self, request: bytes, call: _Call) -> tuple[str, Any]:
        deadline = time.monotonic() + call.timeout
        child, log = self._start()
        assert child.stdin and child.stdout
        replies = child.stdout.fileno()
        with suppress(BrokenPipeError):  # Its exit code tells more.
            child.stdin.write(request)
            child.stdin.flush()

        def read(size: int) -> bytearray:
            data = bytearray()
            while len(data) < size:
                if call.cancelled.is_set() or time.monotonic() > deadline:
                    raise TimeLimitError(call.timeout)
                if selector.select(_POLL_SECONDS):
                    block = os.read(replies, min(size - len(data), _READ_BYTES))
                    if not block:
                        raise self._explain_exit(child, log)
                    data += block
            return data

        with selectors.DefaultSelector() as selector:
            selector.register(replies, selectors.EVENT_READ)
            while True:
                kind, value = pickle.loads(read(int.from_bytes(read(_LENGTH_BYTES))))
                if kind != "progress" or not call.on_progress:
                    return kind, value
                call.on_progress(*value)

    def _start(self) -> tuple[Child, IO[bytes]]:
        if self._running and self._running[0].poll() is not None:
            self._stop()
        if self._running is None:
            # -I and -S keep it from importing what a sandboxed command can write: the working
            # directory, PYTHONPATH, and what the .pth files of a virtual environment name.
            argv = [sys.executable, "-I", "-S", str(_MAIN), *_package_directories()]
            program = Program(argv, self._variables, max_memory=self._max_memory)
            log = tempfile.TemporaryFile()  # noqa: SIM115 - `_stop` closes it.
            self._running = Child(program, stdin=PIPE, stderr=log), log
        return self._running

    def _stop(self) -> None:
        for resource in self._running or ():
            resource.close()
        self._running = None

    def _explain_exit(self, child: Child, log: IO[bytes]) -> WorkerError:
        code = child.wait(1)
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        said = log.read()
        if any(sign in said for sign in _OUT_OF_MEMORY):
            return MemoryLimitError(self._max_memory)
        last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
        return WorkerError(
            f"Its process ended with code {code}. {one_line(last_line, 200)}".strip()
        )


def _package_directories() -> list[str]:
    """The entries of `sys.path` that hold installed packages."""
    dependency = find_spec("pydantic")  # For an installation in a directory of any other name.
    known = [Path(dependency.origin).parents[1]] if dependency and dependency.origin else []
    return [
        str(path)
        for path in map(Path, sys.path)
        if path in known or (path.is_absolute() and path.name.endswith("-packages"))
    ]
