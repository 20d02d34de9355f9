"""Runs a program for a tool: within the call's restrictions, and with its output on the screen."""

import asyncio
import codecs
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from agent_cli.errors import ToolError
from agent_cli.process.child import Program, StartError
from agent_cli.process.run import Finished, run
from agent_cli.process.terminal_output import final_text
from agent_cli.system.environment import Environment
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import current_call_or_process
from agent_cli.util.secrets import redact, without_keys
from agent_cli.util.text import cut_middle

_MAX_ERROR_CHARACTERS = 4_000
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
_TOOL_VARIABLES = {
    "AGENT_CLI_IN_TOOL": "1",  # With it, `agent approvals` refuses to decide.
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
    return value_of(await run_confined(words, stdin=stdin, timeout=timeout, cwd=cwd))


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
        try:
            finished = await run(
                program_for(confined, call.environment, cwd),
                stdin=None if stdin is None else stdin.encode(errors="replace"),
                timeout=timeout,
                on_stdout=_Lines(live.add).add,
                on_stderr=_Lines(live.add).add,
            )
        except StartError as error:
            raise ToolError(str(error)) from None
    if finished.exit_code is None:
        stdout = await in_thread(lambda: _excerpt(finished.stdout))
        stderr = await in_thread(lambda: _excerpt(finished.stderr))
        raise ToolError(
            f"The command was stopped at its time limit of {timeout:g} s.\n"
            f"stdout so far: {stdout}\nstderr so far: {stderr}"
        )
    return finished


def value_of(finished: Finished) -> dict[str, Any]:
    """What `run_command` returns for a program that has exited."""
    stdout = finished.stdout.decode(errors="replace")
    stderr = finished.stderr.decode(errors="replace")
    for name, advice in _ADVICE.items():
        if finished.exit_code and (name in stderr or name in stdout):
            stderr += f"\n[{advice}]"
    value = {"exit_code": finished.exit_code, "stdout": stdout, "stderr": stderr}
    return value | {"dropped_bytes": finished.dropped_bytes} if finished.dropped_bytes else value


def program_for(
    argv: list[str],
    environment: Environment,
    cwd: str | os.PathLike[str] | None = None,
    more_variables: Mapping[str, str] = {},
) -> Program:
    """A tool's program, which gets no keys and waits for no person."""
    variables = {**without_keys(environment.variables), **_TOOL_VARIABLES, **more_variables}
    return Program(argv, variables, environment.path(cwd or "."))


def _excerpt(output: bytes) -> str:
    """The start and the end of the output, short enough for an error message."""
    text = cut_middle(output.decode(errors="replace"), _MAX_DISPLAYED_CHARACTERS)
    # Keys are masked before the last cut, because half of one would not be recognized.
    return cut_middle(redact(final_text(text)), _MAX_ERROR_CHARACTERS)


class _Lines:
    """Passes the finished lines of a stream to a callback, on the event loop."""

    def __init__(self, on_lines: Callable[[str], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_lines = on_lines
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""

    def add(self, data: bytes) -> None:
        # An unfinished line waits, since it may end in the first half of a key.
        text = redact(self._unfinished + self._decoder.decode(data, final=not data))
        end = max(text.rfind("\n"), text.rfind("\r")) + 1 if data else len(text)
        self._unfinished = text[end:][-_MAX_UPDATE_CHARACTERS:]
        if end:
            with suppress(RuntimeError):  # The loop has closed.
                lines = text[:end][-2 * _MAX_UPDATE_CHARACTERS :]
                self._loop.call_soon_threadsafe(self._on_lines, lines)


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
