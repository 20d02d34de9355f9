"""The hook that takes a turn's checkpoint. The rest of the package loads with the first change."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.messages import ToolMessage
from agent_cli.system.threads import in_thread

if TYPE_CHECKING:
    from agent_cli.undo.checkpoint import Checkpoint

T = TypeVar("T")


class Checkpointing(Hook):
    """Takes one checkpoint, starting at the first call that may change files."""

    def __init__(
        self, begin: "Callable[[], Checkpoint] | None", *, only_named_files: bool = False
    ) -> None:
        """Without `begin`, none is taken."""
        self._only_named_files = only_named_files
        self._begin = begin
        self._checkpoint: Checkpoint | None = None

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        if not pending.tool.may_change:
            return await proceed(pending)
        async with self.recording_changes(*_written_paths(pending)):
            return await proceed(pending)

    @asynccontextmanager
    async def recording_changes(self, *paths: Path) -> AsyncIterator[None]:
        """Count what changes during the block as the turn's work, and not as the user's."""
        checkpoint = self._current() if paths or not self._only_named_files else None
        if checkpoint is None:
            yield
            return
        await _interruptible(checkpoint, lambda: checkpoint.before_change(*paths))
        try:
            yield
        finally:
            await in_thread(checkpoint.after_change)

    async def why_no_undo(self) -> str:
        """Why a sandboxed command could not be undone now. Empty if it could, or none is wanted."""
        checkpoint = self._current()
        return await _interruptible(checkpoint, checkpoint.why_no_undo) if checkpoint else ""

    async def finish(self) -> str | None:
        """Complete the checkpoint. Returns its id, or None if nothing was changed.

        A cancellation takes effect at the caller's next `await`, so that the id is not lost.
        """
        if self._checkpoint is None:
            return None
        finishing = asyncio.ensure_future(in_thread(self._checkpoint.finish))
        was_cancelled = False
        while not finishing.done():
            try:
                await asyncio.wait([finishing])
            except asyncio.CancelledError:
                was_cancelled = True
        if was_cancelled and (task := asyncio.current_task()):
            task.uncancel()
            task.cancel()
        return finishing.result()

    def _current(self) -> "Checkpoint | None":
        if self._begin and self._checkpoint is None:
            self._checkpoint = self._begin()
        return self._checkpoint


async def _interruptible(checkpoint: "Checkpoint", function: Callable[[], T]) -> T:
    try:
        return await in_thread(function)
    except asyncio.CancelledError:
        checkpoint.interrupt()
        raise


def _written_paths(pending: PendingCall) -> list[Path]:
    """The real paths in the argument that the tool says it writes, or else in one named `path`."""
    value = pending.keywords.get(pending.tool.writes or "path")
    context = pending.context
    paths = []
    for name in value if isinstance(value, list | tuple) else [value]:
        if isinstance(name, str | Path):
            with suppress(ValueError):  # No file can have such a name.
                checked = context.restrictions.real_paths.get(str(name))
                paths.append(checked or context.environment.real_path(name))
    # A directory is copied whole, which is too much for a guess at what an argument means.
    return paths if pending.tool.writes else [path for path in paths if not os.path.isdir(path)]  # noqa: PTH112
