"""The front end of one ACP session: sends its events to the editor, and asks for permission."""

from collections.abc import Sequence
from typing import Any

from acp import Client, RequestError, schema
from pydantic import ValidationError

from agent_cli import events
from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.session import Session
from agent_cli.core.call_events import result_event
from agent_cli.core.compaction import context_tokens
from agent_cli.events import Event, Usage
from agent_cli.frontends.serve.acp.calls import CallView
from agent_cli.frontends.serve.process import Log
from agent_cli.messages import (
    AssistantMessage,
    Call,
    Message,
    ReasoningPart,
    TextPart,
    ToolMessage,
    UserMessage,
)
from agent_cli.permissions.approval import Approval, ApprovalRequest
from agent_cli.terminal.formatting import citations_text
from agent_cli.util.json_values import Json

CallKey = tuple[str, ...]
"""A call's id, after those of the calls whose subagents it is nested in."""


class Editor(Frontend):
    """Turns events into session updates, and approval requests into requests for permission."""

    can_approve = True

    session: Session
    """Set once it is open, which takes this front end."""

    def __init__(self, client: Client, session_id: str, log: Log, *, shows_notices: bool) -> None:
        self._client = client
        self._session_id = session_id
        self._log = log
        self._shows_notices = shows_notices
        self._running_calls: dict[CallKey, CallView] = {}
        self._usage = Usage()
        self._step_has_text = False
        self.turn_is_cancelled = False

    async def update(self, update: Any) -> None:
        await self._client.session_update(self._session_id, update)

    async def show(self, event: Event) -> None:
        match event:
            case events.Step():
                self._step_has_text = False
            case events.Text():
                self._step_has_text = True
                await self.update(schema.AgentMessageChunk(content=_text(event.text)))
            case events.Reasoning():
                await self.update(schema.AgentThoughtChunk(content=_text(event.text)))
            case events.Citations():
                await self.show(events.Text(text=f"\n\n{citations_text(event.citations)}\n"))
            case events.Retry() if self._step_has_text:
                await self.tell(event.message, warning=False)
                await self.show(
                    events.Text(text="\n\n(The reply broke off, and starts again.)\n\n")
                )
                self._step_has_text = False
            case _:
                await self._show_at_any_depth(event, ())

    async def tell(self, message: str, *, warning: bool) -> None:
        """Log a notice and show it. An editor without notices gets warnings as thoughts."""
        self._log.write(message)
        if self._shows_notices:
            severity = "warning" if warning else "info"
            await self.update(schema.SessionUpdateNotice(severity=severity, title=message))
        elif warning:
            await self.update(schema.AgentThoughtChunk(content=_text(f"Warning: {message}\n\n")))

    async def approve(self, request: ApprovalRequest) -> Approval:
        call = await self._call_for(request)
        details = call.awaiting_approval(request)
        await self.update(schema.ToolCallProgress(**dict(details)))
        try:
            response = await self._client.request_permission(
                session_id=self._session_id, tool_call=details, options=_options(request)
            )
        except (RequestError, ValidationError):
            return Approval(allowed=False, reason="The editor gave no valid answer.")
        if self.turn_is_cancelled:  # The cancellation may not have reached this task yet.
            return Approval(allowed=False, reason="The turn was cancelled.")
        outcome = response.outcome
        choice = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None
        always = choice == "allow_always" and bool(request.rules)
        if not (always or choice == "allow_once"):
            return Approval(allowed=False)
        await self.update(call.approved())
        return Approval(allowed=True, always=always)

    async def end_turn(self) -> None:
        """Mark the calls that a cancelled or failed turn has left without a result."""
        while self._running_calls:
            _, call = self._running_calls.popitem()
            await self.update(call.interrupted())

    def count_earlier_usage(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if isinstance(message, AssistantMessage):
                self._usage += message.usage

    async def replay(self, messages: Sequence[Message]) -> None:
        """Show the messages of a saved conversation."""
        for message in messages:
            match message:
                case UserMessage() if message.origin != "loop":
                    await self._replay_prompt(message)
                case AssistantMessage():
                    await self._replay_reply(message)
                case ToolMessage():
                    await self.show(result_event(Call(message.call_id, "", ""), message))
        await self.end_turn()
        await self._report_usage()

    async def _replay_prompt(self, message: UserMessage) -> None:
        await self.update(schema.UserMessageChunk(content=_text(message.own_text)))
        for image in message.images:
            media_type, _, data = image.url.removeprefix("data:").partition(";base64,")
            block = schema.ImageContentBlock(data=data, mime_type=media_type)
            await self.update(schema.UserMessageChunk(content=block))

    async def _replay_reply(self, message: AssistantMessage) -> None:
        for part in message.parts:
            if isinstance(part, Call):
                await self._start_call((part.id,), part.name, part.parsed or {})
            elif isinstance(part, TextPart | ReasoningPart) and part.text:
                kind = events.Reasoning if isinstance(part, ReasoningPart) else events.Text
                await self.show(kind(text=part.text))

    async def _show_at_any_depth(self, event: Event, parents: CallKey) -> None:
        """Show the events that matter for a subagent too. Its text is its call's result."""
        match event:
            case events.Subagent():
                await self._show_at_any_depth(event.event, (*parents, event.id))
            case events.Notice():
                await self.tell(event.message, warning=event.warning)
            case events.Retry():
                await self.tell(event.message, warning=False)
            case events.ReplyEnd():
                self._usage += event.usage
                await self._report_usage()
            case events.ToolCall():
                await self._start_call((*parents, event.id), event.name, event.arguments)
            case events.ToolPreview() | events.ToolOutput() | events.ToolResult():
                await self._update_call((*parents, event.id), event)

    async def _start_call(self, key: CallKey, name: str, arguments: Json) -> CallView:
        call = CallView(
            name=name,
            arguments=arguments,
            tool=self.session.assistant.tools.get(name),
            environment=self.session.assistant.environment,
        )
        self._running_calls[key] = call
        await self.update(call.started())
        return call

    async def _update_call(
        self, key: CallKey, event: events.ToolPreview | events.ToolOutput | events.ToolResult
    ) -> None:
        call = self._running_calls.get(key)
        if call is None:
            return
        match event:
            case events.ToolPreview():
                await self.update(call.previewed(event.text))
            case events.ToolOutput():
                await self.update(call.printed(event.text))
            case events.ToolResult():
                del self._running_calls[key]
                await self.update(call.finished(event))

    async def _call_for(self, request: ApprovalRequest) -> CallView:
        """The running call that the request is about. Two subagents may use the same id."""
        candidates = [
            call
            for key, call in self._running_calls.items()
            if key[-1] == request.call_id and call.name == request.tool
        ]
        if not candidates:
            return await self._start_call((request.call_id,), request.tool, request.arguments)
        return max(candidates, key=lambda call: call.arguments == request.arguments)

    async def _report_usage(self) -> None:
        window = self.session.assistant.model_in_use.facts.context_window
        if window is None:  # The protocol has no update without it.
            return
        amount = self._usage.cost
        cost = None if amount is None else schema.Cost(amount=amount, currency="USD")
        used = context_tokens(self.session.conversation)
        await self.update(schema.UsageUpdate(used=used, size=window, cost=cost))


def _options(request: ApprovalRequest) -> list[schema.PermissionOption]:
    names: dict[schema.PermissionOptionKind, str] = {"allow_once": "Allow"}
    if request.rules:
        names["allow_always"] = f"Allow {', '.join(request.rules)} in this conversation"
    names["reject_once"] = "Deny"
    return [
        schema.PermissionOption(option_id=kind, kind=kind, name=name)
        for kind, name in names.items()
    ]


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)
