"""The loop, for a script."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AsyncExitStack, aclosing, closing
from typing import Any, Self

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.options import Options
from agent_cli.assistant.store.journal import Journal
from agent_cli.config.resolve import Choice
from agent_cli.errors import AgentError
from agent_cli.events import Event, Result
from agent_cli.messages import UserMessage
from agent_cli.tooling import threads
from agent_cli.tooling.permissions import Consent, Decision, Question
from agent_cli.tooling.tool import Tool, tool

_log = logging.getLogger("agent_cli")


class Agent:
    """One conversation with a model, used as `async with Agent(...) as agent`.

    Args:
        tools: Functions, with or without `@tool`. No others are offered.
        profile: A profile of the user's config. By default, the default one.
        approve: Called, or awaited, with the keywords `name` and `arguments` when a tool needs
            consent. The tool runs if it returns True. Without it, such a tool does not run.
        settings: Any keys of a profile, such as `model`, `base_url` or `system`.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        profile: str | None = None,
        approve: Callable[..., Any] | None = None,
        **settings: Any,
    ) -> None:
        if ignored := settings.keys() & {"toolbox", "sources"}:
            raise AgentError(f"Agent takes no '{ignored.pop()}'. Pass its tools as functions.")
        self._options = Options(
            choice=Choice(profile, settings),
            functions=[t if isinstance(t, Tool) else tool(t) for t in tools],
            configured_tools=False,
            use_project=False,
            save=False,
            undoable=False,
        )
        self._approve = approve
        self._journal: Journal | None = None
        self._resources = AsyncExitStack()
        self._assistant: Assistant | None = None
        self._running: AsyncGenerator[Event] | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as resources:
            assistant = Assistant(self._options, Consent(warn=_log.warning, ask=self._ask))
            # An agent that is entered again goes on with its conversation.
            assistant.journal = self._journal = self._journal or assistant.journal
            resources.enter_context(closing(assistant))
            self._assistant = await resources.enter_async_context(assistant)
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._end_run()
        self._assistant = None
        await self._resources.aclose()

    async def run(self, prompt: str) -> AsyncGenerator[Event]:
        """Add the prompt to the conversation, and yield what happens. The last is a Result."""
        if not self._assistant:
            raise AgentError("The agent is not open. Use it as `async with Agent(...) as agent`.")
        if not prompt.strip():
            raise AgentError("The prompt is empty. Give run() or ask() some text.")
        await self._end_run()
        self._running = _events_of(self._assistant, self._assistant.message(prompt))
        async with aclosing(self._running) as events:
            async for event in events:
                yield event

    async def ask(self, prompt: str) -> Result:
        """Like `run`, for the result alone."""
        results = [event async for event in self.run(prompt) if isinstance(event, Result)]
        return results[-1]

    async def _end_run(self) -> None:
        """A loop that the caller left with `break` is still open."""
        if self._running and self._running.ag_running:  # type: ignore[attr-defined]
            raise AgentError("This agent is busy. Use one Agent for each concurrent conversation.")
        if self._running:
            await self._running.aclose()

    async def _ask(self, question: Question) -> Decision:
        keywords = {"name": question.tool, "arguments": question.arguments}
        return Decision(bool(self._approve and await threads.call(self._approve, keywords)))


async def _events_of(assistant: Assistant, message: UserMessage) -> AsyncGenerator[Event]:
    """The turn stands still while the caller has an event, so a `break` leaves the rest undone."""
    handed = asyncio.Queue[Event | None]()

    async def hand_over(event: Event) -> None:
        handed.put_nowait(event)
        await handed.join()

    turn = asyncio.create_task(assistant.send(message, hand_over))
    turn.add_done_callback(lambda _: handed.put_nowait(None))
    try:
        while event := await handed.get():
            yield event
            handed.task_done()
        turn.result()
    finally:
        if turn.cancel():
            await asyncio.wait([turn])
