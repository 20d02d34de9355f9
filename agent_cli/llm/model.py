"""The model that the loop talks to: an endpoint, and its fallback for when that is out."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

from agent_cli.config.known_models import ModelInfo
from agent_cli.config.settings import Settings
from agent_cli.errors import AgentError, ContextOverflowError
from agent_cli.events import Retry
from agent_cli.llm.faults import Fault, Kind
from agent_cli.llm.request import Request

if TYPE_CHECKING:  # That module imports openai.
    from agent_cli.llm.endpoint import Endpoint, ReplyEvent

# A wrong key or request is the user's to mend, and a fallback would hide it.
_NOT_FOR_A_FALLBACK = (Kind.KEY, Kind.REFUSED)


class Model:
    """After a switch it stays with the fallback, which keeps that one's cache and signatures."""

    def __init__(
        self, endpoint: Endpoint, fallback: Callable[[], Awaitable[Endpoint]] | None = None
    ) -> None:
        self._first = self._current = endpoint
        self._fallback = fallback
        self._switching = asyncio.Lock()

    @property
    def settings(self) -> Settings:
        return self._current.settings

    async def close(self) -> None:
        for endpoint in {self._first, self._current}:
            await endpoint.close()

    async def models(self) -> list[ModelInfo]:
        try:
            return await self._first.models()
        except Fault as fault:
            raise AgentError(str(fault)) from None

    async def reply(self, request: Request) -> AsyncGenerator[ReplyEvent]:
        """Ends with a Reply, or raises an AgentError."""
        while True:
            endpoint = self._current
            try:
                async with aclosing(endpoint.reply(request)) as events:
                    async for event in events:
                        yield event
                return
            except Fault as fault:
                await self._switch_from(endpoint, fault)
                yield Retry(message=f"{fault.message} Switching to {self.settings.model}.")

    async def _switch_from(self, failed: Endpoint, fault: Fault) -> None:
        if fault.kind is Kind.OVERFLOW:
            raise ContextOverflowError(str(fault)) from None
        if not self._fallback or failed is not self._first or fault.kind in _NOT_FOR_A_FALLBACK:
            raise AgentError(str(fault)) from None
        async with self._switching:
            if self._current is self._first:
                try:
                    self._current = await self._fallback()
                except AgentError as error:
                    raise AgentError(f"{fault} The fallback is no help: {error}") from None
