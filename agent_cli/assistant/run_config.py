"""Puts together what a turn runs with: the tools, the chain of hooks and the subagents."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING

from agent_cli.assistant.engine import Engine
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.hooks import (
    Checkpointing,
    DirectoryInstructions,
    JobEndings,
    OneChangeAtATime,
    Steering,
)
from agent_cli.assistant.notices import Notices
from agent_cli.assistant.options import Options
from agent_cli.assistant.runtime import Runtime, call_limits
from agent_cli.core.budget import Budget
from agent_cli.core.hooks import Hook
from agent_cli.core.loop import AnswerFormat, RunConfig
from agent_cli.messages import UserMessage
from agent_cli.permissions.approval import Approvals
from agent_cli.permissions.check import PermissionCheck
from agent_cli.process.jobs import Jobs
from agent_cli.project.instructions import Instructions
from agent_cli.project.system_prompt import Surroundings, SystemPrompt, build_prompt
from agent_cli.storage.journal import Journal
from agent_cli.storage.usage import UsageLog
from agent_cli.tooling.context import CallContext
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.assistant.subagents import SubagentSetup
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.user_hooks.runner import Session


@quick_dataclass
class SharedRun:
    """What the conversations of one batch or suite have in common."""

    budget: Budget
    checkpointing: Checkpointing


@quick_dataclass(kw_only=True)
class SessionState:
    """What an assistant keeps when it goes on to another conversation."""

    engine: Engine
    options: Options
    frontend: Frontend
    notices: Notices
    jobs: Jobs
    switched_off: set[str]
    extra_hooks: Sequence[Hook] = ()
    """They run outside the permission check, and so before it."""
    shared: SharedRun | None = None
    hook_sessions: "list[Session]" = field(default_factory=list)
    """The conversations that the user's hooks know of."""

    async def end_conversation(self) -> None:
        """Stop the background jobs, and run the user's SessionEnd hooks."""
        await self.jobs.aclose()
        while self.hook_sessions:
            if end := self.hook_sessions.pop().end:
                await end("other")  # The reason that a SessionEnd hook is given.

    def new_budget(self, runtime: Runtime, parent: Budget | None = None) -> Budget:
        options = self.options
        log = None
        if options.save and not options.is_replay:
            cwd = options.environment.cwd
            log = UsageLog(self.notices.inform_once, cwd, agent=runtime.agent_name).record
        return Budget(runtime.settings.loop, log, parent)

    def new_checkpointing(self, conversation_id: str | None) -> Checkpointing:
        engine = self.engine
        if not self.options.undoable:
            return Checkpointing(None)
        return Checkpointing(
            lambda: engine.workspace.checkpoints(engine.runtime.settings).begin(conversation_id),
            watches_project=engine.workspace.is_repository,
        )

    def surroundings(self, runtime: Runtime) -> Surroundings:
        workspace = self.engine.workspace
        instructions = None
        if self.options.use_project:
            instructions = Instructions(
                environment=workspace.environment,
                root=workspace.root,
                may_read=runtime.policy.may_read,
                warn=self.notices.warn,
            )
        return Surroundings(
            environment=workspace.environment,
            instructions=instructions,
            sandbox=runtime.sandbox_state,
            missing_sources=runtime.tools.missing_sources,
            is_planning=runtime.policy.plan,
            tool_names=runtime.tools.toolset.all.keys(),
        )

    def new_prompt(self, runtime: Runtime) -> SystemPrompt:
        sources = runtime.tools.toolset.sources
        return build_prompt(runtime.settings.prompt, self.surroundings(runtime), sources)


