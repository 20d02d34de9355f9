"""`agent ask --each`"""

from collections.abc import Callable
from contextlib import aclosing

from agent_cli import events
from agent_cli.app.assistant import Assistant
from agent_cli.app.batch import in_order
from agent_cli.cli.asking.stdin import read_lines
from agent_cli.core.budget import Budget
from agent_cli.core.conversation import Conversation
from agent_cli.messages import UserMessage
from agent_cli.text import counted, one_line
from agent_cli.ui import wording
from agent_cli.ui.streams import Streams, emit, emit_json, tell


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
        budget = Budget(assistant.settings)

        async def answer(line: str) -> tuple[str, events.Result]:
            conversation = Conversation()
            conversation.add(message(line))
            async with aclosing(assistant.turn(conversation, budget=budget).run()) as happenings:
                async for event in happenings:
                    if isinstance(event, events.Notice | events.Retry) and not self._quiet:
                        self._tell(event.message)
            assert isinstance(event, events.Result)
            return line, event

        try:
            async with aclosing(in_order(read_lines(self._streams.stdin), answer, jobs)) as rows:
                async for line, result in rows:
                    self._print(line, result)
        finally:
            if self._progress:
                emit(self._streams.err, "\n")
        return 1 if self._failed else 0

    def _print(self, line: str, result: events.Result) -> None:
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
