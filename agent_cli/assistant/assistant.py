"""The model, the tools and the policy that one set of settings gives, open and ready for turns."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_cli.assistant import agents
from agent_cli.assistant.connector import Connector, ResolvedModel
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.options import Options
from agent_cli.assistant.policies import PolicyBuilder
from agent_cli.assistant.saved_settings import reset_advice
from agent_cli.assistant.tool_loader import LoadedTools, ToolLoader
from agent_cli.assistant.tool_selection import select_tools
from agent_cli.assistant.workspace import Workspace
from agent_cli.config import file
from agent_cli.config.cache import ModelInfo
from agent_cli.config.file import Config
from agent_cli.config.keys import key_source
from agent_cli.config.resolve import Overrides, as_profile
from agent_cli.config.settings import LlmSettings, Settings
from agent_cli.core.budget import Budget
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import UsageError
from agent_cli.llm.client import Client
from agent_cli.permissions.policy import Policy
from agent_cli.project.instructions import Instructions
from agent_cli.project.system_prompt import Surroundings, SystemPrompt, build_prompt
from agent_cli.storage.usage import UsageLog
from agent_cli.system.environment import Environment
from agent_cli.system.threads import in_thread
from agent_cli.tooling.source import Prompt
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolset import ASK_USER, SPAWN_SUBAGENT, ActiveTools
from agent_cli.undo.hook import Checkpointing
from agent_cli.util import secrets
from agent_cli.util.extras import require_extra
from agent_cli.util.option_names import option
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest, tool_name

if TYPE_CHECKING:
    from agent_cli.assistant.tracing import Tracer
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.llm.embeddings import Embedder
    from agent_cli.undo.checkpoints import Checkpoints


@quick_dataclass
class Batch:
    """What the conversations of one batch or suite have in common."""

    budget: Budget
    checkpointing: Checkpointing
    change_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class _Resources:
    """What stays open across a change of settings: servers, sources and sandboxes."""

    def __init__(self, workspace: Workspace, frontend: Frontend, cleanup: AsyncExitStack) -> None:
        options = workspace.options
        self.cleanup = cleanup
        self._workspace = workspace
        self.connector = Connector(
            workspace.config,
            options.environment,
            workspace.notices.inform,
            options.recording,
            options.api_key,
        )
        cleanup.callback(self.connector.close)
        cleanup.callback(workspace.close)
        self.policies = cleanup.enter_context(closing(PolicyBuilder(workspace)))
        self.loader = ToolLoader(workspace, frontend)
        cleanup.push_async_callback(self.loader.aclose)

    @cached_property
    def tracer(self) -> "Tracer":
        require_extra("trace", "opentelemetry.exporter.otlp.proto.http", option("trace"))
        from agent_cli.assistant.tracing import Tracer

        tracer = Tracer(self._workspace.environment, self._workspace.notices.inform_once)
        self.cleanup.push_async_callback(in_thread, tracer.close)
        return tracer

    def client(self, model: ResolvedModel) -> Client:
        client = self.connector.client(model)
        self.cleanup.push_async_callback(client.aclose)
        return client

    def embedder(self, model: ResolvedModel) -> "Embedder | None":
        embedder = self.connector.embedder(model)
        if embedder:
            self.cleanup.push_async_callback(embedder.aclose)
        return embedder


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Assistant:
    """Any number of sessions can use one at a time. Other settings give another assistant."""

    workspace: Workspace
    options: Options
    model: ResolvedModel
    client: Client
    embedder: "Embedder | None"
    loaded: LoadedTools
    policy: Policy
    answer_format: AnswerFormat | None
    """The format that the named agent asks for."""
    subagents: "Sequence[AgentFile]"
    """The named agents that the model may hand a task to."""
    tracer: "Tracer | None"
    _resources: _Resources
    _open_subagents: "dict[str, Assistant]" = field(default_factory=dict)
    _opening_a_subagent: asyncio.Lock = field(default_factory=asyncio.Lock)

    @staticmethod
    @asynccontextmanager
    async def open(workspace: Workspace, frontend: Frontend) -> "AsyncIterator[Assistant]":
        """Find the key, start a local server if need be, and load the tools."""
        try:
            async with AsyncExitStack() as cleanup:
                resources = _Resources(workspace, frontend, cleanup)
                with frontend.connecting() as reporter:
                    prepare = partial(resources.connector.prepare, workspace.overrides, reporter)
                    model = await frontend.run_blocking(prepare)
                loaded = await _first_tools(workspace, resources.loader, model.settings)
                assistant = _assemble(workspace, resources, workspace.options, model, loaded)
                assistant.tool_choice()
                assistant.prompt  # noqa: B018 - What it leaves out must be known before a turn.
                workspace.notices.raise_if_strict(strict=model.settings.strict)
                await workspace.notices.deliver(frontend.show)
                yield assistant
        finally:
            await workspace.notices.deliver(frontend.show)

    async def replaced(
        self, options: Options, switched_off: Collection[str], *, reload: bool = False
    ) -> "Assistant":
        """The assistant for other options, in place of this one. If it raises, this one stays."""
        workspace = self.workspace
        resources = self._resources
        model = await in_thread(lambda: resources.connector.prepare(options.overrides))
        needs_loading = reload or not self._has_tools_for(options, model.settings)
        successor = self
        try:
            with workspace.notices.replacing_warnings() if needs_loading else nullcontext():
                loaded = self.loaded
                if needs_loading:
                    loaded = await resources.loader.load(model.settings, options, fresh=reload)
                assistant = _assemble(workspace, resources, options, model, loaded)
                assistant.tool_choice(switched_off)
                successor = assistant
        finally:
            self._open_subagents.clear()
            await resources.loader.close_other_sources(successor.loaded.toolset)
        if lifted := _lifted_guards(self, successor):
            workspace.notices.inform(f"These settings go without {', '.join(lifted)}.")
        await self.client.aclose()
        return successor

    def afresh(self) -> "Assistant":
        """The same, but back on the main model. An outage then moves only one conversation."""
        return replace(self, client=self.client.afresh())

    async def for_subagent(self, agent: "AgentFile") -> "Assistant":
        """The agent's own model and tools, under no more rights than this assistant has."""
        async with self._opening_a_subagent:
            if agent.name not in self._open_subagents:
                self._open_subagents[agent.name] = await self._open_subagent(agent)
            return self._open_subagents[agent.name]

    @asynccontextmanager
    async def batch(self) -> AsyncIterator[Batch]:
        """One budget and one checkpoint, for many conversations that are not saved."""
        if self.overrides.values.get("wait_for_approval"):
            raise UsageError(
                f"{option('wait_for_approval')} needs a saved conversation, and a batch or a suite "
                "has none. Drop it."
            )
        batch = Batch(self.new_budget(), self.new_checkpointing(None))
        try:
            yield batch
        finally:
            await batch.checkpointing.finish()

    def close_with(self, resource: Any) -> None:
        """Close the resource before the tools are closed."""
        self._resources.cleanup.push_async_exit(aclosing(resource))

    # Settings

    @property
    def settings(self) -> Settings:
        return self.model.settings

    @property
    def overrides(self) -> Overrides:
        return self.model.overrides

    @property
    def environment(self) -> Environment:
        return self.workspace.environment

    @property
    def config(self) -> Config:
        return self.workspace.config

    @property
    def agent_name(self) -> str | None:
        agent = self.overrides.agent
        return agent.name if agent else None

    @property
    def warnings(self) -> list[str]:
        """What has been left out so far: guards, project config, plugins and sources."""
        return list(self.workspace.notices.warnings)

    def opening_prompt(self) -> str:
        """The named agent's prompt, which leads a first message. Raises if it lacks a value."""
        return agents.opening_prompt_of(self.options)

    def list_agents(self) -> "list[AgentFile]":
        return agents.list_agents(self.options)

    def save_profile(self, name: str) -> Path:
        """Save the present settings as a profile, and return the file."""
        table = as_profile(self.config, self.overrides)
        path = file.save_profile(name, table)
        self.config.profiles[name] = table
        return path

    # The model

    @property
    def model_in_use(self) -> LlmSettings:
        """The settings of the model that answers now, which may be the fallback."""
        return self.client.settings

    @property
    def key_source(self) -> str | None:
        """Where the model's key was found, or None if none is sent."""
        return key_source(self.settings.llm.endpoint) if self.model.key else None

    async def list_models(self) -> list[ModelInfo]:
        return await self._resources.connector.models(self.model)

    def new_budget(self, parent: Budget | None = None, user: str | None = None) -> Budget:
        log = None
        if self.options.save and not self.options.is_replay:
            inform = self.workspace.notices.inform_once
            log = UsageLog(inform, self.environment.cwd, agent=self.agent_name, user=user).record
        return Budget(self.settings.loop, log, parent)

    @cached_property
    def prompt(self) -> SystemPrompt:
        """The system prompt as it was first made, which the sessions share."""
        return self.new_prompt()

    def new_prompt(self) -> SystemPrompt:
        return build_prompt(self.settings.prompt, self.surroundings(), self.loaded.toolset.sources)

    def surroundings(self) -> Surroundings:
        instructions = None
        if self.options.use_project:
            instructions = Instructions(
                environment=self.environment,
                root=self.workspace.root,
                may_read=self.policy.may_read,
                warn=self.workspace.notices.warn,
            )
        return Surroundings(
            environment=self.environment,
            instructions=instructions,
            sandbox=self.sandbox_state,
            missing_sources=list(self.loaded.missing_sources),
            is_planning=self.policy.plan,
            tool_names=self.tools.keys(),
            has_memory=not self.options.served,
        )

    # Tools

    @property
    def tools(self) -> Mapping[str, AnyTool]:
        """All the user's tools, including those that a session has switched off."""
        return self.loaded.toolset.all

    @property
    def added_tools(self) -> list[str]:
        """The names of the tools that the assistant itself adds, such as `find_tools`."""
        names = [SPAWN_SUBAGENT] if self.settings.loop.subagents else []
        return names + [name for name in self.active_tools().tools if name not in self.tools]

    def active_tools(self, off: Collection[str] = ()) -> ActiveTools:
        return self.loaded.toolset.active(
            off,
            use_search=self.settings.tools.tool_search,
            window=self.model_in_use.facts.context_window,
            max_tools=self.model_in_use.quirks.max_tools,
        )

    def tool_choice(self, off: Collection[str] = ()) -> str:
        """The settings' tool choice. Raises UsageError if it names no tool that is on."""
        asked = self.settings.loop.tool_choice
        if asked in ("auto", "none"):
            return asked
        names = [name for name in [*self.tools, *self.added_tools] if name not in off]
        choice = tool_name(asked)
        if names and choice in ("required", *names):
            return choice
        choices = ["auto", "none", "required", *names]
        advice = suggest(choice, choices) if names else "No tool is on offer."
        raise UsageError(f"'{asked}' cannot be the tool choice. {advice}")

    async def retry_missing_sources(self) -> None:
        await self._resources.loader.retry_missing(self.loaded)

    @property
    def prompt_commands(self) -> dict[str, Prompt]:
        """The slash commands that skills and sources bring, by name."""
        skills = self.loaded.skills
        found = {name: skill.as_prompt() for name, skill in skills.items() if skill.for_user}
        for source_name, source in self.loaded.toolset.sources.items():
            for prompt in source.prompts:
                name = re.sub(r"[^\w-]+", "-", f"{source_name}-{prompt.name}").lower()
                found.setdefault(name, prompt)
        return found

    def describe_hooks(self) -> str:
        """The user's and the project's hooks as plain lines, or "" if there are none."""
        return self.loaded.hooks.listing() if self.loaded.hooks else ""

    # Guards and files

    def may_read(self, real_path: Path) -> bool:
        """Whether the rules let the model read this file."""
        return self.policy.may_read(real_path)

    @property
    def is_sandboxed(self) -> bool:
        return self.policy.sandbox is not None

    @property
    def sandbox_state(self) -> str:
        if not self.policy.sandbox:
            return "off"
        return "network" if self.policy.sandbox_network else "on"

    @property
    def checkpoints(self) -> "Checkpoints":
        """The project's history of changes to files. Its methods block."""
        return self.workspace.checkpoints(self.settings)

    @property
    def saves_checkpoints(self) -> bool:
        wanted = self.options.checkpoints
        return wanted == "saved" or (wanted == "saved_if_sandboxed" and self.is_sandboxed)

    def new_checkpointing(
        self, conversation_id: str | None, continuing: str | None = None
    ) -> Checkpointing:
        """`continuing` is the checkpoint of the same turn, from before it waited."""
        if not (self.saves_checkpoints or self.options.checkpoints == "temporary"):
            return Checkpointing(None)
        sandboxed = self.is_sandboxed and self.saves_checkpoints
        workspace = self.workspace
        # Without these, a call that names no file leaves nothing to record or to step over.
        covers_more = sandboxed or workspace.has_checkpoints or (workspace.root / ".git").exists()
        return Checkpointing(
            lambda: self.checkpoints.begin(
                conversation_id, sandboxed=sandboxed, continuing=continuing
            ),
            only_named_files=not covers_more,
        )

    def _has_tools_for(self, options: Options, settings: Settings) -> bool:
        selection = select_tools(self.workspace, options, settings.tools)
        return options.overrides.agent == self.overrides.agent and (
            selection == self.loaded.selection
        )

    async def _open_subagent(self, agent: "AgentFile") -> "Assistant":
        resources = self._resources
        overrides = self.overrides.for_subagent(agent)
        model = await in_thread(lambda: resources.connector.prepare(overrides))
        loaded = self.loaded
        if agent.names_tools:
            loaded = await resources.loader.load(model.settings, self.options, subagent=agent)
        return replace(
            self,
            model=model,
            client=resources.client(model),
            embedder=resources.embedder(model),
            loaded=loaded,
            policy=resources.policies.for_subagent(self, model.settings, loaded),
            answer_format=agents.answer_format_of(agent, self.workspace.notices.inform),
            subagents=(),
            tracer=resources.tracer if model.settings.trace else None,
        )


