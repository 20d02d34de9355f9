"""A file that shows that a turn is running, and when its tools ran.

The times tell the turn's changes from the user's without a scan around every call. They are read
from the lock file, whose clock is the one that stamps the project's files. Setting a file's time
needs no free space, so the end of the last call outlives both a kill and a full disk.
"""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.system import locks

# How far the times of two file systems may differ. FAT rounds them to two seconds.
CLOCK_TOLERANCE_SECONDS = 2


@dataclass
class CallTimes:
    """The periods in which a turn's tools were running."""

    turn_started: float
    device: int | None
    """The file system whose clock gave these times."""
    periods: list[tuple[float, float]] = field(default_factory=list)

    def changed_before_turn(self, info: os.stat_result) -> bool:
        return info.st_ctime < self.turn_started - CLOCK_TOLERANCE_SECONDS

    def changed_outside_calls(self, info: os.stat_result, grace_seconds: float = 0) -> bool:
        """Whether a file was last changed after the turn began, while no tool was running."""
        tolerance = 0 if info.st_dev == self.device else CLOCK_TOLERANCE_SECONDS
        during_a_call = any(
            start - tolerance <= info.st_ctime <= end + tolerance + grace_seconds
            for start, end in self.periods
        )
        return info.st_ctime > self.turn_started and not during_a_call


class TurnLock:
    """The lock that a running turn holds. It ends with `release`, or with the process."""

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._file = path.open("rb")
        locks.lock(self._file)
        info = os.fstat(self._file.fileno())
        self.times = CallTimes(info.st_mtime, info.st_dev)
        self.running_calls = 0

    def start_call(self) -> None:
        now = self._touch()
        if self.running_calls == 0:
            self.times.periods.append((now, math.inf))
        self.running_calls += 1

    def end_call(self) -> None:
        now = self._touch()
        self.running_calls -= 1
        if self.running_calls == 0:
            start, _ = self.times.periods[-1]
            self.times.periods[-1] = (start, now)

    def release(self) -> None:
        with self._file:
            if self.running_calls:
                self._touch()

    def _touch(self) -> float:
        os.utime(self._file.fileno())
        return os.fstat(self._file.fileno()).st_mtime


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not locks.try_lock(file)
    except FileNotFoundError:
        return False


def abandoned_call_times(path: Path, recorded_time: float) -> CallTimes:
    """The times of a turn that was never closed: one period, up to its last sign of life."""
    try:
        info = path.stat()
    except FileNotFoundError:
        return CallTimes(recorded_time, None, [(recorded_time, recorded_time)])
    # Stores of earlier releases have the start in the lock file and the last call in the record.
    start, end = sorted((recorded_time, info.st_mtime))
    return CallTimes(start, info.st_dev, [(start, end)])
