"""Runs a program for a tool, in bounded time and memory, and leaves no process behind."""

import asyncio
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import IO, Any

from agent_cli.errors import ToolError
from agent_cli.secrets import environment_without_keys
from agent_cli.tooling.threads import in_thread

_KEPT_BYTES = 1_000_000
_BYTES_IN_AN_ERROR = 4_000
_GRACE_SECONDS = 0.5


async def run_command(
    argv: Sequence[str | os.PathLike[str]],
    *,
    stdin: str | None = None,
    timeout: float = 60,
    cwd: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Run a program, with no shell and no terminal. Returns `exit_code`, `stdout` and `stderr`.

    The program gets none of the providers' keys. Its whole process group ends when it exits, runs
    out of time or is cancelled. An output of more than 1 MB loses its middle.

    Raises:
        ToolError: The program could not start, or ran for more than `timeout` seconds.
    """
    if isinstance(argv, str) or not argv:
        raise TypeError("run_command takes a list of words, as in ['git', 'status']")
    stdout, stderr = _Output(), _Output()
    # Not asyncio's own subprocess: its wait() lasts for as long as a grandchild holds a pipe.
    process = _start(argv, stdin, cwd)
    exited = asyncio.create_task(in_thread(process.wait))
    with ExitStack() as cleanup:
        cleanup.callback(signal_group, process.pid, signal.SIGKILL)
        cleanup.enter_context(closing(await stdout.listen(process.stdout)))
        cleanup.enter_context(closing(await stderr.listen(process.stderr)))
        try:
            in_time, _ = await asyncio.wait([exited], timeout=timeout)
        finally:
            # The grace lets programs remove their lock files, and lets the pipes drain.
            signal_group(process.pid, signal.SIGTERM)
            await asyncio.wait([exited, stdout.closed, stderr.closed], timeout=_GRACE_SECONDS)
    if not in_time:
        raise ToolError(
            f"The command was stopped at its time limit of {timeout:g} s.\n"
            f"stdout so far: {stdout.text(_BYTES_IN_AN_ERROR)}\n"
            f"stderr so far: {stderr.text(_BYTES_IN_AN_ERROR)}"
        )
    return {"exit_code": exited.result(), "stdout": stdout.text(), "stderr": stderr.text()}


def _start(
    argv: Sequence[str | os.PathLike[str]], stdin: str | None, cwd: str | os.PathLike[str] | None
) -> subprocess.Popen[bytes]:
    with ExitStack() as files:
        source: Any = subprocess.DEVNULL
        if stdin is not None:
            # Unlike a pipe, a file cannot block us when the program does not read it.
            source = files.enter_context(tempfile.TemporaryFile())
            source.write(stdin.encode())
            source.seek(0)
        try:
            return subprocess.Popen(
                argv,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=environment_without_keys(),
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ToolError(
                f"Cannot start {argv[0]}: {error}. "
                "Check its arguments, and that it is installed and executable."
            ) from None


def signal_group(leader: int, number: signal.Signals) -> None:
    # macOS answers with PermissionError when only zombies are left.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


class _Output(asyncio.Protocol):
    """The start and the end of what comes through a pipe."""

    def __init__(self) -> None:
        self.closed: asyncio.Future[Any] = asyncio.Future()
        self._kept = bytearray()
        self._size = 0

    async def listen(self, pipe: IO[bytes] | None) -> asyncio.ReadTransport:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self, pipe)
        return transport

    def data_received(self, data: bytes) -> None:
        self._size += len(data)
        self._kept += data
        del self._kept[_KEPT_BYTES // 2 : -_KEPT_BYTES // 2]

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def text(self, limit: int = _KEPT_BYTES) -> str:
        kept = self._kept
        if self._size > limit:
            note = f"\n[{self._size - limit:,} bytes were cut here]\n"
            kept = kept[: limit // 2] + note.encode() + kept[-limit // 2 :]
        return kept.decode(errors="replace")
