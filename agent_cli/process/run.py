"""Runs a program to its end, in bounded time and memory, and leaves no process behind."""

import asyncio
import math
import os
import selectors
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from agent_cli.process.child import NOTHING, PIPE, Child, Program
from agent_cli.system.threads import in_thread

MAX_HEAD_BYTES = 20_000_000
_MAX_TAIL_BYTES = 500_000
_READ_BYTES = 65_536
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 0.5
_SECONDS_TO_EXIT = 0.1

Sink = Callable[[bytes], None]
"""Gets a stream's bytes as they come, on the supervising thread, and b"" at its end."""


def _ignore(data: bytes) -> None:
    pass


class Ending(NamedTuple):
    exit_code: int | None
    """None if it was stopped."""
    left_processes: bool
    """Whether it exited while processes ran on in its group. They have been stopped."""


class Finished(NamedTuple):
    """A program that has ended. Of a stream that was too long, the middle is cut, with a note."""

    exit_code: int | None
    """None if it was stopped at its time limit. A negative code is the signal that ended it."""
    stdout: bytes
    stderr: bytes
    dropped_bytes: int
    left_processes: bool


def run_blocking(
    program: Program,
    *,
    timeout: float,
    stdin: bytes | None = None,
    max_output: int = MAX_HEAD_BYTES,
) -> Finished:
    """Run a program, and keep about `max_output` bytes of each stream. Raises StartError.

    One that `uses_terminal` writes its errors there.
    """
    with _start(program, stdin) as child:
        return _collect(child, timeout, max_output, threading.Event(), _ignore, _ignore)


async def run(
    program: Program,
    *,
    timeout: float,
    stdin: bytes | None = None,
    max_output: int = MAX_HEAD_BYTES,
    on_stdout: Sink = _ignore,
    on_stderr: Sink = _ignore,
) -> Finished:
    """Like `run_blocking`. Cancelling it stops the program, and cancelling again kills it."""
    must_stop = threading.Event()
    child = _start(program, stdin)

    def collect() -> Finished:
        with child:
            return _collect(child, timeout, max_output, must_stop, on_stdout, on_stderr)

    collecting = asyncio.ensure_future(in_thread(collect))
    try:
        return await asyncio.shield(collecting)
    except asyncio.CancelledError:
        must_stop.set()
        await asyncio.wait([collecting])
        raise
    finally:
        child.kill()


def supervise(
    child: Child,
    on_stdout: Sink,
    on_stderr: Sink = _ignore,
    *,
    must_stop: threading.Event,
    timeout: float = math.inf,
    grace: float = _GRACE_SECONDS,
) -> Ending:
    """Pass a child's output on until it exits, runs out of time or must stop.

    Its group is then asked to exit, and has `grace` seconds to remove lock files and to write its
    last words. A daemon that still holds the pipes is not waited for.
    """
    with closing(_Pipes(child, on_stdout, on_stderr)) as pipes:
        pipes.copy(timeout, until=lambda: must_stop.is_set() or child.poll() is not None)
        exit_code = child.poll()
        if exit_code is not None:  # Others may be exiting too, as after `kill $!`.
            pipes.copy(_SECONDS_TO_EXIT, until=lambda: not child.has_processes())
        left_processes = exit_code is not None and child.has_processes()
        child.terminate()
        pipes.copy(grace, until=lambda: pipes.are_closed and child.poll() is not None)
    return Ending(exit_code, left_processes)


def _start(program: Program, stdin: bytes | None) -> Child:
    stderr = None if program.uses_terminal else PIPE
    return Child(program, stdin=NOTHING if stdin is None else stdin, stderr=stderr)


def _collect(
    child: Child,
    timeout: float,
    max_output: int,
    must_stop: threading.Event,
    on_stdout: Sink,
    on_stderr: Sink,
) -> Finished:
    stdout = _BoundedOutput(max_output, on_stdout)
    stderr = _BoundedOutput(max_output, on_stderr)
    ending = supervise(child, stdout.add, stderr.add, must_stop=must_stop, timeout=timeout)
    dropped = stdout.dropped_bytes + stderr.dropped_bytes
    return Finished(ending.exit_code, bytes(stdout), bytes(stderr), dropped, ending.left_processes)


class _Pipes:
    """The output pipes of a child."""

    def __init__(self, child: Child, on_stdout: Sink, on_stderr: Sink) -> None:
        self._child = child
        self._selector = selectors.DefaultSelector()
        for pipe, sink in ((child.stdout, on_stdout), (child.stderr, on_stderr)):
            if pipe:
                self._selector.register(pipe, selectors.EVENT_READ, sink)

    @property
    def are_closed(self) -> bool:
        return not self._selector.get_map()

    def copy(self, seconds: float, *, until: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not until() and time.monotonic() < deadline:
            if self.are_closed and self._child.poll() is None:
                self._child.wait(_POLL_SECONDS)
                continue
            for key, _ in self._selector.select(_POLL_SECONDS):
                data = os.read(key.fd, _READ_BYTES)
                if not data:
                    self._selector.unregister(key.fileobj)
                key.data(data)

    def close(self) -> None:
        with self._selector:
            for key in self._selector.get_map().values():
                key.data(b"")


class _BoundedOutput:
    """Keeps the start and the end of a stream."""

    def __init__(self, head_bytes: int, sink: Sink) -> None:
        self._head_bytes = head_bytes
        self._tail_bytes = min(head_bytes, _MAX_TAIL_BYTES)
        self._sink = sink
        self._kept = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        self._kept += data
        del self._kept[self._head_bytes : -self._tail_bytes]
        self._sink(data)

    @property
    def dropped_bytes(self) -> int:
        return self._size - len(self._kept)

    def __bytes__(self) -> bytes:
        if not self.dropped_bytes:
            return bytes(self._kept)
        note = f"\n[{self.dropped_bytes:,} bytes were cut here]\n".encode()
        return note.join([self._kept[: self._head_bytes], self._kept[self._head_bytes :]])
