"""One conversation: its turns, its saved settings, and what the user has approved in it."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from agent_cli.assistant import agents, resuming, saved_settings
from agent_cli.assistant.assistant import Assistant, Batch
from agent_cli.assistant.attachments import Attachment, Overflow, TextFile, compose
from agent_cli.assistant.chain import Chain
from agent_cli.assistant.frontend import Draft, Frontend
from agent_cli.assistant.hooks import ChangeRecord
from agent_cli.assistant.model_notices import ModelNotices
from agent_cli.assistant.notices import Notices
from agent_cli.assistant.options import Options
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.resolve import Overrides
from agent_cli.config.settings import Mode
from agent_cli.core import compaction
from agent_cli.core.conversation import Conversation, Redo, Undo, begins_a_turn
from agent_cli.core.hooks import Hook, TurnContext
from agent_cli.core.loop import AnswerFormat, Turn
from agent_cli.errors import AgentError, BlockedPromptError, UsageError
from agent_cli.events import CallProgress, Event, Notice, Progress, Result, Status, Subagent
from agent_cli.messages import Message, Origin, TextPart, ToolMessage, UserMessage, notices_in
from agent_cli.permissions.approval import Approvals
from agent_cli.process.jobs import Jobs
from agent_cli.project.system_prompt import SystemPrompt
from agent_cli.storage import catalog
from agent_cli.storage.journal import Journal
from agent_cli.storage.records import Change, Contents, Ended, FilesChanged
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import calling
from agent_cli.tooling.source import SourceConfig
from agent_cli.tooling.toolbox import expand_sets, toolbox_names
from agent_cli.undo.hook import Checkpointing
from agent_cli.util.option_names import advice, option
from agent_cli.util.secrets import redact
from agent_cli.util.text import pluralize, tool_name

if TYPE_CHECKING:
    from agent_cli.assistant.waiting import WaitingCalls
    from agent_cli.storage.approvals import WaitingCall
    from agent_cli.user_hooks.session import UserHooks

_EDITING_TOOLS = ("edit_file", "write_file")
_URL = re.compile(r"(?i:https?)://[^\s<>\"`]+")


@asynccontextmanager
async def open_session(workspace: Workspace, frontend: Frontend) -> AsyncIterator["Session"]:
    """Open an assistant, and on it the conversation that the workspace's options name."""
    options = workspace.options
    async with Assistant.open(workspace, frontend) as assistant:
        session = await Session.open(
            assistant,
            frontend,
            resume=workspace.resumed,
            fork=options.fork,
            name=options.name,
            history=options.history,
        )
        async with session:
            yield session


