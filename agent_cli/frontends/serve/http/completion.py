"""A turn's answer as a chat completion, whole or as server-sent events."""

import asyncio
import os
import time
from typing import Self

from starlette.types import Message, Send

from agent_cli import events
from agent_cli.assistant.frontend import Frontend
from agent_cli.errors import AgentError, RefusalError
from agent_cli.events import Event, Usage
from agent_cli.frontends.serve.http.errors import HttpError
from agent_cli.frontends.serve.http.request import ChatRequest
from agent_cli.frontends.serve.pool import Outcome
from agent_cli.frontends.serve.process import Log, sendable
from agent_cli.storage import approvals
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass

_SECONDS_TO_TAKE_A_CHUNK = 60
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Otherwise nginx holds the events back.
]


@quick_dataclass(kw_only=True)
class Answer:
    """What a client gets of a turn. It holds no tool's result."""

    text: str
    reasoning: str
    finish_reason: str
    usage: Json | None
    extras: Json
    """Our own fields, beside OpenAI's."""

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        result = outcome.result
        finish_reason = "length" if result.status == "truncated" else "stop"
        if isinstance(outcome.failure, RefusalError):
            finish_reason = "content_filter"
        extras: Json = {"status": result.status, "conversation": result.conversation}
        if result.pending:
            extras["pending"] = result.pending
        return cls(
            text=outcome.answer,
            reasoning=sendable(result.reasoning),
            finish_reason=finish_reason,
            usage=_usage(result.usage),
            extras=extras,
        )

    @property
    def is_current(self) -> bool:
        """False once a call that it names as waiting waits no more."""
        try:
            for call in self.extras.get("pending", ()):
                approvals.find(call["id"])
        except approvals.NotWaitingError:
            return False
        return True

    def completion(self, model: str) -> Json:
        message = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        header = _header("chat.completion", model)
        return {**header, "choices": [choice], "usage": self.usage, **self.extras}


class Stream(Frontend):
    """Sends a turn's text as chunks. Until the first, a failure can still get its own status."""

    shows_details = False

    def __init__(self, request: ChatRequest, log: Log, send: Send, *, holds_text: bool) -> None:
        """With `holds_text`, only the final answer is sent, since earlier ones may be rejected."""
        self.has_started = False
        self._request = request
        self._log = log
        self._send = send
        self._holds_text = holds_text
        self._header = _header("chat.completion.chunk", request.model)
        self._has_sent_text = False
        self._step_has_text = False
        self._is_stuck = False

    async def show(self, event: Event) -> None:
        await self._log.show(event)
        match event:
            case events.Step() | events.ToolCall():
                self._step_has_text = False
            case events.Reasoning():
                await self._send_delta({"reasoning_content": sendable(event.text)})
            case events.Text() if not self._holds_text:
                await self._send_text(sendable(event.text))
            case events.Retry() if self._step_has_text:
                raise AgentError("The model's reply broke off, and its start cannot be taken back.")
        if self._is_stuck and isinstance(event, events.Text | events.Reasoning | events.Step):
            raise AgentError("The client has stopped reading.")

    async def keep_alive(self) -> None:
        """Send a comment, so that a proxy does not give up while tools run."""
        await self._write(": keep-alive\n\n")

    async def finish(self, answer: Answer) -> None:
        if not self._step_has_text:
            await self._send_text(answer.text)
        await self._write(_event(self._chunk({}, answer.finish_reason) | answer.extras))
        if self._request.include_usage:
            await self._write(_event({**self._header, "choices": [], "usage": answer.usage}))
        await self._write("data: [DONE]\n\n", is_last=True)

    async def fail(self, error: HttpError) -> None:
        await self._write(_event(error.body), is_last=True)

    async def _send_text(self, text: str) -> None:
        if self._has_sent_text and not self._step_has_text:
            text = f"\n\n{text}"
        self._has_sent_text = True
        self._step_has_text = True
        await self._send_delta({"content": text})

    async def _send_delta(self, delta: Json) -> None:
        await self._write(_event(self._chunk(delta)))

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._header, "choices": [choice]}

    async def _write(self, text: str, *, is_last: bool = False) -> None:
        if not self.has_started:
            self.has_started = True
            start = {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
            await self._send(start)
            text = _event(self._chunk({"role": "assistant", "content": ""})) + text
        await self._send_in_time(
            {"type": "http.response.body", "body": text.encode(), "more_body": not is_last}
        )

    async def _send_in_time(self, message: Message) -> None:
        """A client that does not read would keep its turn, and a stopping server, for ever."""
        if self._is_stuck:
            return
        try:
            async with asyncio.timeout(_SECONDS_TO_TAKE_A_CHUNK):
                await self._send(message)
        except TimeoutError:
            self._is_stuck = True


def _header(kind: str, model: str) -> Json:
    return {
        "id": f"chatcmpl-{os.urandom(12).hex()}",
        "object": kind,
        "created": int(time.time()),
        "model": model,
    }


def _usage(usage: Usage) -> Json | None:
    """The counts under OpenAI's names, or None if the endpoint reported none."""
    if usage.input_tokens is None:
        return None
    output_tokens = usage.output_tokens or 0
    counts: Json = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": usage.input_tokens + output_tokens,
    }
    if usage.cached_tokens is not None:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    if usage.reasoning_tokens is not None:
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return counts


def _event(payload: Json) -> str:
    # Some clients split lines at these too.
    text = to_json(payload).translate({c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)})
    return f"data: {text}\n\n"
