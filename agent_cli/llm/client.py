"""The model that the loop talks to: an endpoint, and its fallback for when that is out."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from agent_cli.config.cache import ModelInfo
from agent_cli.config.settings import LlmSettings
from agent_cli.errors import AgentError, ContextOverflowError
from agent_cli.events import Emit, Retry
from agent_cli.llm.faults import Fault, Kind
from agent_cli.llm.request import Reply, Request

if TYPE_CHECKING:  # That module imports openai.
    from agent_cli.llm.connection import Connection

# A wrong key or request is the user's to mend, and a fallback would hide it.
_NOT_FOR_A_FALLBACK = (Kind.KEY, Kind.REFUSED)


class Client:
    """After a switch it stays with the fallback, which keeps that one's cache and signatures."""

    def __init__(
        self, endpoint: Connection, fallback: Callable[[], Awaitable[Connection]] | None = None
    ) -> None:
        self._first = self._current = endpoint
        self._fallback = fallback
        self._switching = asyncio.Lock()

    @property
    def settings(self) -> LlmSettings:
        return self._current.settings

    async def aclose(self) -> None:
        for endpoint in {self._first, self._current}:
            await endpoint.close()

    async def models(self) -> list[ModelInfo]:
        try:
            return await self._first.models()
        except Fault as fault:
            raise AgentError(str(fault)) from None

    async def reply(self, request: Request, emit: Emit) -> Reply:
        """Emits Text, Reasoning, Retry and Notice on the way. Raises AgentError."""
        while True:
            endpoint = self._current
            try:
                return await endpoint.reply(request, emit)
            except Fault as fault:
                await self._switch_from(endpoint, fault)
                model = self.settings.endpoint.model
                await emit(Retry(message=f"{fault.message} Switching to {model}."))

    async def _switch_from(self, failed: Connection, fault: Fault) -> None:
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
