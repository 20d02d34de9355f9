"""The hooks that every assistant has, such as those for steering and for the record of changes."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from agent_cli.core.hooks import Hook, PendingCall, RunCall, TurnContext
from agent_cli.messages import ToolMessage, UserMessage
from agent_cli.process.jobs import Jobs
from agent_cli.project.instructions import Instructions
from agent_cli.storage.journal import Journal
from agent_cli.storage.records import Change, ChangeEnded
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class DirectoryInstructions(Hook):
    """Adds a subdirectory's AGENTS.md to the first result that is about a path beneath it."""

    instructions: Instructions
    in_prompt: Collection[Path]

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        result = await proceed(pending)
        path = _path_argument(pending) if result.status == "ok" else None
        if not path:
            return result
        shown = pending.turn.conversation.shown
        sections = self.instructions.for_path(path, {*self.in_prompt, *shown})
        if not sections:
            return result
        shown.update(section.file for section in sections)
        return result.with_note("instructions", "\n\n".join(each.text for each in sections))


@quick_dataclass
class OneChangeAtATime(Hook):
    """Keeps calls that change things from overlapping, whichever subagent makes them."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        if not pending.tool.mutates:
            return await proceed(pending)
        async with self.lock:
            return await proceed(pending)


class ChangeRecord(Hook):
    """Saves each call of a turn that may change things, also a script's or a subagent's."""

    def __init__(self, journal: Journal) -> None:
        self.has_any = False
        self._journal = journal

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        if not pending.tool.may_change:
            return await proceed(pending)
        self.has_any = True
        made_by = "script" if pending.is_nested else "model"
        change = Change(
            key=os.urandom(6).hex(),
            name=pending.call.name,
            arguments=pending.call.valid_arguments,
            approved_by=pending.approved_by,
            made_by="subagent" if pending.turn.is_subagent else made_by,
        )
        self._journal.note(change)  # Before it runs, so that a crash cannot hide it.
        result = await proceed(pending)
        self._journal.note(ChangeEnded(change.key, result.status))
        return result


@quick_dataclass
class Steering(Hook):
    """Adds what the user has said during a turn to the conversation, before the next request."""

    take_message: Callable[[], Awaitable[UserMessage | None]]

    async def before_step(self, turn: TurnContext, number: int) -> None:
        if number == 1 or turn.is_subagent:
            return
        if message := await self.take_message():
            turn.conversation.add(message)


@quick_dataclass
class JobEndings(Hook):
    """Tells the model, with the next result, of the background jobs that have ended."""

    jobs: Jobs

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        result = await proceed(pending)
        if pending.is_nested or pending.turn.is_subagent:
            return result
        endings = self.jobs.take_endings()
        return result.with_note("jobs", " ".join(endings)) if endings else result


def _path_argument(pending: PendingCall) -> Path | None:
    """The real path of the file that the call reads or writes, if it names one."""
    path = pending.keywords.get(pending.tool.writes or pending.tool.reads or "path")
    if isinstance(path, str | Path):
        with suppress(ValueError):  # No file can have such a name.
            return pending.context.environment.real_path(path)
    return None