async def _first_tools(workspace: Workspace, loader: ToolLoader, settings: Settings) -> LoadedTools:
    try:
        return await loader.load(settings, workspace.options)
    except UsageError as error:
        given, used = workspace.given, workspace.options
        plugins = [each.overrides.values.get("tools") for each in (given, used)]
        if list(given.sources) == list(used.sources) and plugins[0] == plugins[1]:
            raise
        raise UsageError(
            f"{error} The conversation keeps its tools and sources, but no password. Give one "
            f"again, or {reset_advice()}."
        ) from None


def _assemble(
    workspace: Workspace,
    resources: _Resources,
    options: Options,
    model: ResolvedModel,
    loaded: LoadedTools,
) -> Assistant:
    settings = model.settings
    if not settings.llm.endpoint.model:
        raise UsageError(f"No model is chosen. Add {option('model')}; `agent models` lists them.")
    subagents = (
        agents.list_agents(options, workspace.notices.warn) if settings.loop.subagents else []
    )
    for agent in subagents:  # A command may run before the subagent does.
        _protect_keys_of(agent)
    assistant = Assistant(
        workspace=workspace,
        options=options,
        model=model,
        loaded=loaded,
        policy=resources.policies.build(settings, model.overrides, loaded, subagents),
        answer_format=agents.answer_format_of(model.overrides.agent, workspace.notices.inform),
        subagents=subagents,
        tracer=resources.tracer if settings.trace else None,
        client=resources.client(model),
        embedder=resources.embedder(model),
        _resources=resources,
    )
    _check_rules(assistant)
    return assistant


