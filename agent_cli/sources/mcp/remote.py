"""Talks to a remote server over streamable HTTP."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError

from agent_cli.errors import UsageError
from agent_cli.sources.mcp import login
from agent_cli.sources.mcp.settings import ServerOptions
from agent_cli.sources.mcp.transport import (
    MAX_MESSAGE_BYTES,
    MESSAGE_TOO_LARGE,
    Streams,
    with_exact_copy,
)
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.network import http_client

_CLOSE_TIMEOUT_SECONDS = 2
_AUTH_ERROR_STATUSES = (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN)
_REJECTED_STATUSES = (httpx2.codes.BAD_REQUEST, httpx2.codes.GONE)
_EVENT_DATA = re.compile(rb"(?<=^data:)[^\r\n]+", re.MULTILINE)
_NO_SUCH_SESSION = re.compile(
    rb"(no valid|no active|no such|invalid|unknown|expired|no transport).{0,20}session"
    rb"|session.{0,60}(not found|not exist|expired|invalid|terminated)|server not initialized",
    re.I,
)


class HttpTransport:
    """The ServerTransport for a server with a `url`."""

    def __init__(self, config: SourceConfig, options: ServerOptions) -> None:
        try:
            self._url = httpx2.URL(options.url)
        except httpx2.InvalidURL:
            raise UsageError(f"Fix 'url' in {config.label}: it is not a valid URL.") from None
        self._headers = {name: value.strip() for name, value in options.headers.items()}
        for name, value in self._headers.items():
            header = name + value
            if not (header.isascii() and header.isprintable()):
                raise UsageError(f"Fix the header '{name}' in {config.label}: use plain ASCII.")
        self._config = config
        self._options = options
        self._last_status = httpx2.codes.OK.value
        self.ended = False

    def diagnose(self, error: Exception) -> str | None:
        cause = error.__cause__
        if isinstance(cause, _UnacceptableResponseError):
            return str(cause)
        if isinstance(cause, httpx2.RequestError):
            return f"cannot be reached ({str(cause) or type(cause).__name__})"
        if isinstance(error, SessionNotFoundError):
            return "keeps forgetting its session"
        if isinstance(error, AuthorizationRequiredError):
            return "needs a login"
        if httpx2.codes.is_error(self._last_status):
            return f"answered HTTP {self._last_status} ({error})"
        return None

    def advice(self, error: Exception) -> str:
        if isinstance(error, OAuthUnavailableError):
            return " Its login could not be read or renewed just now. Try again later."
        if isinstance(error, OAuthError) or self._last_status in _AUTH_ERROR_STATUSES:
            if not login.uses_login(self._options):
                return " Check the credential in its 'headers' or 'url'."
            command = login.login_command(self._config.name, error)
            return f" Run `{command}`, or give it a valid key in its 'headers'."
        # The rest of the URL may hold a credential.
        return f" Check that its 'url' on {self._url.netloc.decode()} serves streamable HTTP."

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        self.ended = False
        async with (
            http_client(
                str(self._url),
                auth=login.stored_login(self._config, self._options),
                headers={"Accept-Encoding": "identity"} | self._headers,
                timeout=None,  # The start and each call have a limit of their own.
                event_hooks={"request": [_limit_close_request], "response": [self._check_response]},
            ) as client,
            streamable_http_client(
                self._options.url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _check_response(self, response: httpx2.Response) -> None:
        """Record the status, which the SDK drops, and limit the size, as it does for events."""
        if response.request.method == "POST":
            self._last_status = response.status_code
        if response.headers.get("Content-Encoding", "identity") != "identity":
            raise _UnacceptableResponseError("compressed its answer, though it was asked not to")
        is_event_stream = response.headers.get("Content-Type", "").startswith("text/event-stream")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        body = _EventStream if is_event_stream and response.is_success else _WholeBody
        response.stream = body(response.stream)
        if response.request.method != "POST":
            return
        # The protocol asks for 404, but servers based on the TypeScript SDK's examples send 400.
        has_session = "Mcp-Session-Id" in response.request.headers
        if has_session and response.is_error and _NO_SUCH_SESSION.search(await response.aread()):
            if response.status_code in _REJECTED_STATUSES:
                response.status_code = httpx2.codes.NOT_FOUND
            else:  # The call may have run, so only the next one gets a new session.
                self.ended = True
        # A new session picks up a login that is made in the meantime.
        elif response.status_code == httpx2.codes.UNAUTHORIZED:
            self.ended = self.ended or "Authorization" not in response.request.headers


async def _limit_close_request(request: httpx2.Request) -> None:
    """Give the request that ends the session a timeout, so that it cannot delay the exit."""
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_CLOSE_TIMEOUT_SECONDS).as_dict()


class _UnacceptableResponseError(httpx2.RequestError):
    """A response that is not read. As a RequestError, it fails one request, not the session."""


class _Body(httpx2.AsyncByteStream):
    """A response's body as the SDK gets it: with an exact copy of each long decimal."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def aclose(self) -> None:
        await self._stream.aclose()


class _WholeBody(_Body):
    """One message. It raises once that exceeds the limit."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        body = bytearray()
        async for chunk in self._stream:
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise _UnacceptableResponseError(MESSAGE_TOO_LARGE)
        yield _exact(bytes(body))


class _EventStream(_Body):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending = bytearray()
        async for chunk in self._stream:
            pending += chunk
            # A line past the limit goes on as it is, for the SDK to refuse.
            if b"\n" in chunk or b"\r" in chunk or len(pending) > MAX_MESSAGE_BYTES:
                end = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1 or len(pending)
                yield _EVENT_DATA.sub(lambda data: _exact(data[0]), bytes(pending[:end]))
                del pending[:end]
        yield bytes(pending)


def _exact(message: bytes) -> bytes:
    text = message.decode(errors="surrogateescape")
    return with_exact_copy(text).encode(errors="surrogateescape")
