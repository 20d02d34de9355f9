"""Decides who sees what of one run: a pipe, a log, or a person at a terminal."""

import asyncio
import fcntl
import os
import stat
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from agent_cli import events
from agent_cli.cli.ask import PipeOptions
from agent_cli.events import Event, Result
from agent_cli.frontends import writers
from agent_cli.frontends.screen import Screen
from agent_cli.frontends.streams import Streams, tell
from agent_cli.tooling.permissions import Consent


class Display:
    def __init__(self, streams: Streams, pipe: PipeOptions) -> None:
        self._streams, self._quiet = streams, pipe.quiet
        self._screen: Screen | None = None
        kind, on_terminal = _writer_for(pipe), streams.out.isatty()
        flowing = kind in (writers.LiveWriter, writers.JsonLinesWriter) and on_terminal
        self._draws = streams.err.isatty() and not (pipe.quiet or pipe.each or flowing)
        self._draws_text = self._draws and on_terminal and kind is writers.AnswerWriter
        self._writer = kind(streams.out)

    def warn(self, message: str) -> None:
        if self._screen:
            self._screen.warn(message)
        elif not self._quiet:
            tell(self._streams.err, f"agent: {message}")

    @asynccontextmanager
    async def showing(self, gate: Consent) -> AsyncIterator[None]:
        """Within it, a reader that leaves cancels the present task."""
        async with AsyncExitStack() as stack:
            _watch_for_closed_pipe(self._streams.out.fileno(), stack)
            if self._draws:
                from agent_cli.frontends.line_screen import LineScreen

                streams = self._streams
                self._screen = screen = LineScreen(streams, streams.err, streams.keyboard)
                stack.callback(setattr, self, "_screen", None)
                await stack.enter_async_context(screen.showing())
                stack.callback(screen.transcript.settle)
                gate.ask = None if streams.keyboard is None else screen.consent
            elif self._streams.err.isatty() and not self._quiet:
                stack.enter_context(self._streams.capturing(partial(tell, self._streams.err)))
            yield

    def show(self, event: Event) -> None:
        if self._screen:
            if self._draws_text or not isinstance(event, events.Text):
                self._screen.transcript.show(event)
        elif not self._quiet:
            writers.report(self._streams.err, event)
        if not isinstance(event, Result):
            self._writer.show(event)

    def conclude(self, result: Result) -> None:
        """Called once the screen is gone, so that the two do not write over each other."""
        if not self._draws_text:
            self._writer.show(result)
        if result.error:
            tell(self._streams.err, f"agent: {result.error['message']}")


def _writer_for(pipe: PipeOptions) -> type[writers.Writer]:
    choices = [
        (pipe.each, writers.Writer),
        (pipe.json, writers.JsonWriter),
        (pipe.jsonl, writers.JsonLinesWriter),
        (pipe.live, writers.LiveWriter),
        (pipe.code, writers.CodeWriter),
        (pipe.schema or pipe.json_answer, writers.DataWriter),
    ]
    return next((writer for chosen, writer in choices if chosen), writers.AnswerWriter)


def _watch_for_closed_pipe(out: int, stack: AsyncExitStack) -> None:
    """The writing end of a pipe turns "readable" only when its reader has gone."""
    write_only = fcntl.fcntl(out, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    if write_only and stat.S_ISFIFO(os.fstat(out).st_mode):
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task

        def closed() -> None:
            loop.remove_reader(out)
            task.cancel()

        loop.add_reader(out, closed)
        stack.callback(loop.remove_reader, out)
