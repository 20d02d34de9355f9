"""Starts a program as a child process that ends with this one, however this one ends.

Every program that agent runs starts here. `run`, `streams` and `worker` build on it.
"""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

from agent_cli.errors import AgentError
from agent_cli.process.watchdog import killed_if_orphaned

PIPE = subprocess.PIPE
NOTHING = subprocess.DEVNULL
SAME_AS_STDOUT = subprocess.STDOUT

Stream = IO[Any] | int | None
"""An open file, a descriptor, one of the three constants above, or None for this process's own."""

# The data limit counts the heap and private mappings, but not address space that is only reserved.
_WITH_MEMORY_LIMIT = 'ulimit -d "$0" 2>/dev/null; exec "$@"'


@dataclass(frozen=True)
class Program:
    """What to start. Nothing is inherited: it gets only these variables."""

    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path = Path("/")
    max_memory: int | None = None
    """In bytes, for each of its processes. macOS does not enforce it."""
    uses_terminal: bool = False
    """Keeps our terminal, to ask for a password, say. Its own children are then not supervised."""


class StartError(AgentError):
    """A program could not be started."""

    def __init__(self, program: str, cause: str) -> None:
        super().__init__(
            f"Cannot start {program}: {cause}. "
            "Check its arguments, and that it is installed and executable."
        )
        self.cause = cause


class Child:
    """A running program, in a process group of its own. Closing it kills the whole group.

    Raises StartError. Bytes for `stdin` are given as a file, so they need not be read.
    """

    def __init__(
        self,
        program: Program,
        *,
        stdin: Stream | bytes = NOTHING,
        stdout: Stream = PIPE,
        stderr: Stream = PIPE,
    ) -> None:
        self._process = _spawn(program, stdin, stdout, stderr)
        self.pid = self._process.pid
        self.stdin = self._process.stdin
        self.stdout = self._process.stdout
        self.stderr = self._process.stderr
        # To kill(2), a negative number is a process group.
        self._target = self.pid if program.uses_terminal else -self.pid
        self._is_closed = False
        self._watch = ExitStack()
        try:
            self._watch.enter_context(killed_if_orphaned(self._target))
        except OSError as error:
            self.close()
            raise StartError(program.argv[0], str(error)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def poll(self) -> int | None:
        """The exit code, or None while it runs. A negative code is the signal that ended it."""
        return self._process.poll()

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit code, or None if it still runs after that time."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def has_processes(self) -> bool:
        """Whether it, or anything that it started in its group, is still there."""
        return self._signal(0)

    def terminate(self) -> None:
        """Ask it, and all that it started, to exit."""
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._is_closed = True
        self._watch.close()
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            with suppress(OSError):
                pipe.close()
        self.wait(1)  # Even a killed process can hang, on a lost network drive.

    def _signal(self, number: int) -> bool:
        # Once nothing holds the number, the system may give it to another process.
        if self._is_closed or (self._target > 0 and self.poll() is not None):
            return False
        try:
            os.kill(self._target, number)
        except (ProcessLookupError, PermissionError):  # The second is macOS's word for zombies.
            return False
        return True


def run_interactive(program: Program, *, stdin: Stream = None, output: Stream = None) -> int:
    """Hand the terminal to a program such as an editor, and give its exit code."""
    attached = Program(program.argv, program.variables, program.cwd, uses_terminal=True)
    with Child(attached, stdin=stdin, stdout=output, stderr=output) as child:
        return child.wait() or 0


def run_detached(
    program: Program,
    *,
    stdin: Stream | bytes = NOTHING,
    output: Stream = NOTHING,
    timeout: float | None = None,
) -> int | None:
    """Run a program whose job is to leave a daemon behind, which then outlives this process.

    Gives its exit code, or None if it was killed at the time limit.
    """
    with _spawn(program, stdin, output, output) as process:
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            return None


def daemonize() -> None:
    """Continue in a child process, so that the `run_detached` that started this one returns.

    Call it before any thread starts and before any network call: macOS crashes a forked child
    whose parent has used its system frameworks.
    """
    if os.fork():
        os._exit(0)


def _spawn(
    program: Program, stdin: Stream | bytes, stdout: Stream, stderr: Stream
) -> subprocess.Popen[bytes]:
    argv = list(program.argv)
    if program.max_memory:
        argv = ["/bin/sh", "-c", _WITH_MEMORY_LIMIT, str(program.max_memory // 1024), *argv]
    try:
        with ExitStack() as files:
            if isinstance(stdin, bytes):
                data, stdin = stdin, files.enter_context(tempfile.TemporaryFile())
                stdin.write(data)
                stdin.seek(0)
            return subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=program.cwd,
                env=program.variables,
                start_new_session=not program.uses_terminal,
            )
    except (OSError, ValueError) as error:
        raise StartError(program.argv[0], str(error)) from None
