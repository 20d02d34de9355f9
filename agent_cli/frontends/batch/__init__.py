"""`agent ask --each`: one conversation for each line or record of stdin, several at a time."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from typing import Protocol, TextIO

from agent_cli.assistant.assistant import Assistant, Batch
from agent_cli.assistant.attachments import Attachment, TextFile
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session
from agent_cli.errors import AgentError, UnusableModelError, UsageError
from agent_cli.events import Result
from agent_cli.frontends.ask import Pipe
from agent_cli.frontends.batch.inputs import Inputs, Item, Lines, Records, RowFiles, why_not_done
from agent_cli.frontends.batch.progress import Progress
from agent_cli.messages import ImagePart
from agent_cli.system import signals
from agent_cli.system.threads import in_thread
from agent_cli.terminal.streams import describe_unexpected, emit_json
from agent_cli.util.json_values import Json
from agent_cli.util.placeholders import as_text, has_placeholder
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line

# How far the other workers may run ahead of a slow row on stdout. This bounds the memory in use.
_ROWS_AHEAD_PER_WORKER = 16
_UNAPPROVED = 7


@quick_dataclass(kw_only=True)
class Job:
    """What the command line asks of a batch."""

    prompt: str
    attach: Sequence[str]
    workers: int
    input_format: str | None
    output: str | None


def run(pipe: Pipe, options: Options, job: Job) -> None:
    """Run the batch, and leave its exit code in `pipe`."""
    streams = pipe.streams
    if os.isatty(streams.stdin):
        raise UsageError("--each reads its lines from stdin. Pipe them in.")
    # A file that really has braces in its name is still attached to every row.
    templates = [
        name
        for name in job.attach
        if has_placeholder(name) and not os.path.lexists(options.environment.path(name))
    ]
    shared_names = [name for name in job.attach if name not in templates]
    workspace, attachments = pipe.check(options, shared_names)
    progress = Progress(streams.err, quiet=pipe.quiet)
    inputs: Inputs
    if job.input_format:
        inputs = Records(
            streams.stdin, job.prompt, job.input_format, progress.tell, attach=templates
        )
    else:
        inputs = Lines(
            streams.stdin, job.prompt, progress.tell, count=progress.is_shown, attach=templates
        )

    def open_output(stack: AsyncExitStack, assistant: Assistant, row_files: RowFiles) -> RowSink:
        if job.output is None:
            return Printer(streams.out, job.workers * _ROWS_AHEAD_PER_WORKER)
        from agent_cli.frontends.batch.output import OutputFile

        paths = map(options.environment.path, shared_names)
        contents = list(map(_content_identity, paths, attachments))
        identity = _identity(assistant, job.prompt, contents) + templates
        file = OutputFile(job.output, identity, streams.out, progress.tell)
        stack.callback(file.close)
        progress.done_before = file.resume(
            inputs,
            options.answer_format,
            warnings=assistant.warnings,
            file_digest=row_files.digest,
        )
        if options.recorder:
            options.recorder.start_appending(resumed=progress.done_before > 0)
        return file

    async def work() -> int:
        async with AsyncExitStack() as stack:
            assistant = await stack.enter_async_context(Assistant.open(workspace, pipe))
            batch = await stack.enter_async_context(assistant.batch())
            signals.resume_collection()
            row_files = RowFiles(templates, options.environment, assistant.may_read, progress.tell)
            output = open_output(stack, assistant, row_files)
            workers = Workers(assistant, batch, attachments, row_files, output, progress)
            stack.callback(progress.close)
            progress.start(inputs.total)
            await workers.run(inputs.items(), job.workers)
        if progress.failed == progress.unapproved:
            return _UNAPPROVED if progress.unapproved else 0
        if options.recorder:
            options.recorder.mark_failed()
        return 1

    with closing(inputs):
        pipe.carry_out(work)


def _identity(assistant: Assistant, prompt: str, attachments: list[str]) -> list[object]:
    """What all the rows share. Output files hold its digest, so its form must not change."""
    settings = assistant.settings
    options = assistant.options
    return [
        prompt,
        attachments,
        settings.prompt.system,
        settings.prompt.append_system,
        [options.answer_format.schema] if options.answer_format else None,
        settings.llm.endpoint.model,
    ]


def _content_identity(path: Path, attachment: Attachment) -> str:
    """What a file holds, in a form that does not depend on how documents are read."""
    if isinstance(attachment, ImagePart):
        return attachment.url
    if not path.is_file():  # A pipe cannot be read again.
        return attachment.text if isinstance(attachment, TextFile) else ""
    if isinstance(attachment, TextFile):
        with suppress(UnicodeError):
            return path.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


class RowSink(Protocol):
    """Where a batch's rows go."""

    async def wants(self, item: Item) -> bool:
        """Whether the item needs an answer. It may wait until there is room for another row."""

    def add(self, item: Item, result: Result, *, cut_short: bool) -> None:
        """Take a row. It is `cut_short` if it failed only because the whole batch is ending."""

    def finish(self) -> None:
        """Called when every input has its row."""


