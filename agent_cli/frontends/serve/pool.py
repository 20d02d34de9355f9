"""The agents that a server offers, each opened once and shared by many conversations."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self

from agent_cli.assistant.agents import list_agents
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment
from agent_cli.assistant.deciding import decide
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.session import Session
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.agent_file import AgentFile
from agent_cli.core.hooks import Hook
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import AgentError, UsageError
from agent_cli.events import Result
from agent_cli.frontends.serve.elsewhere import decide_elsewhere
from agent_cli.frontends.serve.process import ServerSetup, Tasks, options_for_agent, sendable
from agent_cli.messages import Message
from agent_cli.storage import approvals
from agent_cli.system.threads import in_thread
from agent_cli.terminal.formatting import call_text
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass

DEFAULT = "default"
_MAX_ARGUMENT_CHARACTERS = 300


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
    user: str | None = None


@quick_dataclass
class Outcome:
    """How a request's turn ended."""

    result: Result
    failure: AgentError | None = None

    @property
    def answer(self) -> str:
        """The answer, as bare JSON if it had to fit a schema. Of a turn that waits, what waits."""
        result = self.result
        if result.pending:
            calls = [
                call_text(call["name"], call["arguments"], _MAX_ARGUMENT_CHARACTERS)
                for call in result.pending
            ]
            return sendable(f"This waits for a person's approval: {', '.join(calls)}.")
        return sendable(result.answer if result.data is None else to_json(result.data))

    @property
    def facts(self) -> Json:
        """What the log says of it."""
        usage = self.result.usage
        return {
            "outcome": self.result.status,
            "conversation": self.result.conversation,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost": None if usage.cost is None else round(usage.cost, 6),
        }


class AgentPool:
    """Runs requests on the served agents. Leaving its `async with` stops all turns."""

    def __init__(self, setup: ServerSetup) -> None:
        """Raises UsageError if the flags or the config are wrong."""
        self._setup = setup
        self._options = replace(setup.options, served=True)
        Workspace(self._options)  # Making one checks them, and starts nothing.
        self.agents = self._find_agents()
        """The served agents by name. `DEFAULT` with None stands for the usual settings."""
        self._opening: dict[str, asyncio.Task[Assistant]] = {}
        self._openers = Tasks()
        self.turns = Tasks()
        self._admission = asyncio.Lock()
        self._open_assistants = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.turns.aclose()
        await self._openers.aclose()
        await self._open_assistants.aclose()

    def has_answer_format(self, request: Request) -> bool:
        """Whether the request or its agent asks for an answer that fits a schema."""
        agent = self.agents[request.agent]
        return bool(request.answer_format or (agent and agent.schema is not None))

    async def open(self, name: str) -> Assistant:
        """The agent's assistant. If it fails to open, the next request tries again."""
        if name not in self._opening:
            self._opening[name] = self._openers.start(self._open(name))
        return await asyncio.shield(self._opening[name])

    def start(
        self, request: Request, frontend: Frontend, hooks: Sequence[Hook] = ()
    ) -> asyncio.Task[Outcome]:
        """Start the request's turn. Cancel the task to stop it."""
        return self.turns.start(self._run(request, frontend, hooks))

    def start_deciding(self, call_id: str, decision: bool | str, by: str) -> asyncio.Task[Outcome]:
        """Approve a call that waits, or refuse it with a reason, and let its turn go on."""

        async def run() -> Outcome:
            log, environment = self._setup.log, self._options.environment
            call = await in_thread(lambda: approvals.find(call_id))
            if call.directory != str(environment.cwd):
                return Outcome(
                    await decide_elsewhere(
                        call_id, decision, by=by, environment=environment, log=log
                    )
                )
            return Outcome(
                await decide(call_id, decision, by=by, frontend=log, options=self._options)
            )

        return self.turns.start(run())

    def _find_agents(self) -> dict[str, AgentFile | None]:
        if agent := self._setup.agent:
            return {agent.name: agent}
        problems: list[str] = []
        agents = list_agents(self._options, problems.append)
        if problems and not agents:  # The usual settings may have far more tools than they had.
            raise UsageError(f"No agent can be served. {' '.join(problems)}")
        for problem in problems:
            self._setup.log.write(problem)
        return {agent.name: agent for agent in agents} or {DEFAULT: None}

    async def _open(self, name: str) -> Assistant:
        options = self._options
        try:
            if agent := self.agents[name]:
                options = options_for_agent(options, agent)
            opening = Assistant.open(Workspace(options), self._setup.log)
            return await self._open_assistants.enter_async_context(opening)
        except Exception:
            del self._opening[name]
            raise

    async def _run(self, request: Request, frontend: Frontend, hooks: Sequence[Hook]) -> Outcome:
        try:
            assistant = await self.open(request.agent)
        except AgentError as error:
            raise OpenError(str(error)) from None
        # Turns that start together advance in step, and then all wait for the model at once.
        # Starting one in each pass of the event loop lets the work of some overlap others' waits.
        async with self._admission:
            await asyncio.sleep(0)
        attachments = [*self._setup.attachments, *request.attachments]
        async with await Session.open(
            assistant,
            frontend,
            history=request.history,
            extra_system=request.extra_system,
            user=request.user,
            hooks=hooks,
        ) as session:
            result = await session.send(request.text, attachments, request.answer_format)
            return Outcome(result, session.failure)
