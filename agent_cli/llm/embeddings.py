"""Turns texts into vectors, through an endpoint's `/embeddings`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from agent_cli.errors import AgentError
from agent_cli.events import Usage
from agent_cli.llm.client import ModelClient
from agent_cli.llm.errors import ApiError, ErrorKind, unexpected_reply
from agent_cli.llm.usage import read_usage
from agent_cli.util.json_values import Json

Vector = list[float]

_FIRST_BATCH_SIZE = 64
_MIN_CHARACTERS = 100
_MAY_BE_TOO_MUCH = (ErrorKind.CONTEXT_OVERFLOW, ErrorKind.INVALID_REQUEST)


class Outcomes(Protocol):
    """Where a recording keeps what came of vectors, since a replay has no endpoint to ask."""

    async def outcome(self, key: str, compute: Callable[[], Awaitable[Json]]) -> Json: ...


class Embedder:
    """One embedding model at one endpoint. It connects when it is first used."""

    def __init__(
        self,
        model: str,
        connect: Callable[[], Awaitable[ModelClient]],
        recording: Outcomes | None = None,
    ) -> None:
        self.model = model
        self._connect = connect
        self._recording = recording
        self._client: ModelClient | None = None
        self._connecting = asyncio.Lock()
        self._batch_size = _FIRST_BATCH_SIZE

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()

    async def identity(self) -> str:
        """The provider and the model. Only vectors of one identity can be compared."""
        return (await self._connected()).settings.endpoint.author

    async def recorded(self, key: str, compute: Callable[[], Awaitable[Json]]) -> Json:
        """What `compute` gives, or under a replay what it gave when it was recorded."""
        return await (self._recording.outcome(key, compute) if self._recording else compute())

    async def embed_some(self, texts: Sequence[str]) -> tuple[list[Vector], Usage]:
        """The vectors of the first texts, as many as one request takes. Raises AgentError.

        Endpoints state no limit on a batch, so one that is refused is halved. So is a single text
        that is too long for the model.
        """
        batch = list(texts[: self._batch_size])
        while True:
            try:
                vectors, usage = await self._request(batch)
            except ApiError as error:
                is_too_long = error.kind is ErrorKind.CONTEXT_OVERFLOW
                if len(batch) > 1 and error.kind in _MAY_BE_TOO_MUCH:
                    batch = batch[: len(batch) // 2]
                elif is_too_long and len(batch[0]) > _MIN_CHARACTERS:
                    batch = [batch[0][: len(batch[0]) // 2]]
                else:
                    raise AgentError(error.message) from None
            else:
                if 1 < len(batch) < min(len(texts), self._batch_size):
                    self._batch_size = len(batch)
                return vectors, usage

    async def _connected(self) -> ModelClient:
        async with self._connecting:
            self._client = self._client or await self._connect()
        return self._client

    async def _request(self, texts: list[str]) -> tuple[list[Vector], Usage]:
        client = await self._connected()
        reply = await client.post("/embeddings", {"model": self.model, "input": texts})
        try:
            vectors = _vectors_in(reply, len(texts))
            usage = read_usage(reply.get("usage") or {}, client.settings.quirks)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise unexpected_reply(client.settings, "no vector for each text") from None
        return vectors, await client.priced(replace(usage, output_tokens=0))


def _vectors_in(reply: Any, count: int) -> list[Vector]:
    rows = sorted(reply["data"], key=lambda row: row.get("index") or 0)
    vectors = [list(map(float, row["embedding"])) for row in rows]
    if len(vectors) != count or len({len(vector) for vector in vectors}) != 1 or not vectors[0]:
        raise ValueError
    return vectors
