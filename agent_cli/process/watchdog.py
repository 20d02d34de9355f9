"""Cleans up after this process, even if it is killed with SIGKILL.

One small shell waits on a pipe from this process, which the system closes however it ends. It is
started once, so a command costs only two writes to that pipe.
"""

import atexit
import os
import shlex
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

# Each line replaces the one before, and sets what is left to do. A line that was cut off is not
# used. The pause lets programs remove their lock files.
_SCRIPT = """
newline='\n'
while IFS= read -r line; do orders=$line; done
eval "$orders"
if [ -n "$targets" ]; then kill -TERM $targets; sleep 1; kill -KILL $targets; fi
if [ $# -gt 0 ]; then rm -rf "$@" || { chmod -R u+rwx "$@"; rm -rf "$@"; }; fi
"""


class _Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._watched: list[int | Path] = []

    @contextmanager
    def watching(self, item: int | Path) -> Iterator[None]:
        try:
            with self._lock:
                self._watched.append(item)
                self._send_orders()
            yield
        finally:
            with self._lock, suppress(OSError, ValueError):
                self._watched.remove(item)
                self._send_orders()

    def close(self) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.close()
            self._process.wait()

    def leave_to_parent(self) -> None:
        """In a forked child, whose copy of the pipe would hide the parent's end."""
        self._lock = threading.Lock()
        self._watched = []
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.poll()
        self._process = None

    def _send_orders(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "agent-watchdog"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": f"{os.defpath}:/run/current-system/sw/bin"},  # The last is NixOS's.
                cwd="/",
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
            )
        targets = " ".join(str(item) for item in self._watched if isinstance(item, int))
        paths = shlex.join(str(item) for item in self._watched if isinstance(item, Path))
        orders = f"targets='{targets}'; set -- {paths}".replace("\n", "'\"$newline\"'")
        assert self._process.stdin
        self._process.stdin.write(os.fsencode(orders) + b"\n")


_watchdog = _Watchdog()
atexit.register(_watchdog.close)
os.register_at_fork(after_in_child=_watchdog.leave_to_parent)


def killed_if_orphaned(pid: int) -> AbstractContextManager[None]:
    """Kill a process, or for a negative number a group, if this one dies during the block.

    `Child` does this itself. It is for a process that a library has started.
    """
    return _watchdog.watching(pid)


def removed_if_orphaned(directory: Path) -> AbstractContextManager[None]:
    """Remove a temporary directory if this process dies during the block."""
    return _watchdog.watching(directory)
