"""One command that runs in the background, with its output going to a file.

Each job has a thread of its own, which lives as long as the command. That frees it from the event
loop that started it, and bubblewrap needs it: a sandbox dies with the thread that started it.
"""

import asyncio
import os
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing

from agent_cli.errors import ToolError
from agent_cli.process.child import SAME_AS_STDOUT, Child
from agent_cli.process.job_lock import marking_a_job
from agent_cli.process.job_log import JobLog
from agent_cli.process.run import supervise
from agent_cli.system.threads import in_thread
from agent_cli.tooling import shell
from agent_cli.tooling.context import CallContext, calling
from agent_cli.tooling.process import program_for
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line

_GRACE_SECONDS = 2
# Python holds back what it prints to a pipe, so a server's log would look empty.
_VARIABLES = {"PYTHONUNBUFFERED": "1"}


class Job:
    """A shell command that outlives its call, and keeps that call's restrictions."""

    def __init__(self, number: int, command: str, call: CallContext) -> None:
        if call.saved_results is None:
            raise ToolError("There is no directory for a job's output. Leave out background.")
        self.number = number
        self.command = redact(command)
        self.is_sandboxed = shell.is_sandboxed(call)
        # A resumed conversation counts from 1 again, and must keep its earlier logs.
        self.log_file = call.saved_results.resolve() / f"job-{number}-{os.urandom(4).hex()}.log"
        self.state = "is running"
        """The predicate of a sentence about the job, such as "was stopped"."""
        self.is_running = True
        self._argv = shell.command_line(command, call)
        self._call = call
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
        call = self._call
        with ExitStack() as stack:
            argv = stack.enter_context(call.restrictions.confine(self._argv))
            if self._must_stop.is_set():
                self._started.set_result(None)
                return "was stopped before it began"
            stack.enter_context(marking_a_job(call.writable))
            log = stack.enter_context(closing(JobLog(self.log_file)))
            with calling(call):
                program = program_for(argv, call.environment.cwd, _VARIABLES)
            child = stack.enter_context(Child(program, stderr=SAME_AS_STDOUT))
            self._started.set_result(None)
            exit_code, left_processes = supervise(
                child, log.add, must_stop=self._must_stop, grace=_GRACE_SECONDS
            )
        if log.error:
            self._notes.append(f"Part of its output could not be saved: {log.error}.")
        if exit_code is None:
            return "was stopped"
        if left_processes or shell.SURVIVORS_LINE in log.tail:
            self._notes.append(shell.SURVIVORS_NOTE)
        if exit_code and (cause := shell.explain_failure(log.tail, call)):
            self._notes.append(cause)
        return f"ended with exit code {exit_code}"
