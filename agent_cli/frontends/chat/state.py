"""One open chat: turns what the user types into messages, and shows what comes of them."""

import asyncio
import re
import time
from collections.abc import Awaitable
from contextlib import suppress

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment, check_visible, read_mention
from agent_cli.assistant.frontend import Draft
from agent_cli.config import cache
from agent_cli.config.settings import ChatSettings
from agent_cli.core.compaction import context_tokens, counted_tokens
from agent_cli.core.conversation import begins_a_turn
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import Event, Result
from agent_cli.frontends.chat.inbox import Inbox
from agent_cli.system.threads import in_thread
from agent_cli.terminal.screen import Screen
from agent_cli.util.text import one_line, pluralize

TRAILING_PUNCTUATION = ".,;:!?)"
"""After an unquoted mention, these belong to the sentence rather than to the file's name."""

_MENTION = re.compile(r'(?:^|(?<=\s))@(?:"([^"\n]+)"|(\S+))')
_REPLAYED_TURNS = 10


class Chat:
    """Joins an assistant to a screen. Every slash command gets it."""

    def __init__(
        self, assistant: Assistant, screen: Screen, inbox: Inbox, attachments: list[Attachment]
    ) -> None:
        self.assistant = assistant
        self.screen = screen
        self.inbox = inbox
        self.attachments = attachments
        """The files and command output that go with the next message."""
        self.say = screen.transcript.say
        screen.transcript.calls = []
        self._models: list[str] = []
        self._models_url = ""
        self._models_fetch: asyncio.Task[None] | None = None
        self._fixed_tokens = 0
        self._fixed_tokens_key: object = None

    def greet(self) -> None:
        """Name the model and what was loaded, and show a resumed conversation."""
        assistant = self.assistant
        model = assistant.settings.llm.endpoint.model
        tools = pluralize(len(assistant.offered_tools()), "tool")
        self.say(f"{model} with {tools}. /help lists the commands.", "dim")
        if loaded := assistant.describe_loaded():
            self.say(f"Loaded {', '.join(loaded)}.", "dim")
        if assistant.is_sandboxed:
            self.say("Shell commands run in the sandbox.", "dim")
        self.replay()

    def replay(self) -> None:
        """Show the last turns of the conversation."""
        messages = self.assistant.conversation.messages
        starts = [index for index, message in enumerate(messages) if begins_a_turn(message)]
        if not starts:
            return
        earlier = max(len(starts) - _REPLAYED_TURNS, 0)
        if earlier:
            self.say(f"… {pluralize(earlier, 'earlier turn')}; /export writes them all.", "dim")
        self.screen.transcript.replay(messages[starts[earlier] :], self.assistant.tools)

    def context_size(self) -> int:
        """The tokens of the next request, with the system prompt and the tools."""
        assistant = self.assistant
        counted = counted_tokens(assistant.conversation)
        if counted is not None:
            return counted
        # The status line asks for each frame, which is too often to measure the tools.
        key = (assistant.settings, assistant.system_prompt, assistant.enabled_tools)
        if key != self._fixed_tokens_key:
            parts = assistant.context_breakdown()
            self._fixed_tokens = parts["system prompt"] + parts["tools"]
            self._fixed_tokens_key = key
        return self._fixed_tokens + context_tokens(assistant.conversation)

    def name_running_jobs(self) -> None:
        """Tell the user which jobs end with the chat."""
        for job in self.assistant.jobs:
            if job.is_running:
                self.say(f"Leaving stops job {job.number}: {one_line(job.command, 200)}", "dim")

    async def show(self, event: Event) -> None:
        """Show an event. The end of a turn is preceded by the files that the turn changed."""
        if isinstance(event, Result):
            self.screen.transcript.settle()
            await self._show_changed_files()
        self.screen.transcript.show(event)

    async def send(self, text: str, *, typed: bool = True) -> None:
        """Run a turn. An @ attaches a file only in what the user has `typed`."""
        draft = self._draft(text, self._mentioned(text) if typed else [])
        await self.follow(self.assistant.send(draft.text, draft.attachments))

    async def follow(self, turn: Awaitable[Result]) -> None:
        """Wait for a turn, and offer to continue past a limit."""
        result = await self._result_of(turn)
        while result.status in ("step_limit", "budget_limit") and await self.agrees("Continue?"):
            result = await self._result_of(self.assistant.go_on())
        if result.status == "error":
            self.say("/retry sends it again, and /undo takes it back.", "dim")
        elif result.status == "done" and self.assistant.settings.permissions.plan:
            self.say("To go ahead, type /plan off and then tell the model to start.", "dim")

    async def agrees(self, question: str) -> bool:
        """Ask yes or no. Any answer but yes counts as no."""
        answer = await self.screen.ask(f"{question} y or n: ")
        return answer.strip().lower() in ("y", "yes")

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

    def take_steering(self) -> Draft | None:
        """Remove and return the messages that were sent during the running turn."""
        text = "\n\n".join(self.inbox.take_messages())
        if not text:
            return None
        self.screen.transcript.prompt(text)
        try:
            return self._draft(text, self._mentioned(text))
        except UsageError as error:
            self.say(f"{error} That message was not sent.", "red")
            return None

    async def _fetch_models(self) -> None:
        with suppress(AgentError):
            self._models = [info.id for info in await self.assistant.list_models()]

    async def _result_of(self, turn: Awaitable[Result]) -> Result:
        """Wait for a turn, and tell the user if it was stopped, failed or took long."""
        started = time.monotonic()
        try:
            result = await turn
        except asyncio.CancelledError:
            try:
                await self.show(self.assistant.unfinished_result("interrupted"))
            finally:
                self.say("Stopped.", "yellow")
            raise
        bell_after = ChatSettings(**self.assistant.config.chat).bell_after
        if bell_after and time.monotonic() - started >= bell_after:
            self.screen.terminal.write("\a")
            self.screen.terminal.flush()
        if result.error:
            self.say(result.error["message"], "red" if result.status == "error" else "yellow")
        return result

    async def _show_changed_files(self) -> None:
        ids = self.assistant.checkpoint_ids(last_turn_only=True)
        if not ids:
            return
        try:
            files = await in_thread(lambda: self.assistant.checkpoints.changed_files(ids))
        except AgentError as error:
            self.say(f"The files that this turn changed cannot be listed. {error}", "yellow")
        else:
            self.screen.transcript.changed_files(files)

    def _mentioned(self, text: str) -> list[Attachment]:
        """Read the files that the text names after an @."""
        mentions = _MENTION.findall(text)
        names = [quoted or bare.rstrip(TRAILING_PUNCTUATION) for quoted, bare in mentions]
        mentioned = []
        for name in dict.fromkeys(names):
            if found := read_mention(name, self.assistant.environment, self.screen.warn):
                mentioned.append(found)
            elif re.search(r"[./]", name) and "\n" not in text:  # Pasted code has decorators.
                self.say(f"There is no file {name}, so @{name} is sent as text.", "yellow")
        return mentioned

    def _draft(self, text: str, mentioned: list[Attachment]) -> Draft:
        attachments = [*self.attachments, *mentioned]
        check_visible(attachments, self.assistant.model_in_use)
        if mentioned:
            self.say(f"Attached {', '.join(file.name for file in mentioned)}.", "dim")
        self.attachments = []
        return Draft(text.strip(), attachments)
