"""Makes child processes end with this program, however it ends."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

# `read` returns when the pipe from this program closes, as it does even after a kill -9.
# `command -p` looks in the system's own directories, whatever PATH holds.
_KILL_GROUP = 'read _; kill -TERM -"$1" && command -p sleep 1; kill -KILL -"$1"'
_KILL_PROCESS = 'read _; kill -KILL "$1"'


@contextmanager
def watched(leader: int) -> Iterator[None]:
    """Kill the leader's process group when the block ends, or if this program dies first.

    Start the leader with `start_new_session=True`, and wait for it after the block.
    """
    try:
        with _watchdog(_KILL_GROUP, leader):
            yield
    finally:
        signal_group(leader, signal.SIGKILL)


def killed_if_orphaned(pid: int) -> AbstractContextManager[None]:
    """Kill a child that has no group of its own, if this program dies during the block."""
    return _watchdog(_KILL_PROCESS, pid)


def signal_group(leader: int, number: signal.Signals) -> None:
    """Send a signal to a process group, which may have ended already."""
    # macOS answers with PermissionError when only zombies are left.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


@contextmanager
def _watchdog(script: str, pid: int) -> Iterator[None]:
    with subprocess.Popen(
        ["/bin/sh", "-c", script, "agent-watchdog", str(pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        cwd="/",
        start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()
