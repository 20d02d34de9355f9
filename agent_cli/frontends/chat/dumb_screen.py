"""The chat on a terminal that cannot move its cursor."""

import asyncio
import signal
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from agent_cli.frontends.chat import typed
from agent_cli.frontends.chat.chat_screen import ChatScreen, Choices
from agent_cli.frontends.chat.inbox import Inbox
from agent_cli.terminal.line_screen import LineScreen
from agent_cli.terminal.streams import Streams

T = TypeVar("T")


class DumbScreen(LineScreen, ChatScreen):
    """Reads plain lines, between turns. It cannot tell a paste, so every message counts as one."""

    def __init__(self, streams: Streams, inbox: Inbox) -> None:
        super().__init__(streams, streams.out, streams.stdin)
        self._inbox = inbox
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, inbox.interrupt)

    async def next_line(self) -> str | None:
        while not self._inbox.closed:
            if self._inbox.lines:
                return self._inbox.lines.popleft()
            line = await self.read("\n> ")
            if line is None:
                break
            if line.strip():
                return typed.as_pasted(line)
        return None

    async def ask_for_message(self, label: str) -> str:
        return typed.as_pasted(await self.ask(label))

    async def pick(self, choices: Choices) -> int | str:
        choices = replace(choices, numbered=True)
        lines = [choices.line(index) for index in (None, *range(len(choices.rows)))]
        self.transcript.say("\n".join(filter(str.strip, lines)))
        answer = await self.ask_for_message(choices.label)
        found = choices.matching(answer) if answer.strip() else []
        return found[0] if len(found) == 1 else answer

    def offer_draft(self, text: str) -> None:
        self.transcript.say(typed.plain(text))

    async def lend_terminal(self, work: Callable[[], T]) -> T:
        self.flush()
        return work()