class Session:
    """Get one from `Session.open`, and close it with `async with`.

    All its events, warnings too, go to the front end's `show`.
    """

    def __init__(
        self,
        assistant: Assistant,
        frontend: Frontend,
        journal: Journal,
        notices: Notices,
        prompt: SystemPrompt,
        *,
        hooks: Sequence[Hook],
        batch: Batch | None,
        replacing: "Session | None",
    ) -> None:
        self.assistant = assistant
        """A change of settings replaces it."""
        self.failure: AgentError | None = None
        """The error that ended the last turn, if one did."""
        heir_of = replacing if replacing and not replacing._is_closed else None
        self.jobs: Jobs = heir_of.jobs if heir_of else Jobs()
        self._user_hooks: UserHooks | None = None
        self._began_by = "resume" if journal.conversation.messages else "startup"
        if heir_of and self._began_by == "startup":
            self._began_by = "clear"
        self._switched_off: set[str] = set(replacing._switched_off) if replacing else set()
        self._frontend = frontend
        self._journal = journal
        self._notices = notices
        self._prompt = prompt
        self._extra_hooks = hooks
        self._batch = batch
        self._change_lock = batch.change_lock if batch else asyncio.Lock()
        self._model_notices = ModelNotices(journal, self.jobs)
        self._changes = ChangeRecord(journal)
        self._approvals = Approvals(
            ask=frontend.approve if frontend.can_approve else None,
            inform=notices.inform_once,
            save_rules=assistant.workspace.save_rules,
        )
        self._chosen_format: AnswerFormat | None = None
        self._turn: Turn | None = None
        self._last_turn_broke_off = False
        self._start_times: dict[int, float] = {}
        """When each turn of this process began, by the index of its first message."""
        self._is_closed: bool = False

    @classmethod
    async def open(
        cls,
        assistant: Assistant,
        frontend: Frontend,
        *,
        resume: str | None = None,
        fork: bool = False,
        before: int | None = None,
        may_copy: bool = True,
        name: str | None = None,
        history: Sequence[Message] = (),
        extra_system: str = "",
        user: str | None = None,
        hooks: Sequence[Hook] = (),
        batch: Batch | None = None,
        replacing: "Session | None" = None,
    ) -> Self:
        """A new conversation, or one that goes on from an earlier one.

        Args:
            resume: The id of a saved conversation.
            fork: Go on in a copy of that one, or of the one that this replaces.
            before: End the copy before the turn that begins at this index of the messages.
            may_copy: Go on in a copy if another process has the conversation open.
            history: The messages that a new conversation begins with.
            extra_system: Added to the system prompt.
            user: Whom a server's client has named as the user.
            hooks: They run outside the permission check.
            batch: Share its budget and its checkpoint, and save nothing.
            replacing: A session to close, whose background jobs go on in this one.
        """
        workspace = assistant.workspace
        notices = workspace.notices if batch else Notices()
        saves = assistant.options.save and not batch
        journal = Journal(assistant.environment.cwd, save=saves, warn=notices.warn, user=user)
        is_copy = fork or before is not None
        original = replacing if replacing and is_copy and resume in (None, replacing.id) else None
        async with AsyncExitStack() as on_failure:
            on_failure.callback(journal.close)
            if original:
                journal.copy(original._journal.contents, original.id, before)
            elif resume:
                journal.resume(resume, as_copy=is_copy, before=before, may_copy=may_copy)
            if name is not None:
                journal.rename(name, may_share=not resume)
            resumes = bool(resume) and not original
            if resumes and (replacing or resume != workspace.resumed):
                assistant = await resuming.assistant_for(journal.settings, assistant, notices)
            saved = journal.settings if resumes else None
            if original:
                prompt = original._prompt
            else:
                prompt = resuming.first_prompt(assistant, saved, replacing=bool(replacing))
            prompt = _extended(prompt, extra_system)
            session = cls(
                assistant.afresh() if assistant.options.served else assistant,
                frontend,
                journal,
                notices,
                prompt,
                hooks=hooks,
                batch=batch,
                replacing=replacing,
            )
            on_failure.push_async_callback(session._hand_over if replacing else session.aclose)
            if resumes:
                session._take_up_saved_state()
            if original and session.conversation.messages:
                journal.flush()
            await session._add_history(history)
            notices.raise_if_strict(strict=assistant.settings.strict)
            await session._deliver_notices()
            on_failure.pop_all()
        if replacing:
            await replacing._hand_over(session._began_by)
            assistant.close_with(session)
        return session

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop the background jobs, and run the user's SessionEnd hooks."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            await self.jobs.aclose()
            if self._user_hooks:
                await self._user_hooks.end("other")
        finally:
            self._journal.close()
            if not (self._journal.id or self._batch):
                results = self.assistant.workspace.results_of(self._journal)
                shutil.rmtree(results, ignore_errors=True)
        await self._deliver_notices()

    # The conversation

    @property
    def id(self) -> str | None:
        """None unless the conversation is saved in full."""
        return None if self._journal.failing else self._journal.id

    @property
    def conversation(self) -> Conversation:
        """For reading. It is changed only through this class."""
        return self._journal.conversation

    @property
    def contents(self) -> Contents:
        """For reading: the conversation with all that is saved beside it."""
        return self._journal.contents

    @property
    def system_prompt(self) -> str:
        return self._prompt.text

    def rename(self, name: str) -> None:
        self._journal.rename(name)

    def checkpoint_ids(self, *, last_turn_only: bool = False, since: int = 0) -> list[str]:
        """The checkpoints of the turns from the message at index `since` on, oldest first."""
        since = self.conversation.turn_start if last_turn_only else since
        changed = self.conversation.annotations(FilesChanged, since)
        return list(dict.fromkeys(each.checkpoint for each in changed))

    def context_breakdown(self) -> dict[str, int]:
        """An estimate of the tokens that each part of the next request takes."""
        active = self._chain().tools()
        specs = [tool.spec for name, tool in active.tools.items() if name not in active.hidden]
        return compaction.token_breakdown(self._prompt.text, specs, self.conversation)

    def describe_loaded(self) -> list[str]:
        """Names for the instruction files, project config and skills that the model really has."""
        assistant = self.assistant
        workspace = assistant.workspace
        names = []
        for path in self._prompt.files_sent(assistant.surroundings(), self.conversation.messages):
            is_in_project = path.is_relative_to(workspace.root)
            names.append(
                os.path.relpath(path, workspace.environment.cwd) if is_in_project else str(path)
            )
        if workspace.project and workspace.project.trusted_parts:
            names.append("the project's config")
        if hooks := assistant.loaded.hooks:
            names.append(pluralize(len(hooks.hooks), "hook"))
        if skills := assistant.loaded.skills:
            names.append(pluralize(len(skills), "skill"))
        return names

    # Turns

    async def send(
        self,
        text: str,
        attachments: Sequence[Attachment] = (),
        answer_format: AnswerFormat | None = None,
        *,
        typed: str = "",
    ) -> Result:
        """Run a turn. `answer_format` replaces that of the options. See `Draft` for `typed`."""
        self._turn = None
        self._chosen_format = answer_format
        self._changes = ChangeRecord(self._journal)
        await self.assistant.retry_missing_sources()
        if not self.conversation.messages:
            text = "\n\n".join(filter(None, [self._opening_prompt(), text]))
        try:
            message = await self._admit(
                await self._compose(Draft(text, attachments, typed), "prompt")
            )
        except BlockedPromptError as error:
            self.failure = error
            return await self._finish(Result(status="error", error={"message": str(error)}))
        self._withdraw()
        self._begin_turn(message)
        return await self._run()

    async def go_on(self) -> Result:
        """Continue a turn that has reached a limit."""
        self._withdraw()
        return await self._run()

    async def retry(self) -> Result:
        """Ask again. A turn that broke off after its calls is continued, so they run only once."""
        self._turn = None
        conversation = self.conversation
        choice = self.assistant.tool_choice(self._switched_off)
        self._withdraw()
        conversation.close_open_calls()
        turn = conversation.messages[conversation.turn_start :]
        is_unfinished = self._last_turn_broke_off or conversation.awaits_reply
        if is_unfinished and any(isinstance(message, ToolMessage) for message in turn):
            conversation.add(Undo(whole_turn=False))
        else:
            checkpoints = conversation.annotations(FilesChanged, since=conversation.turn_start)
            self._begin_turn(replace(self._take_back(), tool_choice=choice))
            for checkpoint in checkpoints:  # The files are still as the first try left them.
                conversation.add(checkpoint)
        return await self._run()

    def take_back(self) -> str:
        """Remove the last turn from the conversation, and return what the user said in it."""
        return self._take_back().text

    @property
    def can_redo(self) -> bool:
        return self.conversation.can_redo

    def redo(self) -> bool:
        """Put back the turn that `take_back` last removed, and say whether there was one."""
        conversation = self.conversation
        if not conversation.can_redo:
            return False
        conversation.add(Redo())
        self._model_notices.put_back(notices_in(conversation.messages[conversation.turn_start :]))
        return True

    async def compact(self, focus: str = "") -> None:
        """Summarise the older messages, keeping above all what `focus` names."""
        if self.pending:
            raise UsageError("A call waits for approval. Decide it, or send a message, first.")
        window = self.assistant.model_in_use.facts.context_window
        if not compaction.cut_point(self.conversation, window):
            raise UsageError("There is nothing to compact yet.")
        await self._chain().turn(self._emit, None).compact(manual=True, focus=focus)

    def unfinished_result(self, status: Status, error: str = "") -> Result:
        """The result of a turn that an exception has ended."""
        if self._turn:
            return self._completed(self._turn.result(status, error))
        return self._completed(Result(status=status, error={"message": error}))

    @property
    def last_turn_start_time(self) -> float | None:
        """When the last turn began, or None if it did not run here."""
        if not self.conversation.messages:
            return None
        return self._start_times.get(self.conversation.turn_start)

    async def expand_command(self, text: str) -> str:
        """The message of the skill that the text names as `/NAME`, or else the text itself."""
        command = re.fullmatch(r"/([\w-]+)(?:\s+(.*))?", text, re.DOTALL)
        if not command or command[1].lower() not in self.assistant.prompt_commands:
            return text
        return await self.fill_prompt(command[1].lower(), (command[2] or "").strip())

    async def fill_prompt(self, name: str, argument: str) -> str:
        """The message that one of `prompt_commands` sends. Its source may ask the user first."""
        context = self.assistant.workspace.call_context(self.assistant.settings)
        if self._frontend.can_ask:
            context = replace(context, ask_user=self._ask_user)
        with calling(context):
            return await self.assistant.prompt_commands[name].fill(argument)

    # Calls that wait

    @property
    def pending(self) -> "list[WaitingCall]":
        """The calls that wait for approval, in the model's order."""
        return self._waiting.pending if self.conversation.waiting_calls else []

    async def decide(
        self,
        id: str,
        decision: bool | str,
        answer_format: AnswerFormat | None = None,
        *,
        by: str = "",
    ) -> Result:
        """Approve a waiting call with True or refuse it with a reason, and go on with its turn.

        `by` is who decides: by default, the user of this process.
        """
        from agent_cli.assistant.answer_format import format_from_json
        from agent_cli.assistant.waiting import local_user, result_so_far

        async with self._with_the_turns_rules():
            call, stopped = self._waiting.claim(id, decision, by or local_user(), self.assistant)
            self._prompt = resuming.prompt_as_saved(self._prompt, self._journal.settings)
            self._chosen_format = (
                answer_format or self._chosen_format or format_from_json(stopped.answer_format)
            )
            if decision is True:
                self._approvals.approved[call.request.call_id] = call.arguments
            # The check is due for what the turn changed before it stopped, too.
            self._changes.has_any |= bool(stopped.checkpoint)
            return await self._run(result_so_far(stopped), stopped.checkpoint)

    @asynccontextmanager
    async def _with_the_turns_rules(self) -> AsyncIterator[None]:
        """For the rest of a turn that has waited. The next turn has none of them."""
        missing = self._waiting.missing_values(self.assistant.overrides)
        if missing:
            await self.switch(self.assistant.overrides.changed(**missing))
        try:
            yield
        finally:
            if missing:
                overrides = self.assistant.overrides
                own = {key: value for key, value in overrides.values.items() if key not in missing}
                await self.switch(replace(overrides, values=own))

    async def ask_about_pending(self) -> Result:
        """Put each waiting call to the user, and go on with the turn. There must be one."""
        while True:
            call = self.pending[0]
            answer = await self._frontend.approve(replace(call.request, editable="", rules=()))
            result = await self.decide(call.id, answer.allowed or answer.reason)
            if not result.pending:
                return result

    @cached_property
    def _waiting(self) -> "WaitingCalls":
        from agent_cli.assistant.waiting import WaitingCalls

        return WaitingCalls(self._journal)

    @property
    def _may_wait(self) -> bool:
        return self._journal.saves and self.assistant.settings.permissions.wait_for_approval

    def _withdraw(self) -> None:
        if self.conversation.waiting_calls:
            self._waiting.withdraw()

    async def _stop_to_wait(self, result: Result, checkpoint: str | None) -> Result:
        try:
            new = self._waiting.save(self.assistant, result, self._answer_format, checkpoint)
        except AgentError as error:
            self.failure = error
            self._withdraw()
            return replace(result, status="error", error={"message": str(error)})
        if self._user_hooks:
            for call in new:
                await self._user_hooks.call_waits(call.as_json())
        return replace(result, pending=[call.as_pending() for call in self.pending])

    # Settings

    async def switch(self, overrides: Overrides, *, reload: bool = False) -> None:
        """Take up other settings. If they are refused, nothing changes."""
        await self._switch(replace(self.assistant.options, overrides=overrides), reload=reload)

    async def switch_agent(self, wanted: str | None) -> None:
        """Take up a named agent, or with None leave the present one."""
        assistant = self.assistant
        agent = agents.load_agent(wanted, assistant.options) if wanted else None
        # Start from the workspace's overrides, since later changes would outrank the new agent.
        overrides = replace(assistant.workspace.overrides, agent=agent)
        await self.switch(overrides.keeping_guards_of(assistant.overrides))

    async def set_system_prompt(self, text: str | None) -> None:
        """Replace the system prompt. With None it is the built-in one, made anew."""
        await self.switch(self.assistant.overrides.changed(system=text))
        self._prompt = self.assistant.prompt
        self._save_settings()

    @property
    def mode(self) -> Mode:
        return self.assistant.policy.mode

    async def set_mode(self, mode: Mode) -> None:
        """The mode "edits" loads the editing tools if need be."""
        overrides = self.assistant.overrides.changed(mode=mode, plan=mode == "plan")
        if mode == "edits" and not self.assistant.tools.keys() >= set(_EDITING_TOOLS):
            toolbox = [*overrides.values.get("toolbox", []), *_EDITING_TOOLS]
            overrides = overrides.changed(toolbox=toolbox)
        await self.switch(overrides)

    async def add_source(self, source: SourceConfig) -> None:
        """Add a source, in place of any of its name. Raises UsageError if it does not work."""
        options = self.assistant.options
        others = [each for each in options.sources if each.name != source.name]
        await self._switch(replace(options, sources=[*others, replace(source, required=True)]))

    @property
    def enabled_tools(self) -> list[str]:
        return [name for name in self.assistant.tools if name not in self._switched_off]

    def offered_tools(self) -> list[str]:
        """The names of all the tools that the model may call in the next turn."""
        return list(self._chain().tools().tools)

    async def switch_tools(self, words: Sequence[str], *, on: bool) -> None:
        """Switch these tools, or all if none is named. A bundled tool is loaded if need be."""
        assistant = self.assistant
        names = [tool_name(name) for name in expand_sets(words)]
        available = {*assistant.tools, *assistant.added_tools}
        unloaded = [name for name in toolbox_names() if name in names and name not in available]
        for name in set(names) - available - set(unloaded):
            assistant.loaded.toolset.find(name)  # It raises, with a suggestion.
        if on and unloaded:
            toolbox = [*assistant.overrides.values.get("toolbox", []), *unloaded]
            await self.switch(assistant.overrides.changed(toolbox=toolbox))
        if on:
            self._switched_off.difference_update(names if words else set(self._switched_off))
        else:
            self._switched_off.update(available.intersection(names) if words else available)
        self._save_settings()

    def describe_permissions(self) -> str:
        from agent_cli.permissions.report import list_rules

        return list_rules(self.assistant.policy, self._approvals.granted)

    async def _switch(self, options: Options, *, reload: bool = False) -> None:
        before = self.assistant
        try:
            self.assistant = await before.replaced(options, self._switched_off, reload=reload)
            if self.assistant.settings.prompt != before.settings.prompt:
                self._prompt = self.assistant.prompt
            self._save_settings()
        finally:
            await self._deliver_notices()

    def _save_settings(self) -> None:
        assistant = self.assistant
        if self._journal.saves:
            saved = saved_settings.to_save(
                assistant.options, assistant.settings, assistant.config, self._switched_off
            )
            facts = dict(self._prompt.facts)
            self._journal.remember(replace(saved, system=self._prompt.text, facts=facts))

    # Opening and closing

    def _take_up_saved_state(self) -> None:
        """Switch off what a resumed conversation had off, and say what has changed around it."""
        options = self.assistant.options
        self._switched_off = set() if options.reset else set(self._journal.settings.switched_off)
        began_in = self._journal.began_in
        if began_in not in (None, str(options.environment.cwd)):
            hint = ""
            if options.latest:
                hint = advice(command=" --continue --here takes this one's latest.", api="")
            self._notices.inform(f"This conversation began in another directory, {began_in}.{hint}")
        had_sandbox = self._prompt.told(self.conversation.messages).get("sandbox", "off") != "off"
        is_wanted_off = options.reset or options.overrides.values.get("sandbox") is False
        if had_sandbox and not self.assistant.is_sandboxed and not is_wanted_off:
            self._notices.warn(
                "This conversation had the sandbox, which is off now. "
                f"Add {option('sandbox')} to keep it."
            )

    async def _add_history(self, history: Sequence[Message]) -> None:
        """Add earlier messages, but for one that a hook refuses, and the replies to that."""
        kept: list[Message] = []
        is_refused = False
        for message in history:
            if begins_a_turn(message):
                is_refused = not await self._hooks_would_pass(message.text)
            if not is_refused:
                kept.append(message)
        # A server's client does not know the agent's own prompt, which led its first message.
        opening = self._opening_prompt() if kept else ""
        if opening and isinstance(first := kept[0], UserMessage) and opening not in first.text:
            kept[0] = replace(first, parts=(TextPart(opening), *first.parts))
        for message in kept:
            self.conversation.add(message)

    async def _hooks_would_pass(self, prompt: str) -> bool:
        if hooks := self._hooks_of_the_user():
            self._chain().hooks(self.assistant, self._prompt)  # It tells them where they run.
            try:
                await hooks.check_prompt(prompt)
            except BlockedPromptError:
                return False
        return True

    async def _hand_over(self, reason: str = "other") -> None:
        """Close, but leave the jobs to the session that follows."""
        self._is_closed = True
        try:
            if self._user_hooks:
                await self._user_hooks.end(reason)
        finally:
            self._journal.close()

    def _hooks_of_the_user(self) -> "UserHooks | None":
        if self.assistant.loaded.hooks and not self._user_hooks:
            from agent_cli.user_hooks.session import UserHooks

            journal = self._journal
            self._user_hooks = UserHooks(
                self.conversation,
                inform=self._notices.inform,
                warn=self._notices.warn,
                id=journal.future_id if journal.saves else None,
                transcript_path=lambda: str(catalog.path_of(journal.id)) if journal.id else "",
                source=self._began_by,
            )
        return self._user_hooks

    # Running a turn

    def _opening_prompt(self) -> str:
        """The agent's own prompt. It is left out if it lacks a value."""
        with suppress(UsageError):
            return self.assistant.opening_prompt()
        return ""

    @property
    def _answer_format(self) -> AnswerFormat | None:
        assistant = self.assistant
        return self._chosen_format or assistant.options.answer_format or assistant.answer_format

    async def _compose(self, draft: Draft, origin: Origin) -> UserMessage:
        for url in _URL.findall(draft.typed):  # It may end a sentence, or stand in brackets.
            self._approvals.typed_urls |= {url, url.rstrip(".,;:!?"), url.rstrip(".,;:!?')]")}
        text, attachments = draft.text, list(draft.attachments)
        if answer_format := self._answer_format:
            first = attachments[0] if attachments else None
            if isinstance(first, TextFile) and first.is_piped:  # That belongs to the prompt.
                attachments.insert(1, replace(first, text=answer_format.instruction))
            else:
                text += f"\n\n{answer_format.instruction}"
        model = self.assistant.model_in_use
        if attachments:
            message = await in_thread(partial(compose, text, attachments, model, self._overflow()))
        else:
            message = compose(text, (), model)
        choice = self.assistant.tool_choice(self._switched_off) if origin == "prompt" else "auto"
        return replace(message, tool_choice=choice, origin=origin)

    def _overflow(self) -> Overflow | None:
        """Where a text goes that is too long for the model, if it has a tool to search it."""
        if "search_files" not in self.enabled_tools:
            return None
        return Overflow(
            directory=self.assistant.workspace.results_of(self._journal),
            window=self.assistant.model_in_use.facts.context_window,
            warn=self._notices.warn,
        )

    async def _admit(self, message: UserMessage) -> UserMessage:
        """Pass what the user says through the hooks, which may add to it or refuse it."""
        turn = TurnContext(conversation=self.conversation, emit=self._emit)
        try:
            for hook in self._chain().hooks(self.assistant, self._prompt):
                message = await hook.before_prompt(turn, message)
        except AgentError as error:
            raise BlockedPromptError(str(error)) from None
        return message

    def _begin_turn(self, message: UserMessage) -> None:
        self._save_settings()
        self.conversation.add(self._model_notices.added_to(message, self.assistant, self._prompt))
        self._start_times[self.conversation.turn_start] = time.time()

    async def _run(self, earlier: Result | None = None, checkpoint: str | None = None) -> Result:
        """Run the loop from where the conversation stands, or from where `earlier` stopped."""
        assistant = self.assistant
        assistant.loaded.toolset.pass_on_warnings(self._notices.warn)
        batch = self._batch
        checkpointing = (
            batch.checkpointing
            if batch
            else assistant.new_checkpointing(self._journal.id, continuing=checkpoint)
        )
        waiting = self._waiting if earlier or self._may_wait else None
        self._approvals.defer = waiting.defer if waiting and self._may_wait else None
        turn = self._chain(checkpointing, waiting).turn(self._emit, self._answer_format, earlier)
        self._turn = turn
        self._last_turn_broke_off = True
        undecided = {call.request.call_id for call in self.pending} if earlier else None
        result = Result(status="interrupted", error={"message": "Interrupted."})
        try:
            try:
                result = await turn.run(undecided)
            finally:
                self.failure = turn.failure
                assistant.loaded.toolset.pass_on_warnings(self._notices.warn)
                if not batch and (finished := await checkpointing.finish()):
                    checkpoint = finished
                    self.conversation.add(FilesChanged(finished))
            if result.status == "waiting":
                result = await self._stop_to_wait(result, checkpoint)
        except Exception as error:
            result = Result(status="error", error={"message": str(error) or repr(error)})
            raise
        finally:
            self._approvals.approved.clear()
            if waiting:
                waiting.end_run()
            self._record_ending(result)
        self._last_turn_broke_off = bool(result.error)
        return await self._finish(result)

    def _chain(
        self, checkpointing: Checkpointing | None = None, waiting: Hook | None = None
    ) -> Chain:
        batch = self._batch
        return Chain(
            assistant=self.assistant,
            prompt=self._prompt,
            journal=self._journal,
            frontend=self._frontend,
            notices=self._notices,
            jobs=self.jobs,
            approvals=self._approvals,
            switched_off=self._switched_off,
            extra_hooks=self._extra_hooks,
            user_hooks=self._hooks_of_the_user(),
            take_steering=self._take_steering,
            ask_user=self._ask_user,
            budget=batch.budget if batch else self.assistant.new_budget(user=self._journal.user),
            change_lock=self._change_lock,
            checkpointing=checkpointing or Checkpointing(None),
            changes=self._changes,
            waiting=waiting,
        )

    def _record_ending(self, result: Result) -> None:
        if result.error and (recorder := self.assistant.options.recorder):
            recorder.mark_failed()
        ended = Ended(
            status=result.status,
            error=result.error["message"] if result.error else None,
            agent=self.assistant.agent_name,
            cost=self.conversation.spent.cost,
            changes=sum(1 for _ in self._journal.contents.each(Change)),
        )
        self._journal.note(ended)

    async def _finish(self, result: Result) -> Result:
        if result.error and (recorder := self.assistant.options.recorder):
            recorder.mark_failed()
        result = self._completed(result)
        await self._emit(result)
        return result

    def _completed(self, result: Result) -> Result:
        warnings = [*self.assistant.warnings, *self._notices.warnings, *result.warnings]
        return replace(
            result, conversation=self._journal.id, warnings=list(dict.fromkeys(warnings))
        )

    def _take_back(self) -> UserMessage:
        conversation = self.conversation
        said = [
            message
            for message in conversation.messages[conversation.turn_start :]
            if isinstance(message, UserMessage) and message.origin != "loop"
        ]
        if not said:
            raise UsageError("Nothing has been said yet.")
        notices = notices_in(said)
        self._withdraw()
        conversation.add(Undo())
        self._model_notices.taken_back(notices)
        self._last_turn_broke_off = False
        parts = [part for message in said for part in message.parts if part not in notices]
        return UserMessage(tuple(parts))

    async def _take_steering(self) -> UserMessage | None:
        draft = self._frontend.take_steering()
        if not draft:
            return None
        try:
            return await self._admit(await self._compose(draft, "steering"))
        except AgentError as error:
            await self._emit(Notice(message=f"{error} That message was not sent."))
            return None

    async def _ask_user(self, question: str, choices: Sequence[str] = ()) -> str:
        async with self._approvals.question_lock:
            return await self._frontend.ask(question, choices)

    async def _emit(self, event: Event) -> None:
        await self._deliver_notices()
        inner = event.event if isinstance(event, Subagent) else event
        if self._frontend.shows_details or not isinstance(inner, CallProgress | Progress):
            await self._frontend.show(event)

    async def _deliver_notices(self) -> None:
        await self.assistant.workspace.notices.deliver(self._frontend.show)
        await self._notices.deliver(self._frontend.show)


def _extended(prompt: SystemPrompt, more: str) -> SystemPrompt:
    return replace(prompt, text=f"{prompt.text}\n\n{redact(more)}".strip()) if more else prompt
