"""The chat's screen. One application stays up throughout, so typing never has to wait."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, DynamicCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER, EditingMode
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import History
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import merge_key_bindings
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    FormattedTextControl,
    HorizontalAlign,
    HSplit,
    Layout,
    VSplit,
    Window,
)
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from agent_cli.frontends.chat import typed
from agent_cli.frontends.chat.chat_screen import ChatScreen, Choices
from agent_cli.frontends.chat.inbox import NEXT_MODE, Inbox
from agent_cli.frontends.chat.inline_app import InlineApp
from agent_cli.frontends.chat.message_box import MessageKeys, ShowPasted
from agent_cli.frontends.chat.picker import Picker
from agent_cli.system.environment import Environment
from agent_cli.system.terminal import watchable_keyboard
from agent_cli.terminal.streams import Streams
from agent_cli.util.text import one_line, printable

T = TypeVar("T")

_PAUSE_BEFORE_A_QUESTION = 0.7
_ROWS_FOR_THE_PROMPT = 7
_MAX_WAITING_LINES = 3
_STYLE = Style.from_dict({"mark": "bold ansicyan", "question": "bold ansiyellow", "status": "dim"})


class PromptScreen(ChatScreen):
    """Draws the unfinished lines, the message box or a question, and the status line."""

    def __init__(
        self,
        streams: Streams,
        inbox: Inbox,
        history: History,
        environment: Environment,
        *,
        vi: bool,
    ) -> None:
        super().__init__(streams, streams.out)
        self.status: Callable[[int], str] = lambda width: ""
        """Gives the status line for a width in columns."""
        self.completer: Completer | None = None
        self._inbox = inbox
        self._unfinished: list[str] = []
        self._question = ""
        self._takes_a_message = False
        self._status = ""
        self._last_key_time = 0.0
        self._answers = asyncio.Queue[str]()
        self._answer = Buffer(multiline=False, accept_handler=self._accept_answer)
        self._picker = Picker(self._answer)
        self._draft = Buffer(
            name=DEFAULT_BUFFER,
            history=history,
            completer=DynamicCompleter(lambda: self.completer),
            complete_while_typing=True,
        )
        self.keys = MessageKeys(self._draft, inbox, environment, self.warn)
        bindings = self.keys.bindings(Condition(lambda: self._takes_a_message))
        keyboard = watchable_keyboard(streams.stdin, streams.out.fileno())
        self._app = InlineApp(
            streams.out,
            environment.variables,
            layout=self._layout(),
            key_bindings=merge_key_bindings([bindings, self._picker.bindings()]),
            editing_mode=EditingMode.VI if vi else EditingMode.EMACS,
            style=_STYLE,
            color_depth=ColorDepth.from_env() or ColorDepth.DEPTH_8_BIT,
            input=Vt100Input(os.fdopen(keyboard, encoding=streams.out.encoding, closefd=False)),
        )
        self._app.key_processor.before_key_press += self._note_key

    async def next_line(self) -> str | None:
        line = await self._inbox.next()
        if not (self._draft.text or self._inbox.lines):
            self._last_key_time = 0  # Nothing more is being typed, so a question need not wait.
        self.show_notes()
        if line not in (None, NEXT_MODE):
            self.transcript.prompt(typed.plain(line))
        return line

    async def ask(self, label: str, start: str = "") -> str:
        await self._pause_in_typing()
        answer = await self._read_answer(label, start)
        self._app.to_print += self.transcript.answered(label, answer)
        return answer

    async def ask_for_message(self, label: str) -> str:
        await self._pause_in_typing()
        answer = await self._read_answer(label, is_message=True)
        self._app.to_print += self.transcript.answered(label, typed.plain(answer))
        return answer

    async def pick(self, choices: Choices) -> int | str:
        with self._picker.showing(choices):
            answer = await self._read_answer(choices.label, is_message=True)
            picked = self._picker.picked(answer)
        return answer if picked is None else picked

    def offer_draft(self, text: str) -> None:
        self._draft.document = Document(text + self._draft.text)
        self._app.invalidate()

    async def lend_terminal(self, work: Callable[[], T]) -> T:
        self._refresh()
        finished, self._app.to_print = self._app.to_print, ""

        def print_and_work() -> T:
            self.terminal.write(finished)  # The next frame comes only after the work.
            self.terminal.flush()
            return work()

        with set_app(self._app):
            return await run_in_terminal(print_and_work, in_executor=True)

    async def _pause_in_typing(self) -> None:
        """Someone in the middle of a sentence must not answer with the rest of it."""
        while (wait := self._last_key_time + _PAUSE_BEFORE_A_QUESTION - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def _read_answer(self, label: str, start: str = "", *, is_message: bool = False) -> str:
        self._refresh()
        self._unfinished = []
        self._question = label
        self._takes_a_message = is_message
        self._answers = asyncio.Queue()
        self._answer.reset(Document(start))
        self._app.layout.focus(self._answer)
        self._app.invalidate()
        try:
            return await self._answers.get()
        finally:
            self._question = ""
            self._takes_a_message = False
            self._last_key_time = 0
            self._app.layout.focus(self._draft)
            self._app.invalidate()

    def _accept_answer(self, answer: Buffer) -> bool:
        self._answers.put_nowait(answer.text)
        self._app.layout.focus(self._draft)  # The keys that follow at once belong to a message.
        return True  # Emptying it now would move the picker's selection.

    def _note_key(self, _: object) -> None:
        self._last_key_time = time.monotonic()

    @asynccontextmanager
    async def _drawing(self) -> AsyncIterator[None]:
        drawn = asyncio.Event()
        running = asyncio.create_task(self._app.run_async(drawn.set, set_exception_handler=False))
        running.add_done_callback(lambda _: drawn.set())
        running.add_done_callback(lambda _: self._inbox.close())
        await drawn.wait()
        try:
            yield
        finally:
            self._refresh()
            if not running.done():
                self._app.exit()
            with suppress(EOFError, OSError):  # The terminal is gone.
                await running

    def _draw_frame(self) -> None:
        before = (self._unfinished, self._status)
        self._refresh()
        if self._app.to_print or (self._unfinished, self._status) != before:
            self._app.invalidate()

    def _refresh(self) -> None:
        """Fetch what the next frame shows."""
        size = self._app.output.get_size()
        self._status = self.status(size.columns)
        if self._question:  # Calls that end meanwhile would push the question off the screen.
            return
        if "transcript" in vars(self):  # Until the chat has made it, Rich may still be loading.
            self._app.to_print += self.transcript.take()
            room = max(size.rows - _ROWS_FOR_THE_PROMPT, 2)
            self._unfinished = self.transcript.unfinished(room)

    def _text_above_the_prompt(self) -> ANSI:
        waiting = map(typed.plain, list(self._inbox.lines)[-_MAX_WAITING_LINES:])
        dimmed = [f"\x1b[2m↳ {printable(one_line(line, 200))}\x1b[0m" for line in waiting]
        return ANSI("\n".join([*self._unfinished, *dimmed, ""]))

    def _layout(self) -> Layout:
        is_asking = Condition(lambda: bool(self._question))
        search = SearchToolbar()
        processors = [ShowPasted(), TabsProcessor(char1=" ", char2=" ", style="")]
        draft = Window(
            BufferControl(
                self._draft,
                search_buffer_control=search.control,
                preview_search=True,
                input_processors=processors,
            ),
            get_line_prefix=lambda line, wrap: [("class:mark", "  " if line or wrap else "> ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        answer = Window(
            BufferControl(self._answer, input_processors=processors),
            get_line_prefix=lambda *row: [("class:question", "" if any(row) else self._question)],
            wrap_lines=True,
            dont_extend_height=True,
        )
        status = FormattedTextControl(lambda: self._status)
        rows: list[AnyContainer] = [
            Window(FormattedTextControl(self._text_above_the_prompt), dont_extend_height=True),
            ConditionalContainer(draft, ~is_asking),
            ConditionalContainer(answer, is_asking),
            self._picker.container(),
            search,
            VSplit([CompletionsMenu(max_height=8)], align=HorizontalAlign.LEFT),
            Window(status, style="class:status", wrap_lines=True, dont_extend_height=True),
        ]
        return Layout(HSplit(rows), focused_element=draft)