@quick_dataclass(kw_only=True)
class RunConfigBuilder:
    """Builds the RunConfig of one turn, and those of its subagents."""

    session: SessionState
    journal: Journal
    approvals: Approvals
    checkpointing: Checkpointing
    take_steering: Callable[[], Awaitable[UserMessage | None]]
    ask_user: Callable[..., Awaitable[str]]

    def run_config(self, prompt: SystemPrompt, answer_format: AnswerFormat | None) -> RunConfig:
        """The config of the turn itself."""
        session = self.session
        runtime = session.engine.runtime
        budget = session.shared.budget if session.shared else session.new_budget(runtime)
        config = self._config_for(runtime, prompt, budget)
        added = self._added_tools(config, prompt)
        active_tools = config.active_tools.with_tools(*added)
        return replace(config, active_tools=active_tools, answer_format=answer_format)

    def hooks(self, runtime: Runtime, prompt: SystemPrompt) -> list[Hook]:
        """The chain, from the outermost hook to the one next to the tool."""
        session = self.session
        hooks: list[Hook] = []
        if runtime.settings.trace:
            hooks.append(session.engine.tracing(runtime, self.journal.id))
        hooks += [Steering(self.take_steering), JobEndings(session.jobs), *session.extra_hooks]
        users_outer, users_inner = self._user_hooks(runtime)
        hooks += users_outer
        if rules := session.engine.workspace.claude_rules:
            hooks.append(rules.as_hook(runtime.policy))
        instructions = session.surroundings(runtime).instructions
        if instructions and prompt.uses_project:
            in_prompt = [section.file for section in prompt.sections]
            hooks.append(DirectoryInstructions(instructions, in_prompt))
        if runtime.settings.loop.check and not runtime.policy.plan:
            hooks.append(self._check(runtime.settings.loop.check, runtime))
        hooks.append(
            PermissionCheck(runtime.policy, self.approvals, session.frontend.shows_details)
        )
        hooks.append(OneChangeAtATime(session.engine.change_lock))
        hooks.append(self.checkpointing)
        return hooks + users_inner

    def _user_hooks(self, runtime: Runtime) -> tuple[list[Hook], list[Hook]]:
        """Those that run before the permission check, and those that run next to the tool."""
        session = self.session
        loaded = session.engine.runtime.tools.hooks  # A subagent has those of the main settings.
        if not loaded:
            return [], []
        from agent_cli.assistant.user_hooks import session_of
        from agent_cli.user_hooks.calls import AfterCall, BeforeCall
        from agent_cli.user_hooks.runner import HookRunner
        from agent_cli.user_hooks.turns import TurnHooks

        runner = HookRunner(
            loaded=loaded,
            session=session_of(self.journal, session.hook_sessions),
            context=self._call_context(),
            policy=runtime.policy,
            inform=session.notices.inform,
            warn=session.notices.warn,
        )
        turn_hooks = TurnHooks(runner, session.hook_sessions, self.checkpointing.recording_changes)
        return [turn_hooks, BeforeCall(runner)], [AfterCall(runner)]

    def _config_for(self, runtime: Runtime, prompt: SystemPrompt, budget: Budget) -> RunConfig:
        return RunConfig(
            settings=runtime.settings.loop,
            budget=budget,
            client=runtime.client,
            system=prompt.text,
            active_tools=runtime.active_tools(self.session.switched_off),
            hooks=self.hooks(runtime, prompt),
            call_context=self._call_context(),
            call_limits=call_limits(runtime.settings, runtime.window),
            cache_key=self.journal.id or self.session.engine.workspace.scratch.name,
        )

    def _call_context(self) -> CallContext:
        """Built from the main agent's settings, so a subagent's `add_dir` has no effect."""
        engine = self.session.engine
        return replace(
            engine.workspace.call_context(engine.runtime.settings),
            saved_results=engine.workspace.results_of(self.journal),
            jobs=self.session.jobs,
            ask_user=self.ask_user if self.session.frontend.can_ask else None,
        )

    def _check(self, command: str, runtime: Runtime) -> Hook:
        from agent_cli.assistant.check import Check

        return Check(
            command=command,
            timeout=runtime.settings.loop.check_timeout,
            max_characters=call_limits(runtime.settings, runtime.window).result_bytes // 4,
            context=replace(
                self._call_context(), restrictions=runtime.policy.command_restrictions()
            ),
            checkpointing=self.checkpointing,
        )

    def _added_tools(self, config: RunConfig, prompt: SystemPrompt) -> list[AnyTool]:
        """The tools that the main conversation has and its subagents lack."""
        session = self.session
        runtime = session.engine.runtime
        added = []
        if runtime.settings.loop.subagents:
            from agent_cli.assistant.subagents import subagent_tool

            set_up = partial(self._set_up_subagent, config, prompt)
            added.append(subagent_tool(runtime.subagents, set_up, self.journal.conversation))
        if session.options.model_may_ask and _should_offer_ask_user(
            runtime, config.active_tools.tools.values()
        ):
            from agent_cli.assistant.questions import question_tool

            added.append(question_tool(self.ask_user))
        taken = {*config.active_tools.tools, *session.switched_off}
        return [tool for tool in added if tool.name not in taken]

    async def _set_up_subagent(
        self, parent: RunConfig, parents_prompt: SystemPrompt, agent: "AgentFile | None"
    ) -> "SubagentSetup":
        from agent_cli.assistant.subagents import SubagentSetup

        session = self.session
        if not agent:
            surroundings = session.surroundings(session.engine.runtime)
            return SubagentSetup(parent, parents_prompt.notices(surroundings, []))
        runtime = await session.engine.subagent_runtime(agent)
        prompt = session.new_prompt(runtime)
        config = self._config_for(runtime, prompt, session.new_budget(runtime, parent.budget))
        return SubagentSetup(
            replace(config, answer_format=runtime.answer_format),
            prompt.notices(session.surroundings(runtime), []),
            sets_max_steps="max_steps" in agent.values,
        )


def _should_offer_ask_user(runtime: Runtime, tools: Collection[AnyTool]) -> bool:
    """A question in mid-turn helps while the model plans or changes things."""
    if not tools or runtime.settings.tools.only_tools is not None:  # That list is the whole offer.
        return False
    return runtime.policy.plan or any(tool.mutates for tool in tools)
