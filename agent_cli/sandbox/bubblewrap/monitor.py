"""Keeps a running command's guards in force when their files are replaced from outside.

Linux drops a mount when its mount point is removed or renamed over, which is how many editors
save. A hidden file is then hidden again. If any other guard is lost, the command is killed.
"""

import json
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.process.child import Program, StartError
from agent_cli.process.run import run_blocking
from agent_cli.sandbox.bubblewrap.launcher import HIDDEN_FILE
from agent_cli.system import remount
from agent_cli.system.inotify import DirectoryEvents

_START_POLL_SECONDS = 0.005
_FULL_CHECK_SECONDS = 0.25
_REMOUNT_TIMEOUT_SECONDS = 10


@contextmanager
def monitored(info_file: Path, hidden: Sequence[Path], read_only: Sequence[Path]) -> Iterator[None]:
    """Monitor the command whose bubblewrap writes `info_file`, until the block ends.

    Raises ToolError at the end of the block if the command had to be killed.
    """
    try:
        events = DirectoryEvents({path.parent for path in (*hidden, *read_only)})
    except OSError as error:
        raise ToolError(
            f"The sandbox cannot watch the files that it guards, so the command did not run: "
            f"{error.strerror}. The user must raise fs.inotify.max_user_instances."
        ) from None
    monitor = _Monitor(info_file, hidden, read_only)
    threading.Thread(target=monitor.run, args=[events], name="sandbox", daemon=True).start()
    try:
        yield
    finally:
        monitor.finished.set()
    if monitor.lost:
        raise ToolError(
            f"The command was stopped, because {monitor.lost} was removed or replaced from "
            "outside the sandbox, which could then no longer guard it. Run the command again."
        )


class _Monitor:
    """Compares one command's view of the guarded paths with the host's."""

    def __init__(self, info_file: Path, hidden: Sequence[Path], read_only: Sequence[Path]) -> None:
        self.finished = threading.Event()
        self.lost: Path | None = None
        """The path whose guard could not be restored."""
        self._info_file = info_file
        self._hidden = set(hidden)
        self._guarded = [*hidden, *read_only]
        self._pid = 0
        """The first process in the command's PID namespace."""

    def run(self, events: DirectoryEvents) -> None:
        with closing(events):
            while not self._has_started():
                if self.finished.wait(_START_POLL_SECONDS):
                    return
            next_full_check = 0.0
            changes = b""
            while not self.finished.is_set() and not self.lost and self._is_running():
                if time.monotonic() >= next_full_check:
                    next_full_check = time.monotonic() + _FULL_CHECK_SECONDS
                    self._check(self._guarded)
                else:
                    self._check([p for p in self._guarded if os.fsencode(p.name) in changes])
                changes = events.wait(_FULL_CHECK_SECONDS)

    def _has_started(self) -> bool:
        try:
            self._pid = json.loads(self._info_file.read_bytes())["child-pid"]
        except (OSError, ValueError):
            return False
        return self._is_running()

    def _is_running(self) -> bool:
        """Whether bubblewrap has made all its mounts, and the command has not ended."""
        return os.path.lexists(self._inside(HIDDEN_FILE))

    def _check(self, paths: list[Path]) -> None:
        unguarded = [path for path in paths if self._is_unguarded(path)]
        if not unguarded or not self._is_running():
            return
        self._signal_all(signal.SIGSTOP)
        if all(map(self._can_hide, unguarded)) and self._hide(unguarded):
            self._signal_all(signal.SIGCONT)
        elif self._is_running():
            self.lost = unguarded[0]
            self._signal_all(signal.SIGKILL)

    def _is_unguarded(self, path: Path) -> bool:
        try:
            if path in self._hidden:
                return os.path.samestat(self._inside(path).lstat(), path.lstat())
            return not os.statvfs(self._inside(path)).f_flag & os.ST_RDONLY
        except OSError:
            # A missing file has nothing to hide, but a command could create a protected one.
            return path not in self._hidden

    def _can_hide(self, path: Path) -> bool:
        try:
            mode = path.lstat().st_mode
        except OSError:
            return False
        return path in self._hidden and not stat.S_ISDIR(mode) and not stat.S_ISLNK(mode)

    def _hide(self, paths: list[Path]) -> bool:
        argv = [sys.executable, "-I", "-S", remount.__file__, str(self._pid), str(HIDDEN_FILE)]
        program = Program([*argv, *map(str, paths)])
        try:
            return run_blocking(program, timeout=_REMOUNT_TIMEOUT_SECONDS).exit_code == 0
        except StartError:
            return False

    def _signal_all(self, number: signal.Signals) -> None:
        """Signal the command's process group, which is quick, and then those that have left it."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)
        namespace = _pid_namespace(self._pid)
        if namespace in (None, _pid_namespace(os.getpid())):  # It has ended, or its id is reused.
            return
        for process in Path("/proc").glob("[0-9]*"):
            if _pid_namespace(int(process.name)) == namespace:
                with suppress(ProcessLookupError):
                    os.kill(int(process.name), number)

    def _inside(self, path: Path) -> Path:
        return Path(f"/proc/{self._pid}/root{path}")


def _pid_namespace(pid: int) -> Path | None:
    try:
        return Path(f"/proc/{pid}/ns/pid").readlink()
    except OSError:
        return None