def _protect_keys_of(agent: "AgentFile") -> None:
    """Keep the keys of the agent's model and of its sources from commands and from requests."""
    entries = [entry for kind in agent.sources.values() for entry in kind.values()]
    for table in (agent.values, *entries):
        if isinstance(table, dict):
            names = [table.get("api_key_env"), *table.get("headers_env", {}).values()]
            secrets.protect_variables(name for name in names if isinstance(name, str))


def _check_rules(assistant: Assistant) -> None:
    """Report the rules that can have no effect. Raises UsageError for a misspelt guard."""
    if not assistant.policy.rules:
        return
    from agent_cli.permissions.report import check_rules

    notices = assistant.workspace.notices
    check_rules(
        assistant.policy,
        assistant.tools,
        [SPAWN_SUBAGENT, ASK_USER, *assistant.added_tools, *assistant.loaded.toolset.left_out],
        # A rule may be meant for a subagent's own tools, which are not loaded yet.
        all_are_loaded=not any(agent.names_tools for agent in assistant.subagents),
        warn=notices.warn,
        inform=notices.inform_once,
    )


def _lifted_guards(before: Assistant, after: Assistant) -> list[str]:
    """The guards that the first assistant has and the second lacks, in words."""
    lifted = []
    if before.is_sandboxed and not after.is_sandboxed:
        lifted.append("the sandbox")
    if (before.sandbox_state, after.sandbox_state) == ("on", "network"):
        lifted.append("the sandbox's closed network")
    if before.policy.plan and not after.policy.plan and "plan" not in after.overrides.values:
        lifted.append("plan mode")
    for limit in ("max_cost", "max_total_tokens"):
        if getattr(before.settings.loop, limit) and not getattr(after.settings.loop, limit):
            lifted.append(limit)
    for verb, had, has in (
        ("denies", before.policy.deny, after.policy.deny),
        ("asks about", before.policy.ask, after.policy.ask),
    ):
        kept = set(map(str, has))
        lifted += [f"the rule that {verb} {rule}" for rule in had if str(rule) not in kept]
    return lifted
