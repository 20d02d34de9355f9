"""Collects what the user should know, from any thread, until it can be emitted as events."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from agent_cli.errors import UsageError
from agent_cli.events import Emit, Notice
from agent_cli.util.option_names import option


class Notices:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        """Every warning so far. They go into each turn's result."""
        self._pending = deque[Notice]()
        self._informed: set[str] = set()

    def warn(self, message: str) -> None:
        """Say that a guard, a project's config, a plugin or a source was left out."""
        if message not in self.warnings:
            self.warnings.append(message)
            self._pending.append(Notice(message=message, warning=True))

    def withdraw(self, warning: str) -> None:
        """Drop a warning that is no longer true."""
        if warning in self.warnings:
            self.warnings.remove(warning)

    def inform(self, message: str) -> None:
        """Say something that `--quiet` may hide."""
        self._pending.append(Notice(message=message))

    def inform_once(self, message: str) -> None:
        if message not in self._informed:
            self._informed.add(message)
            self.inform(message)

    @contextmanager
    def replacing_warnings(self) -> Iterator[None]:
        """Keep only the warnings of the block, which loads everything anew, unless it fails."""
        earlier = self.warnings
        self.warnings = []
        try:
            yield
        except BaseException:
            self.warnings = earlier
            raise

    def raise_if_strict(self, *, strict: bool) -> None:
        """If `strict`, raise a UsageError in place of the warnings."""
        if strict and self.warnings:
            self._pending = deque(notice for notice in self._pending if not notice.warning)
            raise UsageError(f"{' '.join(self.warnings)} Stopped, because of {option('strict')}.")

    async def deliver(self, emit: Emit) -> None:
        while self._pending:
            await emit(self._pending.popleft())