class Printer:
    """Prints the rows in input order."""

    def __init__(self, out: TextIO, max_waiting: int) -> None:
        self._out = out
        self._slots = asyncio.Semaphore(max_waiting)
        self._waiting: dict[int, Json] = {}
        self._next_number = 1

    async def wants(self, item: Item) -> bool:
        return await self._slots.acquire()

    def add(self, item: Item, result: Result, *, cut_short: bool) -> None:
        self._waiting[item.number] = item.row(result)
        while self._next_number in self._waiting:
            emit_json(self._out, self._waiting.pop(self._next_number))
            self._next_number += 1
            self._slots.release()

    def finish(self) -> None:
        pass


@dataclass
class Workers:
    """Hands the items to workers, and their results to the output."""

    assistant: Assistant
    batch: Batch
    attachments: Sequence[Attachment]
    row_files: RowFiles
    output: RowSink
    progress: Progress
    _fatal_error: AgentError | None = None

    async def run(self, items: AsyncIterator[Item], workers: int) -> None:
        """Ask for all the items. After a fatal error, the rows under way still get to end."""
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._feeder = self._tasks.create_task(self._feed(items, workers))
        except ExceptionGroup as group:  # The output takes no more rows.
            raise group.exceptions[0] from None
        if self._fatal_error:
            raise self._fatal_error
        self.output.finish()

    async def _feed(self, items: AsyncIterator[Item], workers: int) -> None:
        idle_workers = asyncio.Semaphore(workers)
        try:
            async for item in items:
                if await self.output.wants(item):
                    await idle_workers.acquire()
                    task = self._tasks.create_task(self._ask(item))
                    task.add_done_callback(lambda _: idle_workers.release())
                else:
                    self.progress.skip()
                    await asyncio.sleep(0)  # A long run of skipped rows would starve the workers.
        except UsageError as error:
            self._fatal_error = error

    async def _ask(self, item: Item) -> None:
        try:
            result, failure = await self._converse(item)
        except asyncio.CancelledError:
            self._add(item, Result(status="interrupted"), cut_short=True)
            raise
        is_fatal = result.status == "budget_limit" or isinstance(failure, UnusableModelError)
        if result.error and is_fatal:
            self._end_early(result.error["message"])
        elif reason := why_not_done(result):
            start = one_line(as_text(item.input), 30)
            self.progress.tell(f"Row {item.number} ({start}): {reason}")
        self.progress.count(result)
        self._add(item, result, cut_short=is_fatal)

    async def _converse(self, item: Item) -> tuple[Result, AgentError | None]:
        """An exception fails this row, and no other."""
        async with await Session.open(self.assistant, self.progress, batch=self.batch) as session:
            try:
                attachments = list(self.attachments)
                if item.files:
                    attachments += await in_thread(
                        lambda: list(map(self.row_files.read, item.files))
                    )
                result = await session.send(item.prompt, attachments)
            except AgentError as error:
                result = session.unfinished_result("error", str(error))
            except Exception as error:
                result = session.unfinished_result("error", describe_unexpected(error))
            return result, session.failure

    def _end_early(self, cause: str) -> None:
        if not self._fatal_error:
            self._fatal_error = AgentError(f"The batch ends: {cause}")
        self._feeder.cancel()

    def _add(self, item: Item, result: Result, *, cut_short: bool) -> None:
        self.progress.erase()
        self.output.add(item, result, cut_short=cut_short)
        self.progress.draw()
