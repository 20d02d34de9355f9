"""The link to a server that speaks streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError

from agent_cli.errors import UsageError
from agent_cli.network import http_client
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.mcp.link import LARGEST_MESSAGE, TOO_LARGE, Streams
from agent_cli.tooling.sources.mcp.options import Options

_GOODBYE_SECONDS = 2


class RemoteLink:
    def __init__(self, entry: SourceConfig, options: Options) -> None:
        try:
            self._url = httpx2.URL(options.url)
        except httpx2.InvalidURL:
            raise UsageError(f"Fix 'url' in {entry.label}: it is not a valid URL.") from None
        self._headers = {name: value.strip() for name, value in options.headers.items()}
        for name, value in self._headers.items():
            if not ((name + value).isascii() and (name + value).isprintable()):
                raise UsageError(f"Fix the header '{name}' in {entry.label}: use plain ASCII.")
        self._status = httpx2.codes.OK.value

    def diagnose(self, error: Exception) -> str | None:
        if isinstance(cause := error.__cause__, _RefusedError):
            return str(cause)
        if isinstance(cause, httpx2.RequestError):
            return f"cannot be reached ({str(cause) or type(cause).__name__})"
        if isinstance(error, SessionNotFoundError):
            return "has forgotten this session, so `agent` must be started again"
        if httpx2.codes.is_error(self._status):
            return f"answered HTTP {self._status} ({error})"
        return None

    def advice(self) -> str:
        if self._status in (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN):
            return " Check the credential in its 'headers'. An OAuth login is not supported."
        # The rest of the URL may hold a credential.
        return f" Check that its 'url' on {self._url.netloc.decode()} serves streamable HTTP."

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Streams]:
        async with (
            http_client(
                str(self._url),
                headers={"Accept-Encoding": "identity"} | self._headers,
                timeout=None,  # The start and each call have a limit of their own.
                event_hooks={"request": [_limit_goodbye], "response": [self._inspect]},
            ) as client,
            streamable_http_client(
                str(self._url),
                http_client=client,
                max_sse_event_size=LARGEST_MESSAGE,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _inspect(self, response: httpx2.Response) -> None:
        """The SDK drops the status of a refusal, and bounds the size of nothing but events."""
        if response.request.method == "POST":
            self._status = response.status_code
        if response.headers.get("Content-Encoding", "identity") != "identity":
            raise _RefusedError("compressed its answer, though it was asked not to")
        is_events = response.headers.get("Content-Type", "").startswith("text/event-stream")
        if not (is_events and response.is_success):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _BoundedStream(response.stream)


async def _limit_goodbye(request: httpx2.Request) -> None:
    """The request that ends the session must not hold up the exit."""
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_GOODBYE_SECONDS).as_dict()


class _RefusedError(httpx2.RequestError):
    """A RequestError, so that the SDK fails the one request and keeps the connection."""


class _BoundedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > LARGEST_MESSAGE:
                raise _RefusedError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
