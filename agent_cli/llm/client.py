"""Sends requests to a model, with retries, time limits and a fallback model."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from agent_cli.config import cache
from agent_cli.config.cache import ModelInfo
from agent_cli.config.keys import Credentials
from agent_cli.config.settings import LlmSettings
from agent_cli.errors import AgentError, ContextOverflowError, UnusableModelError
from agent_cli.events import CallProgress, Emit, Notice, Retry, Usage
from agent_cli.llm.errors import ApiError, ErrorKind
from agent_cli.llm.request import Reply, Request
from agent_cli.llm.tool_schemas import without_placeholder
from agent_cli.llm.usage import with_cost
from agent_cli.llm.wires import wire_for
from agent_cli.llm.wires.reader import ReplyReader
from agent_cli.llm.wires.wire import Body, encode
from agent_cli.system.threads import in_thread
from agent_cli.util.json_values import Json
from agent_cli.util.option_names import option
from agent_cli.util.text import suggest

if TYPE_CHECKING:
    from agent_cli.llm.compat import Adjustment, Replacements
    from agent_cli.llm.prices import PriceList

_MAX_RETRIES = {ErrorKind.TRANSIENT: 3, ErrorKind.RATE_LIMIT: 3, ErrorKind.TIMEOUT: 1}
# A fallback would hide a wrong key or request from the user, and would evade a safety system.
_NO_FALLBACK = (ErrorKind.AUTHENTICATION, ErrorKind.INVALID_REQUEST, ErrorKind.SAFETY_STOP)
_FAILS_EVERY_REQUEST = (
    ErrorKind.AUTHENTICATION,
    ErrorKind.QUOTA,
    ErrorKind.UNKNOWN_MODEL,
    ErrorKind.RETIRED,
)
_CALL_PROGRESS_STEP = 200  # In characters.
_MAX_REPLY_SIZE = 2_000_000

# In seconds.
_FIRST_BACKOFF = 0.4
_USAGE_TIMEOUT = 5
_CLOSE_TIMEOUT = 0.5
_MAX_HIDDEN_THINKING = 3600


class Sender(Protocol):
    """Carries requests to an endpoint. It sets no time limit, and fails with an ApiError."""

    credentials: Credentials

    def post(self, path: str, body: bytes, headers: Mapping[str, str]) -> AsyncGenerator[list[Any]]:
        """Yields the reply's JSON events in the batches in which they arrive.

        A reply that is not streamed is one event. A keep-alive gives an empty batch.
        """

    async def get(self, path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> Any: ...

    async def aclose(self) -> None: ...


class Replier(Protocol):
    """A source of replies: a ModelClient, or a recording in its place."""

    settings: LlmSettings

    async def reply(self, request: Request, emit: Emit) -> Reply: ...

    async def models(self) -> list[ModelInfo]: ...

    async def aclose(self) -> None: ...


class ModelClient:
    """The client for one model at one endpoint.

    Concurrent turns share its rate-limit pauses, and its knowledge of what the endpoint rejects.
    """

    def __init__(
        self, settings: LlmSettings, sender: Sender, explain_outage: Callable[[], str] = str
    ) -> None:
        self.settings = settings
        self._sender = sender
        self._explain_outage = explain_outage
        self._wire = wire_for(settings)
        self._replacements: Replacements | None = None
        self._told: set[str] = set()
        self._paused_until = 0.0
        self._prices = _price_list(settings)
        if self._prices:
            self.settings = replace(settings, facts=self._prices.facts)

    async def aclose(self) -> None:
        await self._sender.aclose()

    async def models(self) -> list[ModelInfo]:
        """Lists the models that the endpoint serves, and caches the list."""
        from agent_cli.llm.model_list import fetch_models

        endpoint = self.settings.endpoint
        credentials = self._sender.credentials
        try:
            models = await fetch_models(endpoint.base_url, self._get_models_page)
        except ApiError as error:
            if not await self._renew_key(error, credentials):
                raise
            models = await fetch_models(endpoint.base_url, self._get_models_page)
        if not endpoint.starts_server:
            cache.remember_models(endpoint.base_url, models)
        return models

    async def reply(self, request: Request, emit: Emit) -> Reply:
        """Gets the model's reply, retrying where that can help. Raises an ApiError."""
        if self._prices:
            self._prices.start_refresh()
        first_try = self._replacements.apply(request) if self._replacements else request
        sent = first_try
        wire = self._wire
        failures = 0
        key_was_renewed = False
        while True:
            body = wire.body(sent)
            reader = wire.reader()
            await self._tell_once(body.notices, emit, warning=False)
            await self._tell_once([*self._price_warnings(), *body.left_out], emit, warning=True)
            await self._wait_for_rate_limit()
            credentials = self._sender.credentials
            try:
                reply = await self._attempt(body, reader, emit)
                break
            except ApiError as error:
                from agent_cli.llm import compat

                if not key_was_renewed and await self._renew_key(error, credentials):
                    key_was_renewed = True
                    await _discard_output(reader, error, emit)
                elif adjustment := compat.adjust(error, body, sent, wire.rejected):
                    sent = adjustment.request
                    wire = wire_for(self.settings, adjustment.rejected)
                    await _announce(adjustment, reader, error, emit)
                elif failures < _max_retries(error):
                    failures += 1
                    wait = self._wait_after(error, failures)
                    await emit(Retry(message=f"{error.message} Trying again in {wait:.1f} s."))
                    await asyncio.sleep(wait)
                else:
                    if error.kind is ErrorKind.CONTEXT_OVERFLOW:  # The loop will ask again.
                        await _discard_output(reader, error, emit)
                    await self._improve_advice(error)
                    raise error from None
        # Only a request that succeeded shows that its adjustments were the right ones.
        if not wire.rejected <= self._wire.rejected:
            self._wire = wire_for(self.settings, wire.rejected | self._wire.rejected)
        if sent is not first_try:
            self._remember_replacements(request, sent)
        return await self._complete(reply, request)

    async def post(self, path: str, fields: Json) -> Any:
        """Sends a request whose reply is one JSON value, with retries. Raises an ApiError."""
        failures = 0
        key_was_renewed = False
        while True:
            await self._wait_for_rate_limit()
            credentials = self._sender.credentials
            try:
                return await self._whole_reply(path, encode(fields))
            except ApiError as error:
                if not key_was_renewed and await self._renew_key(error, credentials):
                    key_was_renewed = True
                elif failures < _max_retries(error):
                    failures += 1
                    await asyncio.sleep(self._wait_after(error, failures))
                else:
                    raise

    async def priced(self, usage: Usage) -> Usage:
        """Adds the cost, if the endpoint reported none and the model's prices are known."""
        if self._prices:
            self._prices.start_refresh()
            await self._prices.wait()
            self.settings = replace(self.settings, facts=self._prices.facts)
        return with_cost(usage, self.settings.facts)

    async def _whole_reply(self, path: str, body: bytes) -> Any:
        try:
            async with asyncio.timeout(self.settings.request.timeout):
                values = [
                    each async for batch in self._sender.post(path, body, {}) for each in batch
                ]
        except TimeoutError:
            raise self._timed_out(self.settings.request.timeout) from None
        return values[0] if values else None

    def _timed_out(self, seconds: float) -> ApiError:
        message = f"{self.settings.endpoint.base_url} sent nothing for {seconds:g} s."
        advice = f"Raise {option('timeout')} if the model is slow."
        return ApiError(ErrorKind.TIMEOUT, message, advice)

    async def _get_models_page(self, query: Mapping[str, str]) -> Any:
        return await self._sender.get("/models", query, self._wire.headers())

    async def _attempt(self, body: Body, reader: ReplyReader, emit: Emit) -> Reply:
        try:
            async with aclosing(self._sender.post(body.path, body.content, body.headers)) as stream:
                await self._read_stream(stream, reader, emit)
        except ApiError as error:
            # A reply that has finished is whole, even if the connection then breaks or hangs.
            is_whole = reader.ended or (reader.finish and not error.detail)
            if not is_whole:
                raise
        reply, last_events = reader.close()
        if self.settings.quirks.cuts_long_prompts:
            from agent_cli.llm.cut_prompts import refuse_if_cut

            refuse_if_cut(body, reply.message.usage)
        for event in last_events:
            await emit(event)
        return reply

    async def _read_stream(
        self, stream: AsyncGenerator[list[Any]], reader: ReplyReader, emit: Emit
    ) -> None:
        """Feeds the stream to the reader, and raises a timeout when it makes no progress.

        A keep-alive is progress only while the model thinks, since it may hide its thinking.
        """
        now = asyncio.get_running_loop().time
        timeout = self.settings.request.timeout
        last_content = now()
        deadline = last_content + timeout
        while reader.size <= _MAX_REPLY_SIZE:
            try:
                async with asyncio.timeout_at(deadline):
                    batch = await anext(stream, None)
            except TimeoutError:
                raise self._timed_out(timeout) from None
            if batch is None:
                return
            size_before = reader.size
            progress_before = reader.call_size // _CALL_PROGRESS_STEP
            for event in reader.read(batch):
                await emit(event)
            if reader.call_size // _CALL_PROGRESS_STEP > progress_before and not reader.finish:
                await emit(CallProgress(name=reader.call_name, characters=reader.call_size))
            if reader.finish:  # A connection is reused only if its reply was read to the end.
                timeout = min(timeout, _CLOSE_TIMEOUT if reader.ended else _USAGE_TIMEOUT)
            if reader.size > size_before:
                last_content = now()
                deadline = last_content + timeout
            elif reader.is_thinking and now() - last_content < _MAX_HIDDEN_THINKING:
                deadline = now() + timeout
            else:
                deadline = min(deadline, now() + timeout)
        reader.finish = "length"

    async def _complete(self, reply: Reply, request: Request) -> Reply:
        """Adds a reply's cost, and removes what only the endpoint's quirks put into it."""
        parts = reply.message.parts
        if self.settings.quirks.placeholder_parameter:
            parts = tuple(without_placeholder(part, request.tools) for part in parts)
        usage = await self.priced(reply.message.usage)
        finish = reply.finish
        if finish == "length" and self._fills_context(usage):
            finish = "context_full"
        message = replace(reply.message, parts=parts, usage=usage)
        return replace(reply, message=message, finish=finish)

    def _fills_context(self, usage: Usage) -> bool:
        """Says whether the context is full. Most servers give the same finish for both limits."""
        window = self.settings.facts.context_window
        if not window or not usage.input_tokens or not usage.output_tokens:
            return False
        return usage.input_tokens + usage.output_tokens >= window

    def _remember_replacements(self, original: Request, accepted: Request) -> None:
        from agent_cli.llm.compat import Replacements

        self._replacements = self._replacements or Replacements()
        self._replacements.remember(original.messages, accepted.messages)

    async def _renew_key(self, error: ApiError, used: Credentials) -> bool:
        """Runs the key command again if its key was rejected. Says whether the key is new."""
        if error.kind is not ErrorKind.AUTHENTICATION or not used.renew:
            return False
        try:
            renewed = await in_thread(used.renew)
        except AgentError as failure:
            raise ApiError(error.kind, error.message, str(failure), error.detail) from None
        self._sender.credentials = renewed
        return renewed.key != used.key

    def _price_warnings(self) -> list[str]:
        facts = self.settings.facts
        warning = self.settings.endpoint.free_model_warning
        return [warning] if warning and facts.price_input == facts.price_output == 0 else []

    async def _tell_once(self, messages: list[str], emit: Emit, *, warning: bool) -> None:
        for message in messages:
            if message not in self._told:
                self._told.add(message)
                await emit(Notice(message=message, warning=warning))

    async def _wait_for_rate_limit(self) -> None:
        while (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)

    def _wait_after(self, error: ApiError, failures: int) -> float:
        """The seconds until the next attempt. After a rate limit, other requests wait too."""
        wait = error.retry_after
        if wait is None:
            wait = _FIRST_BACKOFF * 2 ** (failures - 1) * random.uniform(1, 1.5)
        if error.kind is ErrorKind.RATE_LIMIT:
            self._paused_until = max(self._paused_until, time.monotonic() + wait)
        return wait

    async def _improve_advice(self, error: ApiError) -> None:
        """Replaces an error's advice with similar model names, or the cause of an outage."""
        endpoint = self.settings.endpoint
        retired_without_successor = error.kind is ErrorKind.RETIRED and not endpoint.successors
        if error.kind is ErrorKind.UNKNOWN_MODEL or retired_without_successor:
            with suppress(ApiError):
                listed = [info.id for info in await self.models()]
                if listed and not endpoint.is_among(listed):
                    model = endpoint.plain_model
                    error.advice = f"It does not list {model}. {suggest(model, listed)}"
        elif error.kind is ErrorKind.TRANSIENT and not error.detail:
            error.advice = self._explain_outage() or error.advice


