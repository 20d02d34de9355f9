"""Parts a response's body into JSON texts: the events of a stream, or one whole reply."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import httpx2

from agent_cli.llm.silence import Silence

LARGEST_TEXT = 32 * 2**20
_LEADING = b"\xef\xbb\xbf \t\r\n"
# The first letters of `data`, `event`, `id`, `retry` and a comment.
_STREAM_STARTS = b"deir:"


async def texts(response: httpx2.Response, silence: Silence) -> AsyncGenerator[tuple[str, str]]:
    """Each text with its event's name, or "whole". The body decides: gateways mislabel it."""
    async with aclosing(response), aclosing(silence.watch(response.aiter_bytes())) as packets:
        start = b""
        async for packet in packets:
            if start := packet.lstrip(_LEADING):
                break
        if start and start[0] in _STREAM_STARTS:
            stream = httpx2.Response(
                200,
                headers={"content-type": "text/event-stream"},
                content=_terminated(start, packets),
                request=response.request,
            )
            async for event in httpx2.EventSource(stream, LARGEST_TEXT):
                yield event.event, event.data
        else:
            yield "whole", await _read(start, packets)


async def _terminated(start: bytes, packets: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    async for packet in packets:
        yield packet
    yield b"\n\n"  # Some servers leave their last event open.


async def _read(start: bytes, packets: AsyncIterator[bytes]) -> str:
    body = bytearray(start)
    async for packet in packets:
        body += packet
        if len(body) > LARGEST_TEXT:
            raise httpx2.DecodingError(f"it is over the limit of {LARGEST_TEXT // 2**20} MB")
    return body.decode(errors="replace")
