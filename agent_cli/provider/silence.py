"""The time limit on a reply that makes no progress."""

import asyncio
from collections.abc import AsyncIterator

import httpx2


class Silence:
    """A deadline that only real progress moves, so keep-alive bytes cannot hold a request open."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._clock = asyncio.get_running_loop().time
        self.restart()

    def restart(self) -> None:
        self.deadline = self._clock() + self.seconds

    def shorten(self, seconds: float) -> None:
        self.seconds = min(self.seconds, seconds)
        self.deadline = min(self.deadline, self._clock() + seconds)


class WatchedStream(httpx2.AsyncByteStream):
    """Raises TimeoutError at the deadline. One timer serves all the events of a packet."""

    def __init__(self, stream: httpx2.AsyncByteStream, silence: Silence) -> None:
        self._stream, self._silence = stream, silence

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = aiter(self._stream)
        while True:
            async with asyncio.timeout_at(self._silence.deadline):
                piece = await anext(pieces, None)
            if piece is None:
                return
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
