"""`agent ask --each`: one conversation for each line of stdin, several at a time."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeVar

from agent_cli import events
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.options import Options
from agent_cli.errors import UsageError
from agent_cli.frontends import stdin, wording
from agent_cli.frontends.ask import Pipe
from agent_cli.frontends.streams import Streams, emit, emit_json, tell, unforeseen
from agent_cli.messages import UserMessage
from agent_cli.text import counted, one_line

T = TypeVar("T")
# How far the other workers may run ahead of a slow line. It is what bounds memory.
_LINES_AHEAD_PER_JOB = 16


def run(pipe: Pipe, options: Options, prompt: str, attach: Sequence[str], jobs: int) -> None:
    if os.isatty(pipe.streams.stdin):
        raise UsageError("--each reads its lines from stdin. Pipe them in.")
    assistant, attachments = pipe.open(options, attach)

    def message(line: str) -> UserMessage:
        return assistant.message(stdin.joined(prompt, line), attachments)

    pipe.run(assistant, lambda: Rows(pipe.streams, quiet=pipe.quiet).run(assistant, message, jobs))


@dataclass
class _Row:
    line: str
    result: events.Result | None = None


class Rows:
    """Prints each line's row, and on a terminal a line of progress under it."""

    def __init__(self, streams: Streams, *, quiet: bool) -> None:
        self._streams, self._quiet = streams, quiet
        self._on_terminal = streams.err.isatty() and not quiet
        self._count = self._failed = 0
        self._usage = events.Usage()
        self._progress = ""

    async def run(
        self, assistant: Assistant, message: Callable[[str], UserMessage], jobs: int
    ) -> int:
        unprinted, lines = deque[_Row](), stdin.read_lines(self._streams.stdin, self._tell)

        async def answer(line: str) -> None:
            unprinted.append(row := _Row(line))
            own, prompt = assistant.side_by_side(), message(line)
            try:
                row.result = await own.send(prompt, self._show)
            except Exception as error:
                row.result = own.unfinished("error", unforeseen(error))

        try:
            async with aclosing(in_order(lines, answer, jobs)) as rows:
                async for _ in rows:
                    self._print(unprinted.popleft())
        except asyncio.CancelledError:
            for row in unprinted:  # Answers that waited behind a slow line are paid for.
                self._print(row)
            raise
        finally:
            if self._progress:
                emit(self._streams.err, "\n")
        return 1 if self._failed else 0

    async def _show(self, event: events.Event) -> None:
        if isinstance(event, events.Notice | events.Retry) and not self._quiet:
            self._tell(event.message)

    def _print(self, row: _Row) -> None:
        line, result = row.line, row.result or events.Result(status="interrupted")
        self._count += 1
        self._usage += result.usage
        self._draw("")
        emit_json(self._streams.out, {"input": line, **vars(result)})
        if result.error:
            self._failed += 1
            self._tell(f"Row {self._count} ({one_line(line, 30)}): {result.error['message']}")
        failed = f", {self._failed:,} failed" if self._failed else ""
        self._draw(f"{counted(self._count, 'row')}{failed} · {wording.usage_text(self._usage)}")

    def _tell(self, message: str) -> None:
        progress = self._progress
        self._draw("")
        tell(self._streams.err, f"agent: {message}")
        self._draw(progress)

    def _draw(self, progress: str) -> None:
        if self._on_terminal:
            self._streams.err.write(f"\r{' ' * len(self._progress)}\r{progress}")
            self._streams.err.flush()
            self._progress = progress


async def in_order(
    lines: AsyncIterator[str], work: Callable[[str], Awaitable[T]], jobs: int
) -> AsyncGenerator[T]:
    """An error from `lines` is raised after the results of the lines before it."""
    started = asyncio.Queue[asyncio.Task[T] | Exception | None](jobs * _LINES_AHEAD_PER_JOB)
    places = asyncio.Semaphore(jobs)
    running: set[asyncio.Task[T]] = set()

    async def job(line: str) -> T:
        try:
            return await work(line)
        finally:
            places.release()

    async def feed() -> None:
        try:
            async for line in lines:
                await places.acquire()
                running.add(task := asyncio.create_task(job(line)))
                task.add_done_callback(running.discard)
                await started.put(task)
        except Exception as error:
            await started.put(error)
        else:
            await started.put(None)

    feeder = asyncio.create_task(feed())
    try:
        while item := await started.get():
            if isinstance(item, Exception):
                raise item
            yield await item
    finally:
        for task in (feeder, *running):
            task.cancel()
        await asyncio.wait([feeder, *running])
