"""The agents that a server offers, each opened once and shared by many conversations."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self

from agent_cli.assistant.agents import list_agents
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment
from agent_cli.assistant.frontend import Frontend
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import AgentError
from agent_cli.events import Result
from agent_cli.frontends.serve.process import ServerSetup, describe, options_for_agent, sendable
from agent_cli.frontends.serve.tasks import Tasks
from agent_cli.messages import Message, TextPart, UserMessage
from agent_cli.util.quick_dataclass import quick_dataclass

DEFAULT = "default"


class OpenError(AgentError):
    """An agent cannot be opened. Unlike a UsageError, it is not the client's mistake."""


@quick_dataclass(kw_only=True)
class Request:
    """One turn that a client asks for, in a conversation of its own."""

    agent: str
    text: str
    attachments: Sequence[Attachment] = ()
    history: Sequence[Message] = ()
    extra_system: str = ""
    answer_format: AnswerFormat | None = None


@quick_dataclass
class Outcome:
    """How a request's turn ended."""

    result: Result
    failure: AgentError | None

    @property
    def answer(self) -> str:
        """The answer, as bare JSON if it had to fit a schema."""
        data = self.result.data
        return sendable(
            self.result.answer if data is None else json.dumps(data, ensure_ascii=False)
        )


class AgentPool:
    """Runs requests on the served agents. Leaving its `async with` stops all turns."""

    def __init__(self, setup: ServerSetup) -> None:
        """Raises UsageError if the flags or the config are wrong."""
        self._setup = setup
        Assistant(setup.options, setup.log)  # Making one checks them, and starts nothing.
        agents = [setup.agent] if setup.agent else list_agents(setup.options, setup.log.write)
        self.agents = {agent.name: agent for agent in agents}
        """The named agents that are served. `DEFAULT` is served too."""
        self._default = setup.agent.name if setup.agent else DEFAULT
        self._opening: dict[str, asyncio.Task[Assistant]] = {}
        self._openers = Tasks()
        self._turns = Tasks()
        self._admission = asyncio.Lock()
        self._open_assistants = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._turns.aclose()
        await self._openers.aclose()
        await self._open_assistants.aclose()

    @property
    def has_one_agent(self) -> bool:
        return self.agents.keys() <= {self._default}

    @property
    def running_turns(self) -> int:
        return len(self._turns)

    def has_answer_format(self, request: Request) -> bool:
        """Whether the request or its agent asks for an answer that fits a schema."""
        agent = self.agents.get(self._real_name(request.agent))
        return bool(request.answer_format or (agent and agent.schema is not None))

    async def open(self, name: str) -> Assistant:
        """The agent's assistant. If it fails to open, the next request tries again."""
        name = self._real_name(name)
        if name not in self._opening:
            self._opening[name] = self._openers.start(self._open(name))
        return await asyncio.shield(self._opening[name])

    def start(self, request: Request, frontend: Frontend) -> asyncio.Task[Outcome]:
        """Start the request's turn. Cancel the task to stop it."""
        return self._turns.start(self._run(request, frontend))

    def cancel_turns(self) -> None:
        self._turns.cancel()

    def _real_name(self, name: str) -> str:
        return self._default if name == DEFAULT else name

    async def _open(self, name: str) -> Assistant:
        options = self._setup.options
        try:
            if name in self.agents:
                options = options_for_agent(options, self.agents[name])
            assistant = Assistant(options, self._setup.log)
            return await self._open_assistants.enter_async_context(assistant)
        except Exception:
            del self._opening[name]
            raise

    async def _run(self, request: Request, frontend: Frontend) -> Outcome:
        try:
            outcome = await self._run_turn(request, frontend)
        except Exception as error:
            self._setup.log.write(f"{request.agent}: {describe(error)}")
            raise
        if outcome.result.error:
            self._setup.log.write(f"{request.agent}: {outcome.result.error['message']}")
        return outcome

    async def _run_turn(self, request: Request, frontend: Frontend) -> Outcome:
        try:
            shared = await self.open(request.agent)
        except AgentError as error:
            raise OpenError(str(error)) from None
        # Turns that start together advance in step, and then all wait for the model at once.
        # Starting one in each pass of the event loop lets the work of some overlap others' waits.
        async with self._admission:
            await asyncio.sleep(0)
        attachments = [*self._setup.attachments, *request.attachments]
        history = _led_by(shared.opening_prompt(), request.history)
        async with shared.independent_conversation(
            frontend, history=history, extra_system=request.extra_system
        ) as assistant:
            result = await assistant.send(request.text, attachments, request.answer_format)
            return Outcome(result, assistant.failure)


def _led_by(opening_prompt: str, history: Sequence[Message]) -> Sequence[Message]:
    """The history as the model first saw it. The client does not know the agent's own prompt."""
    first = history[0] if history else None
    if not (opening_prompt and isinstance(first, UserMessage)):
        return history
    return [replace(first, parts=(TextPart(opening_prompt), *first.parts)), *history[1:]]
