"""The processes in which SQLite and DuckDB run a source's queries."""

import asyncio
from collections.abc import Mapping
from typing import Any

from agent_cli.errors import ToolError
from agent_cli.process.worker import MemoryLimitError, TimeLimitError, Worker, WorkerError
from agent_cli.sources.databases.database import MAX_QUERIES_AT_ONCE, too_slow

_IDLE_SECONDS = 60


class QueryWorkers:
    """A process stays for a while, since its start costs more than most queries."""

    def __init__(
        self, *, max_memory: int, timeout: float, variables: Mapping[str, str] = {}
    ) -> None:
        self._max_memory = max_memory
        self._timeout = timeout
        self._variables = variables
        self._turns = asyncio.Semaphore(MAX_QUERIES_AT_ONCE)
        self._idle: dict[Worker, asyncio.TimerHandle] = {}

    async def call(self, function: str, *arguments: object) -> Any:
        """The result of a function, named as `Worker` takes it. Raises ToolError."""
        async with self._turns:
            worker = self._take()
            try:
                return await worker.call(function, *arguments, timeout=self._timeout)
            except TimeLimitError:
                raise ToolError(f"The query was stopped. {too_slow(self._timeout)}") from None
            except MemoryLimitError as error:
                raise ToolError(f"The query was stopped. {error} Ask for less at once.") from None
            except WorkerError as error:
                raise ToolError(f"The query failed. {error}") from None
            finally:
                loop = asyncio.get_running_loop()
                self._idle[worker] = loop.call_later(_IDLE_SECONDS, self._end, worker)

    def close(self) -> None:
        for worker in list(self._idle):
            self._end(worker)

    def _take(self) -> Worker:
        if not self._idle:
            return Worker(max_memory=self._max_memory, variables=self._variables)
        worker, timer = self._idle.popitem()
        timer.cancel()
        return worker

    def _end(self, worker: Worker) -> None:
        self._idle.pop(worker).cancel()
        worker.close()
