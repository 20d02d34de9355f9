"""One ACP session: its assistant, its turns, and the options that the editor can set."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import get_args

from acp import schema

from agent_cli.assistant.assistant import Assistant
from agent_cli.assistant.attachments import Attachment
from agent_cli.assistant.frontend import Draft
from agent_cli.assistant.options import Options
from agent_cli.assistant.session import Session
from agent_cli.assistant.workspace import Workspace
from agent_cli.config import cache
from agent_cli.config.settings import REASONING_LEVELS, Mode
from agent_cli.errors import AgentError, RefusalError, UsageError
from agent_cli.events import Status
from agent_cli.frontends.serve.acp.editor import Editor
from agent_cli.frontends.serve.acp.prompts import Block, linked_paths, read_prompt
from agent_cli.frontends.serve.acp.unsaved import UnsavedChanges
from agent_cli.frontends.serve.process import Tasks, cancel_once
from agent_cli.system.threads import in_thread
from agent_cli.util.text import one_line, suggest

_STOP_REASONS: dict[Status, schema.StopReason] = {
    "done": "end_turn",
    "unapproved": "end_turn",
    "step_limit": "max_turn_requests",
    "budget_limit": "max_tokens",
    "truncated": "max_tokens",
    "interrupted": "cancelled",
}
_MODES: tuple[Mode, ...] = get_args(Mode)
_DEFAULT_REASONING = "default"
_SECONDS_TO_LIST_MODELS = 3


class AcpSession:
    """A conversation in one directory, on an assistant of its own."""

    _session: Session

    def __init__(
        self, editor: Editor, attachments: Sequence[Attachment], unsaved: UnsavedChanges | None
    ) -> None:
        """`attachments` go with the first prompt of a new conversation."""
        self._editor = editor
        self._attachments = attachments
        self._unsaved = unsaved
        self._models: list[str] = []
        self._turns = Tasks()
        self._busy = asyncio.Lock()
        """Held by a turn or a change of options, so that the next one waits."""
        self._resources = AsyncExitStack()

    async def open(self, options: Options, *, replay: bool) -> None:
        async with AsyncExitStack() as stack:
            hooks = [self._unsaved] if self._unsaved else []
            workspace = Workspace(options)
            assistant = await stack.enter_async_context(Assistant.open(workspace, self._editor))
            session = await Session.open(
                assistant, self._editor, resume=workspace.resumed, name=options.name, hooks=hooks
            )
            self._session = self._editor.session = await stack.enter_async_context(session)
            self._models = await self._list_models()
            messages = self._session.conversation.messages
            self._editor.count_earlier_usage(messages)
            if replay:
                await self._editor.replay(messages)
            await self._announce_commands()
            for call in self._session.pending:
                await self._editor.tell(
                    f"A call of {call.name} waits for approval, and a new message withdraws it. "
                    f"To run it: agent approvals approve {call.id}",
                    warning=True,
                )
            self._resources = stack.pop_all()

    async def close(self) -> None:
        await self._turns.aclose()
        await self._resources.aclose()

    async def prompt(self, blocks: Sequence[Block]) -> schema.StopReason:
        """Run a turn. Raises AgentError if it fails in a way that has no stop reason."""
        turn = self._turns.start(self._run_turn(blocks))
        try:
            await asyncio.wait([turn])
        except asyncio.CancelledError:
            cancel_once(turn)
            raise
        # The protocol allows no error after a cancellation, even if the clean-up fails.
        if turn.cancelled() or (turn.cancelling() and turn.exception()):
            return "cancelled"
        return turn.result()

    def cancel(self) -> None:
        self._editor.turn_is_cancelled = True
        self._turns.cancel()

    def config_options(self) -> list[schema.SessionConfigOptionSelect]:
        settings = self._session.assistant.settings.llm
        model = settings.endpoint.model
        reasoning = settings.request.reasoning or _DEFAULT_REASONING
        levels = [_DEFAULT_REASONING, *REASONING_LEVELS]
        return [
            _select("mode", "mode", self._session.mode, _MODES),
            _select("model", "model", model, self._models),
            _select("reasoning", "thought_level", reasoning, levels),
        ]

    async def set_option(self, option: str, value: str) -> None:
        """Change the mode, the model or the reasoning level, after the running turn has ended."""
        if option == "mode":
            await self._set_mode(value)
            return
        if option not in ("model", "reasoning"):
            raise UsageError(f"There is no option '{option}'. Choose mode, model or reasoning.")
        is_default = option == "reasoning" and value == _DEFAULT_REASONING
        if option == "reasoning" and not is_default and value not in REASONING_LEVELS:
            hint = suggest(value, REASONING_LEVELS)
            raise UsageError(f"'{value}' is not a level of reasoning. {hint}")
        async with self._busy:
            change = {option: None if is_default else value}
            await self._session.switch(self._session.assistant.overrides.changed(**change))

    async def _set_mode(self, mode: str) -> None:
        for known in _MODES:
            if mode == known:
                async with self._busy:
                    return await self._session.set_mode(known)
        raise UsageError(f"'{mode}' is not a mode. {suggest(mode, _MODES)}")

    async def _run_turn(self, blocks: Sequence[Block]) -> schema.StopReason:
        session = self._session
        async with self._busy:
            self._editor.turn_is_cancelled = False
            draft = await self._read_prompt(blocks)
            first = () if session.conversation.messages else self._attachments
            try:
                text = await session.expand_command(draft.text)
                result = await session.send(text, [*first, *draft.attachments])
            finally:
                await self._editor.end_turn()
            message = result.error["message"] if result.error else ""
            reason = _STOP_REASONS.get(result.status)
            if isinstance(session.failure, RefusalError):
                session.take_back()  # The editor takes such a prompt out of the conversation too.
                reason = "refusal"
            if not reason:
                raise AgentError(message)
            if message:
                await self._editor.tell(message, warning=True)
            return reason

    async def _read_prompt(self, blocks: Sequence[Block]) -> Draft:
        assistant = self._session.assistant
        warnings: list[str] = []
        draft = await in_thread(lambda: read_prompt(blocks, assistant, warnings.append))
        for path in linked_paths(blocks):
            if self._unsaved and await self._unsaved.exist_in(path):
                warnings.append(f"{path} has unsaved changes, which are not sent. Save it first.")
        for warning in warnings:
            await self._editor.tell(warning, warning=True)
        return draft

    async def _announce_commands(self) -> None:
        commands = []
        for name, prompt in self._session.assistant.prompt_commands.items():
            hint = schema.UnstructuredCommandInput(hint=prompt.usage)
            command = schema.AvailableCommand(
                name=name,
                description=one_line(prompt.description, 200),
                input=schema.AvailableCommandInput(hint) if prompt.usage else None,
            )
            commands.append(command)
        if commands:
            await self._editor.update(schema.AvailableCommandsUpdate(available_commands=commands))

    async def _list_models(self) -> list[str]:
        """The endpoint's models, from the last list if there is one, and the present model."""
        endpoint = self._session.assistant.settings.llm.endpoint
        models = cache.known_models(endpoint.base_url)
        if not models:
            with suppress(AgentError, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_LIST_MODELS):
                    models = await self._session.assistant.list_models()
        return [endpoint.model, *(model.id for model in models)]


def _select(
    option: str, category: str, current: str, values: Sequence[str]
) -> schema.SessionConfigOptionSelect:
    choices = [
        schema.SessionConfigSelectOption(value=value, name=value)
        for value in dict.fromkeys([*values, current])
    ]
    return schema.SessionConfigOptionSelect(
        id=option,
        name=option.capitalize(),
        category=category,
        current_value=current,
        options=choices,
    )
