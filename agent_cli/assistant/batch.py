"""Runs one job for each line of a stream, several at a time, with results in the stream's order."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")
# How far the other workers may run ahead of a slow line. It is what bounds memory.
_LINES_AHEAD_PER_JOB = 16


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
