"""Processes that run apart from the terminal, and can outlive the command that started them."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO, Any


def start_detached(
    command: Sequence[str],
    variables: Mapping[str, str],
    *,
    output: IO[bytes] | None = None,
    stdin: IO[Any] | int = subprocess.DEVNULL,
) -> subprocess.Popen[bytes]:
    """Start a process that Ctrl-C does not reach, and that holds no directory of the user's."""
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=output,
        stderr=output,
        env=variables,
        cwd="/",
        start_new_session=True,
    )


def daemonize() -> None:
    """Continue in a child process, so that the parent's `wait` returns and leaves no zombie.

    Call it before any thread starts and before any network call: macOS crashes a forked child
    whose parent has used its system frameworks.
    """
    if os.fork():
        os._exit(0)
