"""The loop, for a script."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AsyncExitStack, aclosing
from typing import Any, Self

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.connector import Connector
from agent_cli.config import file
from agent_cli.config.resolve import Choice
from agent_cli.core.conversation import Conversation
from agent_cli.errors import AgentError
from agent_cli.events import Event, Result
from agent_cli.tooling import threads
from agent_cli.tooling.permissions import Consent, Decision, Question
from agent_cli.tooling.tool import Tool, tool
from agent_cli.tooling.toolset import Toolset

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
        self._toolset = Toolset([t if isinstance(t, Tool) else tool(t) for t in tools])
        self._choice = Choice(profile, settings)
        self._approve = approve
        self._conversation = Conversation()
        self._resources = AsyncExitStack()
        self._assistant: Assistant | None = None
        self._running: AsyncGenerator[Event] | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as resources:
            connector = Connector(file.load(), _log.warning)
            resources.callback(connector.close)
            ready = await threads.in_thread(lambda: connector.prepare(self._choice))
            assistant = Assistant(
                connector, ready, self._toolset, Consent(warn=_log.warning, ask=self._ask)
            )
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
        self._conversation.add(self._assistant.message(prompt))
        self._running = self._assistant.turn(self._conversation).run()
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
