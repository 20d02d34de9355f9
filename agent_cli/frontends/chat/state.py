"""One open chat: turns what the user types into messages, and shows what comes of them."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment, check_visible, read_mention
from agent_cli.assistant.frontend import Draft, Frontend
from agent_cli.assistant.session import Session
from agent_cli.config import cache
from agent_cli.config.settings import ChatSettings, Mode
from agent_cli.core.conversation import begins_a_turn
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import Event, Result
from agent_cli.frontends.chat import typed
from agent_cli.frontends.chat.chat_screen import ChatScreen, Choices
from agent_cli.frontends.chat.inbox import Inbox, as_command
from agent_cli.frontends.chat.programs import UserPrograms
from agent_cli.system.threads import in_thread
from agent_cli.util.text import pluralize

_REPLAYED_TURNS = 10
_START_THE_WORK = "The plan is approved. Carry it out."


@dataclass(frozen=True)
class Edit:
    """An earlier message that the next one replaces."""

    number: int
    index: int
    """Its place among all the messages."""
    attachments: Sequence[Attachment]


class Chat:
    """Joins a session to a screen. Every slash command gets it."""

    def __init__(
        self,
        session: Session,
        frontend: Frontend,
        screen: ChatScreen,
        inbox: Inbox,
        attachments: list[Attachment],
    ) -> None:
        self.session = session
        self.screen = screen
        self.inbox = inbox
        self.attachments = attachments
        """The files and command output that go with the next message."""
        self.editing: Edit | None = None
        self.mode_before_plan: Mode = "ask"
        self.typed_urls: set[str] = set()
        """Those of all messages so far, which still count as typed when one is edited."""
        self.programs = UserPrograms(lambda: self.assistant, screen.streams)
        self.say = screen.transcript.say
        self._frontend = frontend
        self._settings = ChatSettings(**self.assistant.config.chat)
        self._models: list[str] = []
        self._models_url = ""
        self._models_fetch: asyncio.Task[None] | None = None
        screen.transcript.calls = []
        screen.transcript.shows_reasoning = self._settings.show_reasoning

    @property
    def assistant(self) -> Assistant:
        """The model, tools and policy of this moment. A change of settings replaces it."""
        return self.session.assistant

    async def change_conversation(self, **which: Any) -> None:
        """Go on in another conversation. The arguments are those of `Session.open`."""
        self.session = await Session.open(
            self.assistant, self._frontend, replacing=self.session, **which
        )
        self.editing = None

    async def set_mode(self, mode: Mode) -> None:
        before = self.session.mode
        await self.session.set_mode(mode)
        if before != "plan":
            self.mode_before_plan = before

    def turn_starts(self) -> list[int]:
        """The indexes of the messages that began a turn."""
        messages = self.session.conversation.messages
        return [index for index, message in enumerate(messages) if begins_a_turn(message)]

    def replay(self, turns: int = _REPLAYED_TURNS) -> None:
        """Show the last turns of the conversation."""
        if starts := self.turn_starts()[-turns:]:
            messages = self.session.conversation.messages[starts[0] :]
            self.screen.transcript.replay(messages, self.assistant.tools)

    async def catch_up(self) -> None:
        """Show a conversation that was just opened, and ask about its calls that wait."""
        earlier = len(self.turn_starts()) - _REPLAYED_TURNS
        if earlier > 0:
            self.say(f"… {pluralize(earlier, 'earlier turn')}; /export writes them all.", "dim")
        self.replay()
        if self.session.pending:
            await self.follow(self.session.ask_about_pending())

    def stop_editing(self) -> bool:
        """Give up an edit, and return whether there was one."""
        if not self.editing:
            return False
        self.say(f"Message {self.editing.number} stays as it was.", "dim")
        self.editing = None
        return True

    async def show(self, event: Event) -> None:
        """Show an event. The end of a turn is preceded by the files that the turn changed."""
        if isinstance(event, Result):
            self.screen.transcript.settle()
            await self._show_changed_files()
        self.screen.transcript.show(event)

    async def send(self, line: str) -> None:
        """Run a turn for a line whose pasted parts are marked."""
        await self.send_draft(await self.draft(line))

    async def send_draft(self, draft: Draft) -> None:
        self.attachments = []
        await self.follow(self.session.send(draft.text, draft.attachments, typed=draft.typed))

    async def draft(self, line: str, kept: Sequence[Attachment] = ()) -> Draft:
        """The line with what is attached, mentioned and `kept`. Raises UsageError."""
        try:
            return await in_thread(lambda: self._read_draft(line, kept))
        finally:
            self.screen.show_notes()

    def _read_draft(self, line: str, kept: Sequence[Attachment] = ()) -> Draft:
        mentioned = self._mentioned(line, [each.name for each in kept])
        attachments = [*kept, *self.attachments, *mentioned]
        check_visible(attachments, self.assistant.model_in_use)
        if mentioned:
            self.screen.note(f"Attached {', '.join(file.name for file in mentioned)}.")
        urls = typed.urls(line)
        self.typed_urls.update(urls)
        return Draft(typed.plain(line).strip(), attachments, typed=" ".join(urls))

    def take_steering(self) -> Draft | None:
        """Remove and return the messages that were sent during the running turn."""
        line = "\n\n".join(self.inbox.take_messages())
        if not line:
            return None
        self.screen.transcript.prompt(typed.plain(line))
        try:
            draft = self._read_draft(line)
        except UsageError as error:
            self.say(f"{error} That message was not sent.", "red")
            return None
        self.attachments = []
        return draft

    async def follow(self, turn: Awaitable[Result]) -> None:
        """Wait for a turn. Offer to continue past a limit, or to carry out a plan."""
        self.editing = None
        result = await self._result_of(turn)
        while result.status in ("step_limit", "budget_limit") and await self.agrees("Continue?"):
            result = await self._result_of(self.session.go_on())
        if result.status == "error":
            self.say("/retry sends it again, and /undo takes it back.", "dim")
        elif result.status == "done" and self.session.mode == "plan":
            await self._offer_to_start()

    async def agrees(self, question: str) -> bool:
        """Ask yes or no. Any answer but yes counts as no."""
        answer = await self.screen.ask(f"{question} y or n: ")
        return answer.strip().lower() in ("y", "yes")

    async def pick(self, choices: Choices) -> int | str:
        """A row's index, or what was typed and matches none. A command is run next instead."""
        answer = await self.screen.pick(choices)
        if isinstance(answer, str) and as_command(answer):
            self.inbox.put_first(answer)
            return ""
        return answer if isinstance(answer, int) else typed.plain(answer).strip()

    def known_models(self) -> list[str]:
        """The endpoint's models as last listed. The first call starts to fetch a fresh list."""
        url = self.assistant.settings.llm.endpoint.base_url
        if self._models_fetch is None or url != self._models_url:
            if self._models_fetch:  # Its list would be taken for this endpoint's.
                self._models_fetch.cancel()
            self._models = [info.id for info in cache.known_models(url)]
            self._models_url = url
            self._models_fetch = asyncio.create_task(self._fetch_models())
        return self._models

    async def _fetch_models(self) -> None:
        with suppress(AgentError):
            self._models = [info.id for info in await self.assistant.list_models()]

    async def _offer_to_start(self) -> None:
        mode = self.mode_before_plan
        self.screen.transcript.question(f"Start the work, in {mode} mode?", ())
        answer = await self.screen.ask_for_message("y, n, or what to change: ")
        word = answer.strip().lower().rstrip(".!")
        if word in ("y", "yes"):
            await self.set_mode(mode)
            await self.send(_START_THE_WORK)
        elif word not in ("", "n", "no"):
            self.inbox.put_first(answer)

    async def _result_of(self, turn: Awaitable[Result]) -> Result:
        """Wait for a turn, and tell the user if it was stopped, failed or took long."""
        started = time.monotonic()
        try:
            result = await turn
        except asyncio.CancelledError:
            try:
                await self.show(self.session.unfinished_result("interrupted"))
            finally:
                self.say("Stopped.", "yellow")
            raise
        bell_after = self._settings.bell_after
        if bell_after and time.monotonic() - started >= bell_after:
            self.screen.terminal.write("\a")
            self.screen.terminal.flush()
        if result.error:
            self.say(result.error["message"], "red" if result.status == "error" else "yellow")
        return result

    async def _show_changed_files(self) -> None:
        ids = self.session.checkpoint_ids(last_turn_only=True)
        if not ids:
            return
        try:
            files = await in_thread(lambda: self.assistant.checkpoints.changed_files(ids))
        except AgentError as error:
            self.say(f"The files that this turn changed cannot be listed. {error}", "yellow")
        else:
            self.screen.transcript.changed_files(files)

    def _mentioned(self, line: str, attached: Sequence[str]) -> list[Attachment]:
        """Read the files whose names were typed after an @."""
        environment = self.assistant.environment
        names = [name for name in typed.mentions(line) if name not in attached]
        mentioned = []
        for name in names:
            if found := read_mention(name, environment, self.screen.warn):
                mentioned.append(found)
            elif re.search(r"[./]", name):
                self.screen.warn(f"There is no file {name}, so @{name} is sent as text.")
        for name in typed.mentions(typed.plain(line)):
            is_file = os.path.isfile(environment.path(name))  # noqa: PTH113
            if is_file and name not in (*names, *attached):
                self.screen.note(f"@{name} was not typed here, so the file is not attached.")
        return mentioned
