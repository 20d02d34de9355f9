"""One run of `agent chat`. The prompt comes up first, and the heavy parts load behind it."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import closing
from importlib import import_module

from agent_cli.assistant.attachments import check_visible, read_attachment
from agent_cli.assistant.connector import Connector, Ready
from agent_cli.cli import running, wiring
from agent_cli.cli.options import ToolOptions, TurnOptions, Where
from agent_cli.config import file, paths
from agent_cli.config.settings import ChatSettings
from agent_cli.errors import UsageError
from agent_cli.frontends.chat.inbox import Inbox, interruptible
from agent_cli.frontends.chat.message_box import PrivateHistory
from agent_cli.frontends.chat.prompt_screen import PromptScreen
from agent_cli.frontends.screen import Screen
from agent_cli.frontends.streams import Streams, tell
from agent_cli.text import counted
from agent_cli.tooling.threads import in_thread

_LOADED_BEHIND = (
    "frontends.render.transcript",
    "frontends.chat.repl",
    "llm.endpoint",
    "tooling.signature",
)


class ChatCommand:
    def __init__(self, where: Where, turn: TurnOptions, tools: ToolOptions) -> None:
        if not (os.isatty(0) and os.isatty(1)):
            raise UsageError("The chat needs a terminal. In a pipe, use `agent ask`.")
        self._options, self._tools = turn, tools
        self._streams = Streams()
        self._screen: Screen | None = None
        self._config = file.load()
        self._journal = wiring.open_journal(turn, self._warn)
        self._choice = self._journal.restore(wiring.choice_from(where, tools, turn))
        self._attachments = [read_attachment(name) for name in turn.attach or []]

    def run(self) -> int:
        running.raise_on_signals()
        if self._options.debug:
            wiring.log_wire(self._warn)
        try:
            with closing(Connector(self._config, self._warn)) as connector:
                ready = wiring.prepare(connector, self._choice, self._streams, yes=self._tools.yes)
                check_visible(self._attachments, ready.settings)
                running.run(self._show(connector, ready))
        except running.Signalled as ending:
            return ending.exit_code
        finally:
            self._screen = None
            self._journal.close()
        if self._journal.id and not self._journal.failing:
            tell(self._streams.out, f"\nTo go on: agent chat --resume {self._journal.id}")
        return 0

    def _warn(self, message: str) -> None:
        if self._screen:
            self._screen.warn(message)
        else:
            tell(self._streams.err, message)

    async def _show(self, connector: Connector, ready: Ready) -> None:
        inbox, streams = Inbox(), self._streams
        next_line: Callable[[], Awaitable[str | None]] = inbox.next
        if os.getenv("TERM", "").lower() in ("dumb", "unknown"):
            from agent_cli.frontends.chat.dumb_screen import DumbScreen

            self._screen = dumb = DumbScreen(streams, inbox)
            next_line = dumb.next_line
        else:
            history = PrivateHistory(paths.data_dir() / "history", save=not self._options.no_save)
            vi = ChatSettings(**self._config.chat).vi
            self._screen = PromptScreen(streams, inbox, history, vi=vi)
        async with self._screen.showing():
            chat = asyncio.create_task(self._chat(connector, ready, self._screen, inbox, next_line))
            # Until the chat is up, only leaving can stop it.
            inbox.interrupt = lambda: inbox.closed and chat.cancel()
            await interruptible(chat)

    async def _chat(
        self,
        connector: Connector,
        ready: Ready,
        screen: Screen,
        inbox: Inbox,
        next_line: Callable[[], Awaitable[str | None]],
    ) -> None:
        await in_thread(lambda: [import_module(f"agent_cli.{name}") for name in _LOADED_BEHIND])
        from agent_cli.assistant.assistant import Assistant
        from agent_cli.frontends.chat.completion import ChatCompleter
        from agent_cli.frontends.chat.repl import converse
        from agent_cli.frontends.chat.state import ChatState
        from agent_cli.tooling.permissions import Consent

        toolset = wiring.toolset_from(self._config, self._tools, screen.warn)
        gate = Consent(warn=screen.warn, allow_all=self._tools.yes, ask=screen.consent)
        async with Assistant(connector, ready, toolset, gate) as assistant:
            running.resume_collection()
            state = ChatState(
                assistant, screen, inbox, self._journal, save=not self._options.no_save
            )
            state.attachments = self._attachments
            tools = counted(len(toolset.all), "tool")
            state.say(f"{ready.settings.model} with {tools}. /help lists the commands.", "dim")
            state.open(self._journal)
            if isinstance(screen, PromptScreen):
                screen.status, screen.completer = state.status, ChatCompleter(state)
            inbox.interrupt = lambda: False
            try:
                await converse(state, next_line, echo=isinstance(screen, PromptScreen))
            finally:
                self._journal = state.journal
