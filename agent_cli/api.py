"""The assistant, for a script."""

import asyncio
import json
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from agent_cli.assistant.answer_schema import TypedAnswer, read_schema
from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment, read_attachment
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.history import from_json, to_json
from agent_cli.assistant.options import Options
from agent_cli.assistant.recordings import open_recording
from agent_cli.assistant.session import Session
from agent_cli.assistant.workspace import Workspace, conversation_to_resume
from agent_cli.config.resolve import Overrides
from agent_cli.config.source_kinds import SOURCE_KINDS, SourceTables, take_sources
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import AgentError
from agent_cli.events import Event, Notice, Result
from agent_cli.files.images import Image
from agent_cli.messages import image_part
from agent_cli.permissions.approval import Approval, ApprovalRequest
from agent_cli.sources import sources_in
from agent_cli.storage import approvals, catalog, records
from agent_cli.system import threads
from agent_cli.system.environment import Environment
from agent_cli.tooling.tool import Tool, tool
from agent_cli.util.json_values import Json

_log = logging.getLogger("agent_cli")
_BUSY = "This agent is busy. Use one Agent for each concurrent conversation."

File = str | os.PathLike[str]
Files = File | Image | Iterable[File | Image]


class Agent:
    """One conversation with a model, used as `async with Agent(...) as agent`, or by `ask_sync`.

    Args:
        tools: Functions, with or without `@tool`. No others are offered unless they are asked for.
        agent: The name or the file of a named agent. The other arguments beat its settings.
        variables: The values for the placeholders in that agent's prompt.
        history: Earlier messages to continue from, as the property `history` gives them.
        profile: A profile of the user's config. By default, the default one.
        approve: Called, or awaited, with the keywords `name` and `arguments` when a tool needs
            approval. The tool runs only if it returns True. A string refuses the call, and is the
            reason that the model gets. Without `approve`, such a tool does not run.
        configured_tools: Also offer all that the command would: the default toolbox, and the
            user's plugins and sources. By default, if `agent` is given or the resumed
            conversation had them.
        project: Use the working directory's project: its AGENTS.md, and its config if trusted.
        cwd: The directory to work in. By default, the process's when the agent is first opened.
        api_key: The model's key, in place of one from a variable or a command.
        save: Save the conversation, under this name if it is text. By default, if it is resumed.
        resume: The id or name of a saved conversation to continue, or True for the project's
            latest.
        reset: Resume without the tools, rules and limits that the conversation had.
        record: A file in which to save the model's replies.
        replay: Such a file, whose replies are served with no endpoint and no key.
        settings: Any keys of a profile, such as `model`, `system`, `toolbox` or `deny`, and the
            config's tables of sources, such as `mcp`, `openapi` and `postgres`.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        agent: File | None = None,
        variables: Mapping[str, object] | None = None,
        history: Sequence[Mapping[str, Any]] | None = None,
        profile: str | None = None,
        approve: Callable[..., Any] | None = None,
        configured_tools: bool | None = None,
        project: bool = False,
        cwd: File | None = None,
        api_key: str | None = None,
        save: bool | str | None = None,
        resume: bool | str | None = None,
        reset: bool = False,
        record: File | None = None,
        replay: File | None = None,
        **settings: Any,
    ) -> None:
        if record and replay:
            raise AgentError("An Agent can record or replay, not both. Drop one.")
        if history and resume:
            raise AgentError("An Agent can take a history or resume, not both. Drop one.")
        self._given_history = from_json([] if history is None else history)
        self._has_variables = variables is not None
        tables = {kind: settings.pop(kind) for kind in SOURCE_KINDS if kind in settings}
        self._sources = _source_tables(tables)
        self._environment = None if cwd is None else _environment_at(cwd)
        self._record = record
        self._replay = replay
        saves = bool(resume) if save is None else save is not False
        if settings.get("wait_for_approval") and not saves:
            raise AgentError("Only a saved conversation can wait for approval. Pass save=True.")
        self._resume = resume
        self._takes_saved_tools = bool(resume) and configured_tools is None and not reset
        self._make_options = partial(
            Options,
            overrides=Overrides(profile, settings),
            api_key=api_key,
            functions=[each if isinstance(each, Tool) else tool(each) for each in tools],
            configured_tools=bool(agent) if configured_tools is None else configured_tools,
            agent=os.fspath(agent) if agent else None,
            variables=variables or {},
            use_project=project,
            save=saves,
            checkpoints="saved" if saves else "none" if save is False else "saved_if_sandboxed",
            name=save if isinstance(save, str) else None,
            resume=resume if isinstance(resume, str) else None,
            latest=resume is True,
            reset=reset,
        )
        self._options: Options | None = None
        self._frontend = _ScriptFrontend(approve)
        self._resources = AsyncExitStack()
        self._session: Session | None = None
        self._is_open = False
        self._running: AsyncGenerator[Event] | None = None
        self._sync_lock = threading.Lock()

    async def __aenter__(self) -> Self:
        await self._open(self._settled_options())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._end_run()
        self._is_open = False
        await self._resources.aclose()

    @property
    def history(self) -> list[Json]:
        """The conversation as plain JSON, in the form of OpenAI's chat messages.

        It is what the model would be sent, so older messages may have given way to a summary.
        """
        if not self._session:
            return to_json(self._given_history)
        return to_json(self._session.conversation.snapshot())

    @property
    def pending(self) -> list[Json]:
        """The calls that wait for approval, as `Result.pending` lists them."""
        return [call.as_pending() for call in self._open_session().pending]

    async def run(
        self, prompt: str = "", *, schema: object = None, attach: Files = ()
    ) -> AsyncGenerator[Event]:
        """Add the prompt to the conversation, and yield what happens. The last is a Result.

        Args:
            schema: What the answer must fit: a Pydantic model or another type, a JSON Schema, or
                a list of fields such as "name, age: integer". The Result's `data` is then the
                answer as such a value.
            attach: Text files, PDFs and images to send along.
        """
        session = self._open_session()
        is_first = not session.conversation.messages
        needs_opening = is_first and (self._has_variables or not prompt)
        opening = session.assistant.opening_prompt() if needs_opening else ""
        if not (opening or prompt.strip()):
            raise AgentError("The prompt is empty. Give run() or ask() some text.")
        environment = self._settled_options().environment
        answer_format = _answer_format(schema, environment)
        attachments = await _attachments(attach, environment)
        send = partial(session.send, prompt, attachments, answer_format)
        async with aclosing(self._events_of(send)) as events:
            async for event in events:
                yield event

    async def ask(self, prompt: str = "", *, schema: object = None, attach: Files = ()) -> Result:
        """Like `run`, for the result alone."""
        events = self.run(prompt, schema=schema, attach=attach)
        results = [event async for event in events if isinstance(event, Result)]
        return results[-1]

    async def decide(self, id: str, decision: bool | str, *, schema: object = None) -> Result:
        """Decide a call of `Result.pending`, and go on with its turn.

        Args:
            decision: Only True lets the call run. A string refuses it, and is the reason that the
                model gets.
            schema: The turn's type again, if another process has asked and `data` is to be an
                instance of it.
        """
        session = self._open_session()
        if not isinstance(decision, bool | str):
            raise AgentError("A decision is True, False, or a string that refuses with a reason.")
        self._check_directory(session.assistant)
        answer_format = _answer_format(schema, session.assistant.environment)
        decide = partial(session.decide, id, decision, answer_format)
        results = [event async for event in self._events_of(decide) if isinstance(event, Result)]
        return results[-1]

    def ask_sync(self, prompt: str = "", *, schema: object = None, attach: Files = ()) -> Result:
        """Like `ask`, for a script with no event loop. It stops all that it has started."""

        async def open_and_ask() -> Result:
            options = self._settled_options()
            # A local model's server would otherwise stay up for the next command.
            values = {"local_idle_minutes": 0} | options.overrides.values
            await self._open(replace(options, overrides=replace(options.overrides, values=values)))
            try:
                return await self.ask(prompt, schema=schema, attach=attach)
            finally:
                await self.__aexit__()

        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise AgentError(
                "ask_sync() cannot block an event loop, and one is running, as in a notebook. "
                "Write `async with agent:` and in it `await agent.ask(...)`."
            )
        if self._is_open or not self._sync_lock.acquire(blocking=False):
            raise AgentError(_BUSY)
        try:
            return asyncio.run(open_and_ask())
        finally:
            self._sync_lock.release()

    def _check_directory(self, assistant: Assistant) -> None:
        """A turn's plugins may open files by relative paths, which start from the process's."""
        directory = assistant.environment.cwd
        if not self._resume or self._environment or directory == Path.cwd():
            return
        if any(tool.source.endswith(".py") for tool in assistant.loaded.toolset.plugins.values()):
            raise AgentError(
                f"The call waits in {directory}, and its plugins would open relative paths in "
                f"{Path.cwd()}. Call os.chdir() before you open the Agent, or pass that directory "
                "as cwd if they use working_directory()."
            )

    def _settled_options(self) -> Options:
        """The options, whose directory is fixed when they are first needed."""
        if not self._options:
            environment = self._environment or _environment_for(self._resume)
            sources = sources_in(self._sources, environment.cwd, environment)
            self._options = self._make_options(
                environment=environment,
                # A script names what it needs, so a source that does not start is an error.
                sources=[replace(source, required=True) for source in sources],
                recording=open_recording(self._record, self._replay, environment),
            )
        return self._options

    async def _open(self, options: Options) -> None:
        """Open an assistant. An agent that is opened again continues its conversation."""
        earlier = self._session
        if earlier:  # A saved one is read again, as others may have added to it.
            name = None if earlier.id else options.name
            options = replace(options, resume=earlier.id, latest=False, name=name)
        async with AsyncExitStack() as resources:
            workspace = await threads.in_thread(lambda: Workspace(self._as_it_was(options)))
            assistant = await resources.enter_async_context(
                Assistant.open(workspace, self._frontend)
            )
            is_in_memory = bool(earlier and not earlier.id)
            self._session = await resources.enter_async_context(
                await Session.open(
                    assistant,
                    self._frontend,
                    resume=workspace.resumed,
                    name=options.name,
                    history=() if earlier else self._given_history,
                    fork=is_in_memory,
                    replacing=earlier if is_in_memory else None,
                )
            )
            if options.recorder:
                resources.callback(options.recorder.save, _log.warning)
            self._resources = resources.pop_all()
            self._is_open = True

    def _as_it_was(self, options: Options) -> Options:
        """A resumed conversation brings back its tools, and a turn that waits its project."""
        conversation = conversation_to_resume(options) if self._resume else None
        if not conversation:
            return options
        saved = catalog.read(conversation)
        # An earlier format does not say whether a script or the command began the conversation.
        if self._takes_saved_tools and saved.version == records.VERSION:
            options = replace(options, configured_tools=saved.settings.configured_tools)
        stopped = saved.last(records.Stopped)
        if stopped and stopped.use_project and approvals.waiting(conversation):
            options = replace(options, use_project=True)
        return options

    async def _events_of(
        self, run_turn: Callable[[], Coroutine[Any, Any, Result]]
    ) -> AsyncGenerator[Event]:
        await self._end_run()
        self._running = self._frontend.events_of(run_turn)
        async with aclosing(self._running) as events:
            async for event in events:
                yield _without_half_answer(event) if isinstance(event, Result) else event

    def _open_session(self) -> Session:
        if not (self._is_open and self._session):
            raise AgentError("The agent is not open. Use it as `async with Agent(...) as agent`.")
        return self._session

    async def _end_run(self) -> None:
        """End the last run, which is still open if the caller left its loop with `break`."""
        if self._running and self._running.ag_running:  # type: ignore[attr-defined]
            raise AgentError(_BUSY)
        if self._running:
            await self._running.aclose()


class _ScriptFrontend(Frontend):
    """Hands the events to the caller of `Agent.run`, and approval to the caller's function."""

    shows_details = False

    def __init__(self, approve: Callable[..., Any] | None) -> None:
        self.can_approve = approve is not None
        self._approve = approve
        self._queue: asyncio.Queue[Event | None] | None = None
        self._early_warnings = deque[Event]()

    async def show(self, event: Event) -> None:
        """Wait until the caller asks for the next event, so that a `break` stops the turn."""
        is_warning = isinstance(event, Notice) and event.warning
        if isinstance(event, Notice) and (is_warning or not self._queue):
            _log.warning(event.message)
        if self._queue:
            self._queue.put_nowait(event)
            await self._queue.join()
        elif is_warning:
            self._early_warnings.append(event)

    async def approve(self, request: ApprovalRequest) -> Approval:
        assert self._approve
        keywords = {"name": request.tool, "arguments": request.arguments}
        answer = await threads.call(self._approve, keywords)
        return Approval(allowed=answer is True, reason=answer if isinstance(answer, str) else "")

    async def events_of(
        self, run_turn: Callable[[], Coroutine[Any, Any, Result]]
    ) -> AsyncGenerator[Event]:
        while self._early_warnings:
            yield self._early_warnings.popleft()
        queue = asyncio.Queue[Event | None]()
        self._queue = queue
        turn = asyncio.create_task(run_turn())
        turn.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
                queue.task_done()
            turn.result()
        finally:
            self._queue = None
            if turn.cancel():
                await asyncio.wait([turn])


