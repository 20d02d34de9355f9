"""Starts a program in a process group of its own, and ends that whole group."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from agent_cli.process.watchdog import signal_group

_READ_BYTES = 65_536
_SECONDS_TO_EXIT = 0.1


def start_group(
    argv: list[str],
    stdin: IO[bytes] | int,
    cwd: Path,
    variables: Mapping[str, str],
    *,
    merge_output: bool = False,
) -> subprocess.Popen[bytes]:
    """Start the program without a controlling terminal, with pipes for its output."""
    return subprocess.Popen(
        argv,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if merge_output else subprocess.PIPE,
        cwd=cwd,
        env=variables,
        start_new_session=True,
    )


def read_output(process: subprocess.Popen[bytes], seconds: float) -> bytes | None:
    """The next bytes of its stdout, which are empty at the end. None if none came in time."""
    if process.stdout is None:
        return b""
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        return os.read(process.stdout.fileno(), _READ_BYTES) if selector.select(seconds) else None


def is_group_empty(process: subprocess.Popen[bytes]) -> bool:
    try:
        os.killpg(process.pid, 0)
    except (ProcessLookupError, PermissionError):
        return True
    return False


def has_survivors(process: subprocess.Popen[bytes]) -> bool:
    """Whether a program that has exited left processes in its group. It may block briefly."""
    if is_group_empty(process):
        return False
    time.sleep(_SECONDS_TO_EXIT)  # They may be exiting too, as after `kill $!`.
    return not is_group_empty(process)


def terminate_group(process: subprocess.Popen[bytes]) -> None:
    """Ask the program, and all that it started, to exit."""
    signal_group(process.pid, signal.SIGTERM)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    signal_group(process.pid, signal.SIGKILL)
