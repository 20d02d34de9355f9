"""One open chat: its assistant, its conversation, and the turns between them."""

import asyncio
import re
import time
from contextlib import aclosing, suppress
from pathlib import Path

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment, read_attachment
from agent_cli.assistant.store.journal import Journal
from agent_cli.config import known_models
from agent_cli.config.resolve import Choice
from agent_cli.config.settings import ChatSettings
from agent_cli.core.conversation import Conversation
from agent_cli.core.size import context_tokens
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import Result, Usage
from agent_cli.frontends.chat.inbox import Inbox
from agent_cli.frontends.screen import Screen
from agent_cli.messages import AssistantMessage, UserMessage
from agent_cli.text import counted

_MENTION = re.compile(r'(?:^|(?<=\s))@(?:"([^"\n]+)"|(\S+))')
_REPLAYED_TURNS = 10


class ChatState:
    def __init__(
        self, assistant: Assistant, screen: Screen, inbox: Inbox, journal: Journal, *, save: bool
    ) -> None:
        self.assistant, self.screen, self.inbox, self.save = assistant, screen, inbox, save
        self.journal, self.usage = journal, Usage()
        self.attachments: list[Attachment] = []
        self.broke_off = False
        """Whether the last turn ended without its answer."""
        screen.transcript.calls = []
        self.say = screen.transcript.say
        self._settings = ChatSettings(**assistant.config.chat)
        self._listing: tuple[str, asyncio.Task[None]] | None = None
        self._models: list[str] = []

    @property
    def conversation(self) -> Conversation:
        return self.journal.conversation

    def open(self, journal: Journal) -> None:
        """Take up a conversation, and show its last turns."""
        if journal is not self.journal:
            self.journal.close()
        self.journal, messages = journal, journal.conversation.messages
        self.usage = sum((m.usage for m in messages if isinstance(m, AssistantMessage)), Usage())
        self.assistant.gate.granted.clear()
        self.broke_off = False
        turns = [index for index, m in enumerate(messages) if isinstance(m, UserMessage)]
        if earlier := len(turns[:-_REPLAYED_TURNS]):
            self.say(f"… {counted(earlier, 'earlier turn')}; /export writes them all.", "dim")
        self.screen.transcript.replay(messages[turns[earlier] :] if turns else [])

    async def switch(self, choice: Choice) -> None:
        await self.assistant.switch(choice)
        self.screen.show_notes()

    async def send(self, text: str) -> None:
        await self.answer(self._message(text))

    async def answer(self, message: UserMessage | None) -> None:
        """Without a message, go on from where the conversation stands."""
        self.journal.remember(self.assistant.choice.pinned(self.assistant.config))
        if message:
            self.conversation.add(message)
        while (result := await self._turn()).status in ("step_limit", "budget_limit"):
            if (await self.screen.ask("Go on? y or n: ")).strip().lower() not in ("y", "yes"):
                return
        if result.status == "error":
            self.say("/retry sends it again, and /undo takes it back.", "dim")

    def status(self) -> str:
        assistant, used = self.assistant, context_tokens(self.conversation)
        settings, window = assistant.settings, assistant.model.settings.context_window
        parts = [
            assistant.choice.profile_name(assistant.config) or settings.provider,
            assistant.model.settings.model,
            f"context {used / window:.0%}" if window else f"context {used:,}",
            f"tools {settings.tool_choice}",
            f"reasoning {settings.reasoning or 'default'}",
            self.attachments and f"{len(self.attachments)} attached",
        ]
        return " · ".join(str(part) for part in parts if part)

    def known_models(self) -> list[str]:
        """At once from the last list, while a fresh one is fetched once for each endpoint."""
        url = self.assistant.settings.base_url
        if not self._listing or self._listing[0] != url:
            self._models = [info.id for info in known_models.recall(url)]
            self._listing = url, asyncio.create_task(self._list_models())
        return self._models

    async def _list_models(self) -> None:
        with suppress(AgentError):
            self._models = [info.id for info in await self.assistant.model.models()]

    async def _turn(self) -> Result:
        turn = self.assistant.turn(self.conversation, inbox=self._said_meanwhile)
        self.broke_off = True
        transcript, started = self.screen.transcript, time.monotonic()
        try:
            async with aclosing(turn.run()) as events:
                async for event in events:
                    transcript.show(event)
        except asyncio.CancelledError:
            transcript.show(turn.result("interrupted"))
            self.say("Stopped.", "yellow")
            raise
        finally:
            self.usage += turn.tally.usage
        if (after := self._settings.bell_after) and time.monotonic() - started >= after:
            self.screen.terminal.write("\a")
            self.screen.terminal.flush()
        assert isinstance(event, Result)
        self.broke_off = bool(event.error)
        if event.error:
            self.say(event.error["message"], "red" if event.status == "error" else "yellow")
        return event

    def _said_meanwhile(self) -> UserMessage | None:
        if not (text := "\n\n".join(self.inbox.take_messages())):
            return None
        self.screen.transcript.prompt(text)
        try:
            return self._message(text)
        except UsageError as error:
            self.say(f"{error} That message was not sent.", "red")
            return None

    def _message(self, text: str) -> UserMessage:
        names = (quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(text))
        mentioned = []
        for name in dict.fromkeys(names):
            if _is_file(name):
                mentioned.append(read_attachment(name))
            elif re.search(r"[./]", name) and "\n" not in text:  # Pasted code has decorators.
                self.say(f"There is no file {name}, so @{name} goes as text.", "yellow")
        message = self.assistant.message(text.strip(), [*self.attachments, *mentioned])
        if mentioned:
            self.say(f"Attached {', '.join(file.name for file in mentioned)}.", "dim")
        self.attachments = []
        return message


def _is_file(name: str) -> bool:
    """Anything else after an @, such as a decorator or a handle, is plain text."""
    with suppress(OSError, RuntimeError):
        return Path(name).expanduser().is_file()
    return False