def _without_half_answer(result: Result) -> Result:
    """A script that forgets to look at `status` must not act on an answer that was cut off."""
    return result if result.status in ("done", "unapproved") else replace(result, answer="")


def _environment_for(resume: bool | str | None) -> Environment:
    """The process's, unless a call waits in the resumed conversation: that runs where it began."""
    if isinstance(resume, str):
        for call in approvals.waiting(catalog.find(resume)):
            return _environment_at(call.directory)
    return Environment.of_process()


def _environment_at(cwd: File) -> Environment:
    directory = Path(cwd).expanduser().resolve()
    if not directory.is_dir():
        raise AgentError(f"cwd must be a directory, and {directory} is not one.")
    return Environment(directory, os.environ)


def _source_tables(tables: Json) -> SourceTables:
    try:
        plain = json.loads(json.dumps(tables, default=os.fspath))
    except TypeError as error:
        raise AgentError(f"Give a source as in the config, with plain values: {error}.") from None
    return take_sources(plain, "the options")


def _answer_format(schema: object, environment: Environment) -> AnswerFormat | None:
    if schema is None:
        return None
    try:
        if isinstance(schema, os.PathLike):
            schema = str(environment.path(schema))
        if isinstance(schema, str | dict):
            return read_schema(schema, _log.warning, environment.cwd)
        return TypedAnswer(schema)
    except ValueError as error:
        raise AgentError(f"The schema cannot be used: {error}") from None


async def _attachments(files: Files, environment: Environment) -> list[Attachment]:
    attachments: list[Attachment] = []
    for file in [files] if isinstance(files, str | os.PathLike | Image) else files:
        if isinstance(file, Image):
            attachments.append(image_part(file))
        else:
            read = partial(read_attachment, os.fspath(file), environment, _log.warning)
            attachments.append(await threads.in_thread(read))
    return attachments
