"""Runs a program for a tool, in bounded time and memory, and leaves no process behind."""

import asyncio
import codecs
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, NamedTuple

from agent_cli.errors import ToolError
from agent_cli.process.groups import (
    has_survivors,
    is_group_empty,
    kill_group,
    start_group,
    terminate_group,
)
from agent_cli.process.terminal_output import final_text
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import current_call_or_process
from agent_cli.tooling.results import MAX_SAVED_BYTES
from agent_cli.util.secrets import redact, without_keys

# Of a longer output, the start is kept as far as a saved result can hold it, and so is the end.
_MAX_HEAD_BYTES = MAX_SAVED_BYTES
_MAX_TAIL_BYTES = 500_000
_MAX_ERROR_CHARACTERS = 4_000
_GRACE_SECONDS = 0.5
_DISPLAY_INTERVAL_SECONDS = 0.1
_MAX_UPDATE_CHARACTERS = 8_000
_MAX_DISPLAYED_CHARACTERS = 1_000_000

# No program has these names. However a command starts one, it fails at once and names it.
_NO_EDITOR = "no-editor-can-open-here"
_NO_PROMPT = "no-password-can-be-asked-here"
_ADVICE = {
    _NO_EDITOR: "Nobody can use an editor here. Give the text in an option or a file, as in "
    "git commit -m. To keep git's own text, put GIT_EDITOR=true before the command.",
    _NO_PROMPT: "Nobody can type a password here. The user must sign in first, or run this.",
}
_NONINTERACTIVE_VARIABLES = {
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"], _NO_EDITOR),
    **dict.fromkeys(["GH_EDITOR", "HGEDITOR", "JJ_EDITOR", "KUBE_EDITOR"], _NO_EDITOR),
    **dict.fromkeys(["SUDO_EDITOR", "SVN_EDITOR", "SYSTEMD_EDITOR"], _NO_EDITOR),
    **dict.fromkeys(["GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS"], _NO_PROMPT),
    **dict.fromkeys(["PAGER", "AWS_PAGER", "GH_PAGER", "GIT_PAGER", "MANPAGER"], "cat"),
    **dict.fromkeys(["PSQL_PAGER", "SYSTEMD_PAGER"], "cat"),
    "DEBIAN_FRONTEND": "noninteractive",
    "GCM_INTERACTIVE": "never",
    "GIT_TERMINAL_PROMPT": "0",
    "GPG_TTY": "",  # With it, gpg would ask on our own terminal.
}


class Finished(NamedTuple):
    """A program that has exited."""

    result: dict[str, Any]
    left_processes: bool
    """Whether processes were still running in its group. They have been stopped."""


