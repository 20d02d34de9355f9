"""Builds a session's turns, and their subagents', each with its tools and its chain of hooks."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.hooks import (
    ChangeRecord,
    DirectoryInstructions,
    JobEndings,
    OneChangeAtATime,
    Steering,
)
from agent_cli.assistant.notices import Notices
from agent_cli.config.settings import LoopSettings, Settings
from agent_cli.core.budget import Budget
from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import Hook
from agent_cli.core.loop import AnswerFormat, Turn
from agent_cli.events import Emit, Result
from agent_cli.messages import TextPart, UserMessage
from agent_cli.permissions.approval import Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.process.jobs import Jobs
from agent_cli.project.system_prompt import SystemPrompt
from agent_cli.storage import catalog
from agent_cli.storage.journal import Journal
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.runner import Limits
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolset import ActiveTools
from agent_cli.undo.hook import Checkpointing
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import CHARACTERS_PER_TOKEN

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.user_hooks.session import UserHooks

_MAX_SUBAGENT_STEPS = 25
_SHARE_OF_WINDOW_FOR_A_RESULT = 0.25
_MIN_RESULT_BYTES = 1000


@quick_dataclass(kw_only=True)
class Chain:
    """What one turn of a session runs with."""

    assistant: Assistant
    prompt: SystemPrompt
    journal: Journal
    frontend: Frontend
    notices: Notices
    jobs: Jobs
    approvals: Approvals
    switched_off: Collection[str]
    extra_hooks: Sequence[Hook]
    """They run outside the permission check, and so before it."""
    user_hooks: "UserHooks | None"
    take_steering: Callable[[], Awaitable[UserMessage | None]]
    ask_user: Callable[..., Awaitable[str]]
    budget: Budget
    change_lock: asyncio.Lock
    checkpointing: Checkpointing
    changes: ChangeRecord
    waiting: Hook | None

    def turn(
        self, emit: Emit, answer_format: AnswerFormat | None, earlier: Result | None = None
    ) -> Turn:
        """`earlier` is the result with which the turn stopped to wait, if it did."""
        if earlier:
            self.budget.count(earlier.usage)
        assistant = self.assistant
        return self._turn(
            assistant,
            self.prompt,
            self.journal.conversation,
            emit,
            settings=assistant.settings.loop,
            budget=self.budget,
            tools=self.tools(),
            earlier=earlier,
            answer_format=answer_format,
        )

    def tools(self) -> ActiveTools:
        """Those of the main conversation, which has some that its subagents lack."""
        assistant = self.assistant
        active = assistant.active_tools(self.switched_off)
        added = []
        if assistant.settings.loop.subagents:
            from agent_cli.assistant.subagents import subagent_tool

            conversation = self.journal.conversation
            added.append(subagent_tool(assistant.subagents, self._subagent_turn, conversation))
        if self._offers_questions(active.tools.values()):
            from agent_cli.assistant.questions import question_tool

            added.append(question_tool(self.ask_user))
        taken = {*active.tools, *self.switched_off}
        return active.with_tools(*(tool for tool in added if tool.name not in taken))

    def hooks(self, assistant: Assistant, prompt: SystemPrompt) -> list[Hook]:
        """From the outermost hook to the one next to the tool. `assistant` may be a subagent's."""
        hooks: list[Hook] = []
        if assistant.tracer:
            from agent_cli.assistant.tracing import Tracing

            name = assistant.agent_name or "default"
            hooks.append(
                Tracing(tracer=assistant.tracer, agent_name=name, conversation_id=self.journal.id)
            )
        hooks += [Steering(self.take_steering), JobEndings(self.jobs), *self.extra_hooks]
        users_outer, users_inner = self._user_hooks(assistant)
        hooks += users_outer
        instructions = assistant.surroundings().instructions
        if instructions and prompt.uses_project:
            in_prompt = [section.file for section in prompt.sections]
            hooks.append(DirectoryInstructions(instructions, in_prompt))
        hooks += filter(None, [self._check(assistant), self.waiting])
        why_no_undo = self.checkpointing.why_no_undo if self.assistant.saves_checkpoints else None
        hooks.append(
            PermissionCheck(
                assistant.policy, self.approvals, self.frontend.shows_details, why_no_undo
            )
        )
        hooks += [OneChangeAtATime(self.change_lock), self.checkpointing, self.changes]
        return hooks + users_inner

    def _turn(
        self,
        assistant: Assistant,
        prompt: SystemPrompt,
        conversation: Conversation,
        emit: Emit,
        *,
        settings: LoopSettings,
        budget: Budget,
        tools: ActiveTools,
        answer_format: AnswerFormat | None,
        earlier: Result | None = None,
    ) -> Turn:
        return Turn(
            earlier=earlier,
            conversation=conversation,
            emit=emit,
            settings=settings,
            budget=budget,
            client=assistant.client,
            system=prompt.text,
            active_tools=tools,
            hooks=self.hooks(assistant, prompt),
            call_context=replace(self._call_context(), embedder=assistant.embedder),
            call_limits=_limits(assistant),
            answer_format=answer_format,
            cache_key=self.journal.id or assistant.workspace.scratch.name,
            is_subagent=conversation is not self.journal.conversation,
        )

    async def _subagent_turn(self, agent: "AgentFile | None", task: str, emit: Emit) -> Turn:
        assistant, prompt, budget = self.assistant, self.prompt, self.budget
        answer_format = None
        if agent:
            assistant = await assistant.for_subagent(agent)
            prompt = assistant.new_prompt()
            budget = assistant.new_budget(budget, self.journal.user)
            answer_format = assistant.answer_format
        if answer_format:
            task += f"\n\n{answer_format.instruction}"
        conversation = Conversation()
        corrections = prompt.notices(assistant.surroundings(), [])
        conversation.add(UserMessage((*corrections, TextPart(task))))
        settings = replace(assistant.settings.loop, tool_choice="auto")
        if not (agent and "max_steps" in agent.values):
            settings = replace(settings, max_steps=min(settings.max_steps, _MAX_SUBAGENT_STEPS))
        return self._turn(
            assistant,
            prompt,
            conversation,
            emit,
            settings=settings,
            budget=budget,
            tools=assistant.active_tools(self.switched_off),
            answer_format=answer_format,
        )

    def _user_hooks(self, assistant: Assistant) -> tuple[list[Hook], list[Hook]]:
        """Those that run before the permission check, and those that run next to the tool."""
        loaded = self.assistant.loaded.hooks  # A subagent has those of the main settings.
        if not (loaded and self.user_hooks):
            return [], []
        return self.user_hooks.chain(
            loaded,
            assistant.policy,
            self._call_context(),
            self.checkpointing.recording_changes,
            agent_name="" if assistant is self.assistant else assistant.agent_name or "",
        )

    def _call_context(self) -> CallContext:
        """Built from the main agent's settings, so a subagent's `add_dir` has no effect."""
        workspace = self.assistant.workspace
        return replace(
            workspace.call_context(self.assistant.settings),
            saved_results=workspace.results_of(self.journal),
            saved_files=catalog.files_of(self.journal.future_id) if self.journal.saves else None,
            jobs=self.jobs,
            ask_user=self.ask_user if self.frontend.can_ask else None,
        )

    def _check(self, assistant: Assistant) -> Hook | None:
        loop = assistant.settings.loop
        is_configured = "check" not in assistant.overrides.values
        if not loop.check or assistant.policy.plan or (is_configured and not assistant.tools):
            return None
        from agent_cli.assistant.check import Check

        restrictions = assistant.policy.command_restrictions()
        follows_every_turn = not (is_configured and assistant.options.chatting)
        return Check(
            command=loop.check,
            timeout=loop.check_timeout,
            max_characters=_limits(assistant).result_bytes // 4,
            context=replace(self._call_context(), restrictions=restrictions),
            checkpointing=self.checkpointing,
            is_due=lambda: follows_every_turn or self.changes.has_any,
        )

    def _offers_questions(self, tools: Collection[AnyTool]) -> bool:
        """A question in mid-turn helps while the model plans or changes things."""
        assistant = self.assistant
        has_whole_offer = assistant.settings.tools.only_tools is not None
        if not assistant.options.chatting or not tools or has_whole_offer:
            return False
        return assistant.policy.plan or any(tool.mutates for tool in tools)


def call_limits(settings: Settings, window: int | None) -> Limits:
    """A call's limits. A result may fill only a part of the model's context window."""
    limit = settings.tools.max_result_bytes
    if window:
        limit = min(limit, int(window * CHARACTERS_PER_TOKEN * _SHARE_OF_WINDOW_FOR_A_RESULT))
    return Limits(timeout=settings.tools.tool_timeout, result_bytes=max(limit, _MIN_RESULT_BYTES))


def _limits(assistant: Assistant) -> Limits:
    return call_limits(assistant.settings, assistant.model_in_use.facts.context_window)
