"""One command that runs in the background, with its output going to a file.

Each job has a thread of its own, which lives as long as the command. That frees it from the event
loop that started it, and bubblewrap needs it: a sandbox dies with the thread that started it.
"""

import asyncio
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.process.child import SAME_AS_STDOUT, Child, Program
from agent_cli.process.job_log import JobLog
from agent_cli.process.run import Ending, supervise
from agent_cli.system import locks
from agent_cli.system.paths import data_dir
from agent_cli.system.threads import in_thread
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line

_GRACE_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class JobOrder:
    """What a job runs, and how."""

    command: str
    """The line as the model wrote it."""
    prepare: Callable[[], AbstractContextManager[Program]]
    """Gives the program, which is valid inside the block. It may block, and raise ToolError."""
    explain: Callable[[Ending, str], list[str]]
    """Gives notes for the model, from how the program ended and the end of its output."""
    is_sandboxed: bool
    log_directory: Path
    writable: Sequence[Path]


class Job:
    """A shell command that outlives its call."""

    def __init__(self, number: int, order: JobOrder) -> None:
        self.number = number
        self.command = redact(order.command)
        self.is_sandboxed = order.is_sandboxed
        # A resumed conversation counts from 1 again, and must keep its earlier logs.
        self.log_file = order.log_directory / f"job-{number}-{os.urandom(4).hex()}.log"
        self.state = "is running"
        """The predicate of a sentence about the job, such as "was stopped"."""
        self.is_running = True
        self._order = order
        self._notes: list[str] = []
        self._started: Future[None] = Future()
        self._started.set_running_or_notify_cancel()
        self._must_stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"job {number}", daemon=True)

    async def start(self) -> None:
        """Return once the command runs. Raises ToolError if it cannot start."""
        self._thread.start()
        try:
            await asyncio.wrap_future(self._started)
        except asyncio.CancelledError:
            self._must_stop.set()
            raise

    async def stop(self) -> None:
        self._must_stop.set()
        await in_thread(self._thread.join)

    def describe_ending(self) -> str:
        """What the model is told once the job has ended."""
        sentences = [f"{self._name} {self.state}.", *self._notes]
        return " ".join([*sentences, f"Its output: {self.log_file}"])

    def describe_running(self) -> str:
        """What the model is told if it may have lost the call that started the job."""
        state = "kept running when the user took back a turn"
        return f"{self._name} {state}. Its output: {self.log_file}"

    @property
    def _name(self) -> str:
        return f"Background job {self.number} ({one_line(self.command, 60)})"

    def _run(self) -> None:
        try:
            self.state = self._run_command()
        except Exception as error:  # On this thread, nobody else would report it.
            if not self._started.done():
                self._started.set_exception(ToolError(f"The job did not start. {error}"))
            self.state = "failed"
            self._notes.append(str(error))
        finally:
            self.is_running = False

    def _run_command(self) -> str:
        """Run the command to its end, and return the job's last state."""
        with ExitStack() as stack:
            program = stack.enter_context(self._order.prepare())
            if self._must_stop.is_set():
                self._started.set_result(None)
                return "was stopped before it began"
            stack.enter_context(_marking_a_job(self._order.writable))
            log = stack.enter_context(closing(JobLog(self.log_file)))
            child = stack.enter_context(Child(program, stderr=SAME_AS_STDOUT))
            self._started.set_result(None)
            ending = supervise(child, log.add, must_stop=self._must_stop, grace=_GRACE_SECONDS)
        if log.error:
            self._notes.append(f"Part of its output could not be saved: {log.error}.")
        if ending.exit_code is None:
            return "was stopped"
        self._notes += self._order.explain(ending, log.tail)
        return f"ended with exit code {ending.exit_code}"


@contextmanager
def _marking_a_job(directories: Sequence[Path]) -> Iterator[None]:
    """Show that a job works in these directories, until the block or this process ends."""
    with ExitStack() as stack:
        for file in map(_lock_file, directories):
            with suppress(OSError):  # Without the lock, undo only lacks a warning.
                file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                file.touch(0o600)
                locks.lock(stack.enter_context(file.open("rb")), shared=True)
        yield


def has_running_job(directory: Path) -> bool:
    """Whether a job of any `agent` process works in this directory."""
    try:
        with _lock_file(directory).open("rb") as file:
            return not locks.try_lock(file)
    except OSError:
        return False


def _lock_file(directory: Path) -> Path:
    name = hashlib.sha256(bytes(directory.resolve())).hexdigest()[:24]
    return data_dir() / "jobs" / f"{name}.lock"
