"""`agent ask --each`"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

from agent_cli import events
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.batch import in_order
from agent_cli.cli.asking.stdin import read_lines
from agent_cli.core.budget import Budget
from agent_cli.core.conversation import Conversation
from agent_cli.core.loop import Turn
from agent_cli.frontends import wording
from agent_cli.frontends.failures import unforeseen
from agent_cli.frontends.streams import Streams, emit, emit_json, tell
from agent_cli.messages import UserMessage
from agent_cli.text import counted, one_line


@dataclass
class _Row:
    line: str
    result: events.Result | None = None


class Rows:
    """Prints each line's row, and on a terminal a line of progress under it."""

    def __init__(self, streams: Streams, *, quiet: bool) -> None:
        self._streams, self._quiet = streams, quiet
        self._on_terminal = streams.err.isatty() and not quiet
        self._count = self._failed = 0
        self._usage = events.Usage()
        self._progress = ""

    async def run(
        self, assistant: Assistant, message: Callable[[str], UserMessage], jobs: int
    ) -> int:
        budget, unprinted = Budget(assistant.settings), deque[_Row]()

        async def answer(line: str) -> None:
            unprinted.append(row := _Row(line))
            conversation = Conversation()
            conversation.add(message(line))
            row.result = await self._result_of(assistant.turn(conversation, budget=budget))

        try:
            async with aclosing(in_order(read_lines(self._streams.stdin), answer, jobs)) as rows:
                async for _ in rows:
                    self._print(unprinted.popleft())
        except asyncio.CancelledError:
            for row in unprinted:  # Answers that waited behind a slow line are paid for.
                self._print(row)
            raise
        finally:
            if self._progress:
                emit(self._streams.err, "\n")
        return 1 if self._failed else 0

    async def _result_of(self, turn: Turn) -> events.Result:
        try:
            async with aclosing(turn.run()) as happenings:
                async for event in happenings:
                    if isinstance(event, events.Notice | events.Retry) and not self._quiet:
                        self._tell(event.message)
        except Exception as error:
            return turn.result("error", unforeseen(error))
        assert isinstance(event, events.Result)
        return event

    def _print(self, row: _Row) -> None:
        line, result = row.line, row.result or events.Result(status="interrupted")
        self._count += 1
        self._usage += result.usage
        self._draw("")
        emit_json(self._streams.out, {"input": line, **vars(result)})
        if result.error:
            self._failed += 1
            self._tell(f"Row {self._count} ({one_line(line, 30)}): {result.error['message']}")
        failed = f", {self._failed:,} failed" if self._failed else ""
        self._draw(f"{counted(self._count, 'row')}{failed} · {wording.usage_text(self._usage)}")

    def _tell(self, message: str) -> None:
        progress = self._progress
        self._draw("")
        tell(self._streams.err, f"agent: {message}")
        self._draw(progress)

    def _draw(self, progress: str) -> None:
        if self._on_terminal:
            self._streams.err.write(f"\r{' ' * len(self._progress)}\r{progress}")
            self._streams.err.flush()
            self._progress = progress
