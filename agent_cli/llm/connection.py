"""One model at one endpoint: a request in, a whole reply out, with the one retry policy."""

import asyncio
import json
import random
import time
from contextlib import aclosing, suppress
from dataclasses import replace

from agent_cli.config import cache
from agent_cli.config.cache import ModelInfo
from agent_cli.config.settings import LlmSettings
from agent_cli.events import Emit, Notice, Reasoning, Retry, Text
from agent_cli.llm import refusals
from agent_cli.llm.catalog import read_models
from agent_cli.llm.faults import Fault, Kind
from agent_cli.llm.reply import ReplyBuilder
from agent_cli.llm.request import Reply, Request, Speller, without_placeholder
from agent_cli.llm.silence import Silence
from agent_cli.llm.transport import DONE, Transport
from agent_cli.messages import Call, Json
from agent_cli.text import suggest

_RETRIES = {Kind.PASSING: 3, Kind.RATE_LIMIT: 3, Kind.SILENCE: 1}
_FIRST_BACKOFF = 0.4
_LONGEST_REPLY = 2_000_000
_SECONDS_FOR_USAGE = 5
_SECONDS_FOR_MODELS = 10


class Connection:
    """Concurrent runs share its connections, its pause after a rate limit and what it learnt."""

    def __init__(self, settings: LlmSettings, key: str | None) -> None:
        self.settings = settings
        self._transport = Transport(settings, key)
        self._speller = Speller(settings)
        self._refused = frozenset[str]()
        self._told = set[str]()
        self._paused_until = 0.0

    async def close(self) -> None:
        await self._transport.close()

    async def models(self) -> list[ModelInfo]:
        url = self.settings.endpoint.base_url
        try:
            models = read_models(await self._transport.get("/models", _SECONDS_FOR_MODELS))
        except (ValueError, TypeError):
            raise Fault(Kind.REFUSED, f"{url} gave no list of models.", "Check base_url.") from None
        if not self.settings.endpoint.starts_server:
            cache.remember_models(url, models)
        return models

    async def reply(self, request: Request, emit: Emit) -> Reply:
        """Raises a Fault."""
        refused, failures = self._refused, 0
        while True:
            draft = self._speller.spell(request, refused)
            for notice in self._untold(draft.compromises):
                await emit(notice)
            await self._wait_out_pause()
            builder = ReplyBuilder(self.settings)
            try:
                reply = await self._attempt(builder, draft.body, emit)
            except Fault as fault:
                spoke = builder.size > 0
                if part := self._refused_part(fault, draft.body, refused):
                    refused |= {part}
                    if spoke or refusals.is_worth_a_word(part):
                        await emit(Retry(message=f"{fault.message} Trying without {part}."))
                elif (failures := failures + 1) <= _RETRIES.get(fault.kind, 0):
                    wait = self._backoff(fault, failures)
                    await emit(Retry(message=f"{fault.message} Trying again in {wait:.1f} s."))
                    await asyncio.sleep(wait)
                else:
                    if spoke and fault.kind is Kind.OVERFLOW:  # The loop will ask again.
                        await emit(Retry(message=fault.message))
                    raise await self._explained(fault) from None
            else:
                # Kept only now: a part that was dropped in vain was not the cause.
                self._refused |= refused
                return self._tidied(reply, request)

    async def _attempt(self, builder: ReplyBuilder, body: Json, emit: Emit) -> Reply:
        silence = Silence(self.settings.request.timeout)
        size = 0
        try:
            async with aclosing(self._transport.complete(body, silence)) as chunks:
                async for chunk in chunks:
                    for event in self._read(builder, chunk):
                        await emit(event)
                    if builder.finish:
                        silence.shorten(_SECONDS_FOR_USAGE)
                    if builder.size > _LONGEST_REPLY:
                        builder.finish = "length"
                        break
                    if builder.size > size:
                        size = builder.size
                        silence.restart()
        except Fault as fault:
            # After its end, a reply is whole even if the connection then breaks or hangs.
            if not builder.finish or fault.detail:
                raise
        if not builder.finish:
            message = f"The reply from {self.settings.endpoint.base_url} stopped before its end."
            raise Fault(Kind.PASSING, message, "Try again, or with --no-stream.")
        for event in builder.flush():
            await emit(event)
        return builder.reply()

    def _read(self, builder: ReplyBuilder, chunk: Json) -> list[Text | Reasoning]:
        if chunk is DONE:
            builder.finish = builder.finish or "stop"
            return []
        try:
            return builder.add(chunk)
        except (AttributeError, LookupError, TypeError, ValueError):
            message = f"{self.settings.endpoint.base_url} sent JSON that is no chat completion."
            advice = "Check base_url, or add --debug to see the reply."
            raise Fault(Kind.UNREACHABLE, message, advice, detail="malformed") from None

    def _tidied(self, reply: Reply, request: Request) -> Reply:
        if not self.settings.quirks.placeholder_parameter:
            return reply
        specs = {spec.name: spec for spec in request.tools}

        def tidy(call: Call) -> Call:
            if not call.parsed or call.name not in specs:
                return call
            arguments = without_placeholder(call.parsed, specs[call.name])
            return (
                call if arguments == call.parsed else replace(call, arguments=json.dumps(arguments))
            )

        parts = tuple(tidy(p) if isinstance(p, Call) else p for p in reply.message.parts)
        return replace(reply, message=replace(reply.message, parts=parts))

    def _untold(self, messages: list[str]) -> list[Notice]:
        notices = [Notice(message=message) for message in messages if message not in self._told]
        self._told.update(messages)
        return notices

    def _refused_part(self, fault: Fault, body: Json, refused: frozenset[str]) -> str | None:
        if fault.kind not in (Kind.REFUSED, Kind.NO_MODEL):
            return None
        return refusals.refused_part(body, fault.detail, refused)

    async def _wait_out_pause(self) -> None:
        while (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)

    def _backoff(self, fault: Fault, failures: int) -> float:
        if (wait := fault.retry_after) is None:
            wait = _FIRST_BACKOFF * 2 ** (failures - 1) * random.uniform(1, 1.5)
        if fault.kind is Kind.RATE_LIMIT:
            self._paused_until = max(self._paused_until, time.monotonic() + wait)
        return wait

    async def _explained(self, fault: Fault) -> Fault:
        if fault.kind is Kind.NO_MODEL or (
            fault.kind is Kind.RETIRED and not self.settings.endpoint.successors
        ):
            with suppress(Fault):
                live, model = (
                    [info.id for info in await self.models()],
                    self.settings.endpoint.plain_model,
                )
                if live and not self.settings.endpoint.is_among(live):
                    fault.advice = f"It does not list {model}. {suggest(model, live)}"
        return fault
