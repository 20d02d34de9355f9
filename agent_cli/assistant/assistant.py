"""A model, its tools and the rules of consent, ready to take turns."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from agent_cli.assistant.attachments import Attachment, compose
from agent_cli.assistant.connector import Connector, Ready
from agent_cli.config.resolve import Choice
from agent_cli.config.settings import Settings
from agent_cli.core import subagents
from agent_cli.core.answer_format import AnswerFormat
from agent_cli.core.budget import Budget
from agent_cli.core.conversation import Conversation
from agent_cli.core.loop import Turn
from agent_cli.core.setup import Setup
from agent_cli.errors import UsageError
from agent_cli.llm.model import Model
from agent_cli.messages import UserMessage
from agent_cli.text import suggest, tool_name
from agent_cli.tooling.permissions import Consent, Permissions
from agent_cli.tooling.runner import Runner
from agent_cli.tooling.threads import in_thread
from agent_cli.tooling.toolset import Toolset


class Assistant:
    model: Model

    def __init__(self, connector: Connector, ready: Ready, toolset: Toolset, gate: Consent) -> None:
        self.config, self.toolset, self.gate = connector.config, toolset, gate
        self.answer_format: AnswerFormat | None = None
        self._connector, self._ready = connector, ready

    @property
    def settings(self) -> Settings:
        return self._ready.settings

    @property
    def choice(self) -> Choice:
        return self._ready.choice

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as undo:
            undo.push_async_callback(self.toolset.close)
            await self.toolset.load(self.settings)
            self._check(self.settings)
            for name in self.choice.overrides.get("allow", []):
                if (tools := self.toolset.all) and tool_name(name) not in tools:
                    self.gate.warn(f"--allow {name} names no tool. {suggest(name, tools)}")
            self.model = self._connector.model(self._ready)
            undo.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.toolset.close()
        await self.model.close()

    async def switch(self, choice: Choice) -> None:
        """Take up other settings, or keep the present ones if those are wrong."""
        ready = await in_thread(lambda: self._connector.prepare(choice))
        before, after = self.settings, ready.settings
        if any(vars(before)[key] != vars(after)[key] for key in ("toolbox", "tools", "sources")):
            await self.toolset.load(after)
        self._check(after)
        previous, self.model, self._ready = self.model, self._connector.model(ready), ready
        await previous.close()

    def message(self, text: str, attachments: Sequence[Attachment] = ()) -> UserMessage:
        if self.answer_format:
            text += f"\n\n{self.answer_format.instruction}"
        message = compose(text, attachments, self.model.settings)
        return replace(message, tool_choice=self._tool_choice(self.settings))

    def turn(
        self,
        conversation: Conversation,
        *,
        inbox: Callable[[], UserMessage | None] = lambda: None,
        budget: Budget | None = None,
    ) -> Turn:
        settings, tools = self.settings, self.toolset.offered
        setup = Setup(
            settings=settings,
            model=self.model,
            tools=tools,
            runner=Runner(
                permissions=Permissions(self.gate, Path.cwd(), settings.allow),
                timeout=settings.tool_timeout,
                result_limit=settings.max_result_bytes,
            ),
            answer_format=self.answer_format,
        )
        budget = budget or Budget(settings)
        if settings.subagents:
            spawn = subagents.subagent_tool(setup, budget)
            setup = replace(setup, tools=tools | {spawn.name: spawn})
        return Turn(setup, conversation, budget, inbox=inbox)

    def _check(self, settings: Settings) -> None:
        if not settings.model:
            raise UsageError("No model is chosen. Add --model; `agent models` lists them.")
        self._tool_choice(settings)

    def _tool_choice(self, settings: Settings) -> str:
        choice = tool_name(settings.tool_choice)
        names = [*self.toolset.offered, *([subagents.NAME] if settings.subagents else [])]
        known = ["auto", "none", *(["required", *names] if names else [])]
        if choice not in known:
            advice = suggest(choice, known) if names else "No tool is on offer."
            raise UsageError(f"'{settings.tool_choice}' cannot be the tool choice. {advice}")
        return choice
