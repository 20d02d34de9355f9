"""The one object that every front end drives."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from agent_cli.assistant.attachments import Attachment
from agent_cli.assistant.engine import Engine
from agent_cli.assistant.frontend import Draft, Frontend
from agent_cli.assistant.notices import Notices
from agent_cli.assistant.options import Options
from agent_cli.assistant.run_config import SessionState, SharedRun
from agent_cli.assistant.turns import Turns
from agent_cli.config import file
from agent_cli.config.cache import ModelInfo
from agent_cli.config.file import Config
from agent_cli.config.keys import key_source
from agent_cli.config.resolve import Overrides, as_profile, resolve
from agent_cli.config.settings import LlmSettings, Settings
from agent_cli.core.compaction import token_breakdown
from agent_cli.core.conversation import Conversation
from agent_cli.core.hooks import Hook
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import AgentError
from agent_cli.events import Result, Status
from agent_cli.messages import Message
from agent_cli.process.jobs import Jobs
from agent_cli.project.system_prompt import SystemPrompt
from agent_cli.storage import catalog
from agent_cli.storage.journal import Journal
from agent_cli.storage.records import FilesChanged, SavedSettings
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import calling
from agent_cli.tooling.source import Prompt
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import expand_sets, toolbox_names
from agent_cli.util.option_names import advice, option
from agent_cli.util.text import pluralize, tool_name

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.undo.checkpoints import Checkpoints


class Assistant:
    """A conversation with a model and its tools. Use it as `async with Assistant(...)`.

    Making one reads the config, so that `settings` can be checked before anything slow is done.
    All events, warnings too, go to the front end's `show`.
    """

    def __init__(self, options: Options, frontend: Frontend, earlier: Self | None = None) -> None:
        """With `earlier`, which must be closed, it continues that assistant's conversation."""
        notices = Notices()
        journal = (
            earlier._journal.reopened(notices.warn) if earlier else _first_journal(options, notices)
        )
        try:
            if options.name is not None:
                journal.rename(options.name)
            options = replace(options, agent=options.agent or journal.settings.agent)
            self._engine = Engine(options, frontend, notices)
            self._first_overrides = journal.settings.under(self._engine.workspace.overrides)
            self._first_settings = resolve(self.config, self._first_overrides)
        except BaseException:
            journal.close()
            raise
        self._session = SessionState(
            engine=self._engine,
            options=options,
            frontend=frontend,
            notices=notices,
            jobs=Jobs(),
            switched_off=set(),
        )
        self._turns = Turns(self._session, journal)
        self._shared_with_clones: SharedRun | None = None
        self._is_open = False

    async def __aenter__(self) -> Self:
        try:
            await self._engine.open(self._first_overrides)
            self._is_open = True
            self._begin(keep_saved_prompt=not self._options_set_a_prompt())
            self._session.notices.raise_if_strict(strict=self.settings.strict)
            await self._deliver_notices()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._session.end_conversation()
            if self._shared_with_clones:
                await self._shared_with_clones.checkpointing.finish()
        finally:
            await self._engine.aclose()
            self._journal.close()
        await self._deliver_notices()

    def clone(self, frontend: Frontend, hooks: Sequence[Hook] = ()) -> Self:
        """An assistant on this one's model and tools, with an empty and unsaved conversation.

        It is open as long as this one is. All clones share one budget and one checkpoint.
        """
        session = self._session
        if not self._shared_with_clones:
            budget = session.new_budget(self._engine.runtime)
            self._shared_with_clones = SharedRun(budget, session.new_checkpointing(None))
        session = replace(
            session,
            frontend=frontend,
            jobs=Jobs(),
            hook_sessions=[],
            extra_hooks=hooks,
            shared=self._shared_with_clones,
        )
        journal = Journal(self.environment.cwd, save=False, warn=session.notices.warn)
        return self._copy_for(session, journal, self._turns.prompt)

    @asynccontextmanager
    async def independent_conversation(
        self, frontend: Frontend, *, history: Sequence[Message] = (), extra_system: str = ""
    ) -> AsyncIterator[Self]:
        """Like `clone`, but saved as usual, and with its own budget, checkpoints and jobs."""
        notices = Notices()
        session = replace(
            self._session, frontend=frontend, notices=notices, jobs=Jobs(), hook_sessions=[]
        )
        prompt = self._turns.prompt
        if extra_system:
            prompt = replace(prompt, text=f"{prompt.text}\n\n{extra_system}".strip())
        with closing(self._journal.another(notices.warn)) as journal:
            for message in history:
                journal.conversation.add(message)
            try:
                yield self._copy_for(session, journal, prompt)
            finally:
                await session.end_conversation()
                if not journal.id:
                    shutil.rmtree(self._engine.workspace.results_of(journal), ignore_errors=True)

    # Turns

    async def send(
        self,
        text: str,
        attachments: Sequence[Attachment] = (),
        answer_format: AnswerFormat | None = None,
    ) -> Result:
        """Run a turn. `answer_format` replaces that of the options."""
        return await self._turns.send(Draft(text, attachments), answer_format)

    def opening_prompt(self) -> str:
        """The named agent's prompt, which leads the first message. Raises if it lacks a value."""
        agent = self.overrides.agent
        variables = self._session.options.variables
        if not agent or variables is None or self.conversation.messages:
            return ""
        from agent_cli.assistant.agents import opening_prompt

        return opening_prompt(agent, variables)

    async def go_on(self) -> Result:
        """Continue a turn that has reached a limit."""
        return await self._turns.run(None)

    async def retry(self) -> Result:
        """Ask again, or continue a turn that broke off after its tools had run."""
        return await self._turns.retry()

    def take_back(self) -> str:
        """Remove the last turn from the conversation, and return what the user said in it."""
        return self._turns.take_back().text

    @property
    def last_turn_start_time(self) -> float | None:
        """When the last turn began, or None if it did not run here."""
        return self._turns.last_start_time

    async def compact(self, focus: str = "") -> None:
        """Summarise the older messages, keeping above all what `focus` names."""
        await self._turns.compact(focus)

    def context_breakdown(self) -> dict[str, int]:
        """An estimate of the tokens that each part of the next request takes."""
        config = self._turns.preview_config()
        active = config.active_tools
        specs = [tool.spec for name, tool in active.tools.items() if name not in active.hidden]
        return token_breakdown(config.system, specs, self.conversation)

    def unfinished_result(self, status: Status, error: str = "") -> Result:
        """The result of a turn that an exception has ended."""
        return self._turns.unfinished_result(status, error)

    @property
    def failure(self) -> AgentError | None:
        """The error that ended the last turn, if one did."""
        return self._turns.failure

    @property
    def warnings(self) -> list[str]:
        """What has been left out so far: guards, project config, plugins and sources."""
        return list(self._session.notices.warnings)

    # The conversation

    @property
    def conversation(self) -> Conversation:
        """For reading. It is changed only through this class."""
        return self._journal.conversation

    @property
    def conversation_id(self) -> str | None:
        """None unless the conversation is saved in full."""
        return None if self._journal.failing else self._journal.id

    def start_new(self) -> None:
        self._change_conversation(self._journal.another())
        self._begin(keep_saved_prompt=False)

    def fork(self) -> None:
        """Continue in a copy, and leave this conversation as it is."""
        prompt = self._turns.prompt
        self._change_conversation(self._journal.fork())
        self._turns.prompt = prompt

    def rename(self, name: str) -> None:
        self._journal.rename(name)

    async def resume(self, conversation_id: str) -> None:
        """Change to a saved conversation, with the model that it had if that can be used."""
        journal = self._journal.another().load(conversation_id)
        try:
            await self._switch_to_saved(journal.settings)
        except BaseException as error:
            # Another model will do, but it must not go on without its agent's rules.
            if journal.settings.agent or not isinstance(error, AgentError):
                journal.close()
                raise
            self._session.notices.inform(f"{error} It goes on with the present model.")
        self._change_conversation(journal)
        self._begin(keep_saved_prompt=True)
        await self._deliver_notices()

    # Settings

    @property
    def environment(self) -> Environment:
        return self._engine.workspace.environment

    @property
    def config(self) -> Config:
        return self._engine.workspace.config

    @property
    def overrides(self) -> Overrides:
        return self._engine.runtime.model.overrides if self._is_open else self._first_overrides

    @property
    def settings(self) -> Settings:
        return self._engine.runtime.settings if self._is_open else self._first_settings

    @property
    def model_in_use(self) -> LlmSettings:
        """The settings of the model that answers now, which may be the fallback."""
        return self._engine.runtime.client.settings if self._is_open else self.settings.llm

    @property
    def key_source(self) -> str | None:
        """Where the model's key was found, or None if none is sent."""
        model = self._engine.runtime.model
        return key_source(model.settings.llm.endpoint) if model.key else None

    @property
    def system_prompt(self) -> str:
        return self._turns.prompt.text

    @property
    def running_jobs(self) -> int:
        return self._session.jobs.running

    @property
    def jobs(self) -> Jobs:
        return self._session.jobs

    def may_read(self, real_path: Path) -> bool:
        """Whether the rules let the model read this file."""
        return self._engine.runtime.policy.may_read(real_path)

    @property
    def is_sandboxed(self) -> bool:
        return self._engine.runtime.policy.sandbox is not None

    async def switch(self, overrides: Overrides, *, reload: bool = False) -> None:
        """Take up other settings. If they are refused, nothing changes."""
        before = self.settings.prompt
        try:
            await self._engine.switch(overrides, self._session.switched_off, reload=reload)
            if self.settings.prompt != before:
                self._turns.choose_prompt(keep_saved=False)
        finally:
            await self._deliver_notices()

    async def switch_agent(self, wanted: str | None) -> None:
        """Take up a named agent, or with None leave the present one."""
        agent = self._load_agent(wanted) if wanted else None
        # Start from the workspace's overrides, since later changes would outrank the new agent.
        overrides = replace(self._engine.workspace.overrides, agent=agent)
        await self.switch(overrides.keeping_guards_of(self.overrides))

    def list_agents(self) -> "list[AgentFile]":
        from agent_cli.assistant.agents import list_agents

        return list_agents(self._session.options)

    async def set_system_prompt(self, text: str | None) -> None:
        """Replace the system prompt. With None it is the built-in one, made anew."""
        await self.switch(self.overrides.changed(system=text))
        self._turns.choose_prompt(keep_saved=False)
        await self._deliver_notices()

    def save_profile(self, name: str) -> Path:
        """Save the present settings as a profile, and return the file."""
        table = as_profile(self.config, self.overrides)
        path = file.save_profile(name, table)
        self.config.profiles[name] = table
        return path

    async def list_models(self) -> list[ModelInfo]:
        return await self._engine.connector.models(self._engine.runtime.model)

    def describe_permissions(self) -> str:
        from agent_cli.permissions.report import list_rules

        listing = list_rules(self._engine.runtime.policy, self._turns.approvals.granted)
        rules = self._engine.workspace.claude_rules
        return "\n".join([listing, *(rules.listing() if rules else [])])

    def describe_hooks(self) -> str:
        """The user's and the project's hooks as plain lines, or "" if there are none."""
        hooks = self._engine.runtime.tools.hooks
        return hooks.listing() if hooks else ""

    def describe_loaded(self) -> list[str]:
        """Names for the instruction files, project config and skills that the model really has."""
        workspace = self._engine.workspace
        turns = self._turns
        names = []
        for path in turns.prompt.files_sent(
            self._session.surroundings(self._engine.runtime), self.conversation.messages
        ):
            is_in_project = path.is_relative_to(workspace.root)
            names.append(
                os.path.relpath(path, workspace.environment.cwd) if is_in_project else str(path)
            )
        if workspace.project and workspace.project.trusted_parts:
            names.append("the project's config")
        if hooks := self._engine.runtime.tools.hooks:
            names.append(pluralize(len(hooks.hooks), "hook"))
        if skills := self._engine.runtime.tools.skills:
            names.append(pluralize(len(skills), "skill"))
        return names

    # Tools

    @property
    def tools(self) -> Mapping[str, AnyTool]:
        """All the user's tools, including those that are switched off."""
        return self._engine.runtime.tools.toolset.all

    @property
    def enabled_tools(self) -> list[str]:
        return [name for name in self.tools if name not in self._session.switched_off]

    def offered_tools(self) -> list[str]:
        """The names of all the tools that the model may call in the next turn."""
        return list(self._turns.preview_config().active_tools.tools)

    @property
    def added_tools(self) -> list[str]:
        """The names of the tools that the assistant itself adds, such as `find_tools`."""
        return self._engine.runtime.added_tools()

    async def switch_tools(self, words: Sequence[str], *, on: bool) -> None:
        """Switch these tools, or all if none is named. A bundled tool is loaded if need be."""
        toolset = self._engine.runtime.tools.toolset
        names = [tool_name(name) for name in expand_sets(words)]
        available = {*self.tools, *self.added_tools}
        unloaded = [name for name in toolbox_names() if name in names and name not in available]
        loaded = {name for name in names if name not in unloaded}
        for name in loaded - available:
            toolset.find(name)  # It raises, with a suggestion.
        if on and unloaded:
            toolbox = [*self.overrides.values.get("toolbox", []), *unloaded]
            await self.switch(self.overrides.changed(toolbox=toolbox))
        chosen = loaded if words else available
        if on:
            self._session.switched_off.difference_update(chosen)
        else:
            self._session.switched_off.update(chosen)

    @property
    def prompt_commands(self) -> dict[str, Prompt]:
        """The slash commands that skills and sources bring, by name."""
        tools = self._engine.runtime.tools
        found = {name: skill.as_prompt() for name, skill in tools.skills.items() if skill.for_user}
        for source_name, source in tools.toolset.sources.items():
            for prompt in source.prompts:
                name = re.sub(r"[^\w-]+", "-", f"{source_name}-{prompt.name}").lower()
                found.setdefault(name, prompt)
        return found

    async def expand_command(self, text: str) -> str:
        """The message of the skill that the text names as `/NAME`, or else the text itself."""
        command = re.fullmatch(r"/([\w-]+)(?:\s+(.*))?", text, re.DOTALL)
        if not command or command[1].lower() not in self.prompt_commands:
            return text
        return await self.fill_prompt(command[1].lower(), (command[2] or "").strip())

    async def fill_prompt(self, name: str, argument: str) -> str:
        """The message that one of `prompt_commands` sends. Its source may ask the user first."""
        context = self._engine.workspace.call_context(self.settings)
        if self._session.frontend.can_ask:
            context = replace(context, ask_user=self._turns.ask_user)
        with calling(context):
            return await self.prompt_commands[name].fill(argument)

    # Files

    @property
    def checkpoints(self) -> "Checkpoints":
        """The project's history of changes to files. Its methods block."""
        return self._engine.workspace.checkpoints(self.settings)

    def checkpoint_ids(self, *, last_turn_only: bool = False) -> list[str]:
        """The checkpoints of this conversation's turns, oldest first."""
        since = self.conversation.turn_start if last_turn_only else 0
        return [each.checkpoint for each in self.conversation.annotations(FilesChanged, since)]

    @property
    def _journal(self) -> Journal:
        return self._turns.journal

    def _copy_for(self, session: SessionState, journal: Journal, prompt: SystemPrompt) -> Self:
        """A copy on the same engine, for another conversation."""
        other = copy(self)
        other._session = session
        other._turns = Turns(session, journal)
        other._turns.prompt = prompt
        return other

    async def _switch_to_saved(self, saved: SavedSettings) -> None:
        overrides = self.overrides
        if saved.names_an_endpoint:
            project = self._engine.workspace.overrides.project
            overrides = replace(overrides.of_profile(None), project=project)
        if saved.agent:
            overrides = replace(overrides, agent=self._load_agent(saved.agent))
        await self._engine.switch(saved.under(overrides), self._session.switched_off)

    def _load_agent(self, wanted: str) -> "AgentFile":
        from agent_cli.assistant.agents import load_agent

        return load_agent(wanted, self._session.options)

    def _change_conversation(self, journal: Journal) -> None:
        self._journal.close()
        self._turns = Turns(self._session, journal)

    def _options_set_a_prompt(self) -> bool:
        """Whether the options ask for another system prompt than a resumed conversation has."""
        overrides = self._session.options.overrides
        if overrides.values.keys() & {"system", "append_system"}:
            return True
        agent = self.overrides.agent
        if agent and agent.reference != self._journal.settings.agent:
            return True
        is_another_profile = overrides.profile not in (None, self._journal.settings.profile)
        return is_another_profile and self.settings.prompt.system is not None

    def _begin(self, *, keep_saved_prompt: bool) -> None:
        """Choose the system prompt, and say what has changed around a resumed conversation."""
        turns = self._turns
        turns.choose_prompt(keep_saved=keep_saved_prompt)
        notices = self._session.notices
        options = self._session.options
        began_in = self._journal.began_in
        if keep_saved_prompt and began_in not in (None, str(options.environment.cwd)):
            hint = ""
            if options.latest:
                hint = advice(command=" --continue --here takes this one's latest.", api="")
            notices.inform(f"This conversation began in another directory, {began_in}.{hint}")
        last_told = turns.prompt.told(self.conversation.messages)
        had_sandbox = last_told.get("sandbox", "off") != "off"
        is_wanted_off = self.overrides.values.get("sandbox") is False
        if had_sandbox and not self.is_sandboxed and not is_wanted_off:
            notices.warn(
                "This conversation had the sandbox, which is off now. "
                f"Add {option('sandbox')} to keep it."
            )

    async def _deliver_notices(self) -> None:
        await self._session.notices.deliver(self._session.frontend.show)


def _first_journal(options: Options, notices: Notices) -> Journal:
    """The conversation that the options ask for: a saved one, or a new one."""
    cwd = options.environment.cwd
    journal = Journal(cwd, save=options.save, warn=notices.warn)
    if options.latest or options.resume is not None:
        found = catalog.find(options.resume, began_in=cwd if options.here else None)
        return journal.load(found, fork=options.fork)
    for message in options.history:
        journal.conversation.add(message)
    return journal
