"""The time limit on a reply that makes no progress."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator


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

    async def watch(self, packets: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        """Raises TimeoutError at the deadline. One timer serves all the events of a packet."""
        while True:
            async with asyncio.timeout_at(self.deadline):
                packet = await anext(packets, None)
            if packet is None:
                return
            yield packet
