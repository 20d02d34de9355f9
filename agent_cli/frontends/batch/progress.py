"""A batch's progress line, and the messages that appear above it."""

import os
import time
from contextlib import suppress
from typing import TextIO

from agent_cli import events
from agent_cli.assistant.frontend import Frontend
from agent_cli.events import Result, Usage
from agent_cli.terminal import formatting
from agent_cli.terminal.streams import tell
from agent_cli.util.text import pluralize


class Progress(Frontend):
    """Counts the rows, and on a terminal keeps a line about them below all other output."""

    def __init__(self, err: TextIO, *, quiet: bool) -> None:
        self.is_shown = err.isatty() and not quiet
        self.done_before = 0
        """The number of rows that an earlier run finished."""
        self.failed = 0
        self.unapproved = 0
        """How many of the failed rows lack only an approval."""
        self._err = err
        self._quiet = quiet
        self._asked = 0
        self._skipped = 0
        self._total: int | None = None
        self._usage = Usage()
        self._started = 0.0
        self._line = ""

    def start(self, total: int | None) -> None:
        """Start the clock. `total` is the number of inputs, if that is known."""
        self._total = total
        self._started = time.monotonic()
        self.draw()

    def skip(self) -> None:
        """Count a row that was done already."""
        self._skipped += 1

    def count(self, result: Result) -> None:
        """Count a row that was asked."""
        self._asked += 1
        self._usage += result.usage
        self.failed += result.status != "done"
        self.unapproved += result.status == "unapproved"

    async def show(self, event: events.Event) -> None:
        is_warning = isinstance(event, events.Notice) and event.warning
        if isinstance(event, events.Notice | events.Retry) and (is_warning or not self._quiet):
            self.tell(event.message)

    def tell(self, message: str) -> None:
        """Print a message above the progress line."""
        line = self._line
        self.erase()
        tell(self._err, f"agent: {message}")
        self._write(line)

    def erase(self) -> None:
        self._write("")

    def draw(self) -> None:
        if not (self.is_shown and self._err.isatty()):  # A batch may outlive its terminal.
            return
        # A line that wraps could not be written over.
        width = (os.get_terminal_size(self._err.fileno()).columns or 80) - 1
        line = self._format(self._usage)
        if len(line) > width and self._usage.cost is not None:
            line = self._format(Usage(cost=self._usage.cost))
        self._write(line[:width])

    def close(self) -> None:
        """Leave the last state on the screen."""
        if self._line:
            self.draw()
            tell(self._err, "")

    def _format(self, usage: Usage) -> str:
        count = self._asked + self._skipped
        rows = pluralize(count, "row")
        if self._total:
            rows = f"{count:,} of {pluralize(self._total, 'row')}"
        if self.failed:
            rows += f", {self.failed:,} failed"
        if not self._asked:
            return rows
        parts = [rows]
        remaining = (self._total or 0) - self.done_before - self._asked
        if remaining > 0:
            seconds_per_row = (time.monotonic() - self._started) / self._asked
            parts.append(f"{_rough_duration(remaining * seconds_per_row)} left")
        parts.append(formatting.usage_text(usage))
        return " · ".join(parts)

    def _write(self, line: str) -> None:
        if self.is_shown:
            with suppress(OSError):
                self._err.write(f"\r{' ' * len(self._line)}\r{line}")
                self._err.flush()
            self._line = line


def _rough_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