def _price_list(settings: LlmSettings) -> "PriceList | None":
    """Returns the model's price list, if it has one and its settings leave a gap to fill."""
    facts = settings.facts
    has_gaps = None in (facts.price_input, facts.price_output, facts.context_window)
    if not (has_gaps and settings.quirks.price_list and settings.endpoint.plain_model):
        return None
    from agent_cli.llm.prices import PriceList

    return PriceList(settings)


def _max_retries(error: ApiError) -> int:
    if error.should_retry is False:
        return 0
    if error.should_retry and error.kind is ErrorKind.INVALID_REQUEST:
        return _MAX_RETRIES[ErrorKind.TRANSIENT]
    return _MAX_RETRIES.get(error.kind, 0)


async def _discard_output(reader: ReplyReader, error: ApiError, emit: Emit) -> None:
    """Tells the front end to drop what a failed attempt has streamed, if it streamed anything."""
    if reader.size:
        await emit(Retry(message=error.message))


async def _announce(
    adjustment: "Adjustment", reader: ReplyReader, error: ApiError, emit: Emit
) -> None:
    if not isinstance(adjustment.event, Retry):
        await _discard_output(reader, error, emit)
    if adjustment.event:
        await emit(adjustment.event)


class Client:
    """The model that the loop talks to: the main one, or its fallback once the main one fails.

    It never switches back, so that the fallback's cache and signed reasoning stay valid.
    """

    def __init__(
        self,
        main: Replier,
        fallback: Callable[[], Awaitable[Replier]] | None = None,
        record: Callable[[LlmSettings, Request, Reply | None], None] | None = None,
    ) -> None:
        """`record` gets each request with its reply, or with None if it was too long."""
        self._main = main
        self._current = main
        self._fallback = fallback
        self._connected_fallback: list[Replier] = []
        self._record = record or (lambda *_: None)
        self._switching = asyncio.Lock()

    @property
    def settings(self) -> LlmSettings:
        return self._current.settings

    def afresh(self) -> "Client":
        """A client on the same connections that begins with the main model. It needs no closing."""
        fresh = copy(self)
        fresh._current = self._main
        return fresh

    async def aclose(self) -> None:
        for replier in [self._main, *self._connected_fallback]:
            await replier.aclose()

    async def models(self) -> list[ModelInfo]:
        try:
            return await self._main.models()
        except ApiError as error:
            raise AgentError(str(error)) from None

    async def reply(self, request: Request, emit: Emit) -> Reply:
        """Gets a reply, and emits Text, Reasoning, Retry and Notice. Raises an AgentError."""
        while True:
            replier = self._current
            try:
                reply = await replier.reply(request, emit)
            except ApiError as error:
                if error.kind is ErrorKind.CONTEXT_OVERFLOW:
                    self._record(self._main.settings, request, None)
                    raise ContextOverflowError(str(error)) from None
                await self._switch_to_fallback(replier, error)
                model = self.settings.endpoint.model
                await emit(Retry(message=f"{error.message} Switching to {model}."))
            else:
                self._record(self._main.settings, request, reply)
                return reply

    async def _switch_to_fallback(self, failed: Replier, error: ApiError) -> None:
        """Raises the error as an AgentError if no fallback can take over."""
        failure = UnusableModelError if error.kind in _FAILS_EVERY_REQUEST else AgentError
        if not self._fallback or failed is not self._main or error.kind in _NO_FALLBACK:
            raise failure(str(error)) from None
        async with self._switching:
            if not self._connected_fallback:
                try:
                    self._connected_fallback.append(await self._fallback())
                except AgentError as cause:
                    raise failure(f"{error} The fallback cannot be used: {cause}") from None
        self._current = self._connected_fallback[0]
