"""`agent chat`. The prompt comes up first, and the slow parts load behind it."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from agent_cli.assistant.attachments import Attachment, check_visible, read_attachment
from agent_cli.assistant.frontend import Draft
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session, open_session
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.settings import ChatSettings
from agent_cli.errors import UsageError
from agent_cli.events import Event, Step
from agent_cli.frontends.chat import typed
from agent_cli.frontends.chat.chat_screen import ChatScreen
from agent_cli.frontends.chat.inbox import Inbox, interruptible
from agent_cli.frontends.chat.message_box import TypedHistory
from agent_cli.frontends.chat.prompt_screen import PromptScreen
from agent_cli.project.trust import Project
from agent_cli.system import signals
from agent_cli.system.threads import in_thread
from agent_cli.terminal.frontend import TerminalFrontend
from agent_cli.terminal.streams import Streams, emit
from agent_cli.terminal.trust import offer_trust

if TYPE_CHECKING:
    from agent_cli.frontends.chat.state import Chat

_SLOW_MODULES = ("terminal.render.transcript", "frontends.chat.repl", "llm.connection")


class ChatCommand(TerminalFrontend):
    """The front end of `agent chat`."""

    can_approve = True
    can_ask = True

    def __init__(self, *, yes: bool) -> None:
        if not (os.isatty(0) and os.isatty(1)):
            raise UsageError("The chat needs a terminal. In a pipe, use `agent ask`.")
        super().__init__(Streams(), yes=yes)
        self._inbox = Inbox()
        self._history = TypedHistory()
        self._chat: Chat | None = None
        self._attachments: list[Attachment] = []

    def run(self, options: Options, attach: Sequence[str], first_message: str = "") -> int:
        """Run the chat until the user leaves, and return the exit code."""
        signals.raise_on_signals()
        environment = options.environment
        self._attachments = [read_attachment(name, environment, self.notify) for name in attach]
        self._history.is_saved = options.save
        if first_message.strip():
            self._inbox.put(typed.from_argument(first_message))
        try:
            if options.use_project:
                offer_trust(Project(environment), self.streams)
            options = options if options.save else replace(options, checkpoints="temporary")
            workspace = Workspace(replace(options, chatting=True))
            check_visible(self._attachments, workspace.settings.llm)
            signals.run(self._open_and_chat(workspace))
        except signals.Signalled as ending:
            return ending.exit_code
        finally:
            self._history.save(self._conversation_id)
            if options.recorder:
                options.recorder.save()
        if self._conversation_id:
            emit(self.streams.out, f"\nTo resume: agent chat --resume {self._conversation_id}\n")
        return 0

    async def show(self, event: Event) -> None:
        if not self._chat:
            await super().show(event)
            return
        if isinstance(event, Step):
            self._history.save(self._conversation_id)
        await self._chat.show(event)

    def take_steering(self) -> Draft | None:
        return self._chat.take_steering() if self._chat else None

    @property
    def _conversation_id(self) -> str:
        return (self._chat and self._chat.session.id) or ""

    async def _open_and_chat(self, workspace: Workspace) -> None:
        endpoint = workspace.settings.llm.endpoint
        async with AsyncExitStack() as stack:
            session = None
            # A download or a key command may ask something, which it cannot do under the prompt.
            if endpoint.starts_server or endpoint.api_key_command:
                session = await stack.enter_async_context(open_session(workspace, self))
            screen = self._make_screen(workspace)
            self.screen = screen
            try:
                async with screen.showing():
                    self._inbox.startup = asyncio.create_task(
                        self._converse(workspace, session, screen)
                    )
                    await interruptible(self._inbox.startup)
            finally:
                self.screen = None

    def _make_screen(self, workspace: Workspace) -> ChatScreen:
        environment = workspace.environment
        if environment.variables.get("TERM", "").lower() in ("dumb", "unknown"):
            from agent_cli.frontends.chat.dumb_screen import DumbScreen

            return DumbScreen(self.streams, self._inbox)
        vi = ChatSettings(**workspace.config.chat).vi
        return PromptScreen(self.streams, self._inbox, self._history, environment, vi=vi)

    async def _converse(
        self, workspace: Workspace, session: Session | None, screen: ChatScreen
    ) -> None:
        await in_thread(lambda: [import_module(f"agent_cli.{name}") for name in _SLOW_MODULES])
        from agent_cli.frontends.chat.repl import converse
        from agent_cli.frontends.chat.state import Chat

        async with AsyncExitStack() as stack:
            session = session or await stack.enter_async_context(open_session(workspace, self))
            signals.resume_collection()
            self._chat = Chat(session, self, screen, self._inbox, self._attachments)
            stack.enter_context(self._chat.programs)
            self._inbox.startup = None
            await converse(self._chat, lambda: self._history.save(self._conversation_id))