async def run_command(
    argv: Sequence[str | os.PathLike[str]],
    *,
    stdin: str | None = None,
    timeout: float = 60,
    cwd: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Run a program, with no shell and no terminal. Returns `exit_code`, `stdout` and `stderr`.

    The program gets none of the providers' keys. Its whole process group ends when it exits, runs
    out of time or is cancelled. Of each stream, the first 20 MB and the last 500 KB are kept, and
    `dropped_bytes` is added if there was more. The user sees the output as it comes. An editor or
    a password prompt fails at once, and `stderr` says why.

    Raises:
        ToolError: The program could not start, or ran for more than `timeout` seconds.
    """
    if isinstance(argv, str) or not argv:
        raise TypeError("run_command takes a list of words, as in ['git', 'status']")
    words = [os.fspath(word) for word in argv]
    finished = await run_confined(words, stdin=stdin, timeout=timeout, cwd=cwd)
    return finished.result


async def run_confined(
    argv: list[str],
    *,
    stdin: str | None = None,
    timeout: float,
    cwd: str | os.PathLike[str] | None = None,
) -> Finished:
    """Run a program within the current call's restrictions, as `run_command` describes."""
    call = current_call_or_process()
    with ExitStack() as stack:
        confined = await in_thread(lambda: stack.enter_context(call.restrictions.confine(argv)))
        live = stack.enter_context(closing(_LiveOutput(call.show_output)))
        finished = await _run(confined, stdin, timeout, cwd, live.add)
    result = finished.result
    for name, advice in _ADVICE.items():
        if result["exit_code"] and (name in result["stderr"] or name in result["stdout"]):
            result["stderr"] += f"\n[{advice}]"
    return finished


async def capture(argv: list[str], stdin: str | None, timeout: float) -> dict[str, Any]:
    """Like `run_command`, for a program of our own: it runs outside the sandbox and unseen."""
    finished = await _run(argv, stdin, timeout, None, lambda lines: None)
    return finished.result


async def _run(
    argv: list[str],
    stdin: str | None,
    timeout: float,
    cwd: str | os.PathLike[str] | None,
    on_lines: Callable[[str], None],
) -> Finished:
    environment = current_call_or_process().environment
    stdout = _PipeOutput(on_lines)
    stderr = _PipeOutput(on_lines)
    # Not asyncio's own subprocess: its wait() lasts for as long as a grandchild holds a pipe.
    process = start_program(argv, environment.path(cwd or "."), {}, stdin=stdin)
    exited = asyncio.create_task(in_thread(process.wait))
    with ExitStack() as cleanup:
        cleanup.callback(kill_group, process)
        cleanup.enter_context(closing(await stdout.listen(process.stdout)))
        cleanup.enter_context(closing(await stderr.listen(process.stderr)))
        try:
            finished, _ = await asyncio.wait([exited], timeout=timeout)
            left_processes = False
            if finished and not is_group_empty(process):
                left_processes = await in_thread(lambda: has_survivors(process))
        finally:
            # The grace period lets programs remove their lock files, and lets the pipes drain.
            terminate_group(process)
            await asyncio.wait([exited, stdout.closed, stderr.closed], timeout=_GRACE_SECONDS)
    if not finished:
        stdout_excerpt = await in_thread(stdout.excerpt)
        stderr_excerpt = await in_thread(stderr.excerpt)
        raise ToolError(
            f"The command was stopped at its time limit of {timeout:g} s.\n"
            f"stdout so far: {stdout_excerpt}\n"
            f"stderr so far: {stderr_excerpt}"
        )
    result = {"exit_code": exited.result(), "stdout": stdout.text(), "stderr": stderr.text()}
    if stdout.dropped_bytes or stderr.dropped_bytes:
        result["dropped_bytes"] = stdout.dropped_bytes + stderr.dropped_bytes
    return Finished(result, left_processes)


def start_program(
    argv: list[str],
    cwd: Path,
    more_variables: Mapping[str, str],
    *,
    stdin: str | None = None,
    merge_output: bool = False,
) -> subprocess.Popen[bytes]:
    """Start a process group that gets no keys and waits for no person. Raises ToolError."""
    variables = {
        **without_keys(current_call_or_process().environment.variables),
        **_NONINTERACTIVE_VARIABLES,
        **more_variables,
    }
    with ExitStack() as files:
        source: Any = subprocess.DEVNULL
        if stdin is not None:
            # Unlike a pipe, a file cannot block us when the program does not read it.
            source = files.enter_context(tempfile.TemporaryFile())
            source.write(stdin.encode())
            source.seek(0)
        try:
            return start_group(argv, source, cwd, variables, merge_output=merge_output)
        except (OSError, ValueError) as error:
            raise ToolError(
                f"Cannot start {argv[0]}: {error}. "
                "Check its arguments, and that it is installed and executable."
            ) from None


class _PipeOutput(asyncio.Protocol):
    """Keeps the start and the end of a pipe's output, and passes finished lines to a callback."""

    def __init__(self, on_lines: Callable[[str], None]) -> None:
        self.closed: asyncio.Future[Any] = asyncio.Future()
        self._kept = bytearray()
        self._size = 0
        self._on_lines = on_lines
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""

    async def listen(self, pipe: IO[bytes] | None) -> asyncio.ReadTransport:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self, pipe)
        return transport

    def data_received(self, data: bytes) -> None:
        self._size += len(data)
        self._kept += data
        del self._kept[_MAX_HEAD_BYTES:-_MAX_TAIL_BYTES]
        # An unfinished line waits, since it may end in the first half of a key.
        text = redact(self._unfinished + self._decoder.decode(data))
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        self._unfinished = text[end:][-_MAX_UPDATE_CHARACTERS:]
        self._on_lines(text[:end])

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lines(self._unfinished + self._decoder.decode(b"", final=True))
        self.closed.set_result(None)

    @property
    def dropped_bytes(self) -> int:
        return self._size - len(self._kept)

    def text(self) -> str:
        if not self.dropped_bytes:
            return self._kept.decode(errors="replace")
        head = self._kept[:_MAX_HEAD_BYTES].decode(errors="replace")
        tail = self._kept[_MAX_HEAD_BYTES:].decode(errors="replace")
        return f"{head}\n[{self.dropped_bytes:,} bytes were cut here]\n{tail}"

    def excerpt(self) -> str:
        """The start and the end of the output, short enough for an error message."""
        kept = self._kept
        if len(kept) > 2 * _MAX_TAIL_BYTES:
            kept = kept[:_MAX_TAIL_BYTES] + b"\n[...]\n" + kept[-_MAX_TAIL_BYTES:]
        # Keys are masked first, because half of one would not be recognized.
        text = redact(final_text(kept.decode(errors="replace")))
        if len(text) <= _MAX_ERROR_CHARACTERS:
            return text
        half = _MAX_ERROR_CHARACTERS // 2
        return f"{text[:half]}\n[The middle of {self._size:,} bytes was cut here]\n{text[-half:]}"


class _LiveOutput:
    """Shows the latest output a few times a second, so that a flood cannot swamp the screen."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._pending = ""
        self._characters_left = _MAX_DISPLAYED_CHARACTERS
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        if not text or self._characters_left <= 0:
            return
        self._pending += text
        if len(self._pending) > _MAX_UPDATE_CHARACTERS:
            self._pending = f"[…]\n{self._pending[-_MAX_UPDATE_CHARACTERS:]}"
        if self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_DISPLAY_INTERVAL_SECONDS, self._flush)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._flush()
        self._characters_left = 0

    def _flush(self) -> None:
        text = self._pending
        self._pending = ""
        self._timer = None
        self._characters_left -= len(text)
        self._show(
            text if self._characters_left > 0 else f"{text}\n[The rest is not shown as it comes.]\n"
        )
