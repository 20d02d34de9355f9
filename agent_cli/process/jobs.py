"""The commands that run in the background for one assistant.

Every run imports this module. The code that runs a job, in `job.py`, loads with the first one.
"""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.errors import ToolError

if TYPE_CHECKING:
    from agent_cli.process.job import Job, JobOrder

MAX_RUNNING_JOBS = 16


class Jobs:
    """All the jobs that an assistant has started, numbered from 1."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._reported: set[int] = set()

    def __iter__(self) -> "Iterator[Job]":
        return iter(self._jobs)

    @property
    def running(self) -> int:
        return sum(job.is_running for job in self._jobs)

    def wrote(self, real_path: Path) -> bool:
        """Whether this file holds the output of one of the jobs."""
        return any(job.log_file == real_path for job in self._jobs)

    async def start(self, order: "JobOrder") -> "Job":
        """Raises ToolError if it cannot start."""
        from agent_cli.process.job import Job

        if self.running >= MAX_RUNNING_JOBS:
            raise ToolError(f"{MAX_RUNNING_JOBS} jobs are running. Stop one with stop_job first.")
        job = Job(len(self._jobs) + 1, order)
        self._jobs.append(job)
        try:
            await job.start()
        except ToolError:
            self._jobs.remove(job)
            raise
        return job

    async def stop(self, number: int, *, tell_model: bool = True) -> "Job":
        """Stop a job, if it still runs, and wait for its end. Raises ToolError if there is none."""
        job = next((job for job in self._jobs if job.number == number), None)
        if job is None:
            running = ", ".join(str(job.number) for job in self._jobs if job.is_running)
            advice = f"These are running: {running}." if running else "None is running."
            raise ToolError(f"There is no job {number}. {advice}")
        await job.stop()
        if not tell_model:
            self._reported.add(number)
        return job

    def take_endings(self) -> list[str]:
        """A sentence for the model on each job that has ended since this was last called."""
        ended = [
            job for job in self._jobs if not job.is_running and job.number not in self._reported
        ]
        self._reported.update(job.number for job in ended)
        return [job.describe_ending() for job in ended]

    async def aclose(self) -> None:
        """Stop the jobs that still run."""
        await asyncio.gather(*(job.stop() for job in self._jobs if job.is_running))
