"""The HTTP sender, built on the openai SDK. It raises every failure as an ApiError."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl

import httpx2
import openai

from agent_cli import __version__
from agent_cli.config.keys import Credentials
from agent_cli.config.settings import LlmSettings
from agent_cli.llm.errors import ApiError, ErrorKind, is_error, unexpected_reply
from agent_cli.util import network, secrets
from agent_cli.util.json_values import parse_json
from agent_cli.util.text import one_line

_MAX_EVENT_BYTES = 32 * 2**20
_MAX_ERROR_BYTES = 2**20
_CONNECT_TIMEOUT = 15
_MAX_QUEUED_CHUNKS = 1024
_MIN_KEY_LENGTH = 6
_BOM_AND_WHITESPACE = b"\xef\xbb\xbf \t\r\n"
# The first letters of `data`, `event`, `id`, `retry` and a comment.
_SSE_FIRST_BYTES = b"deir:"
_ARGUMENTS_AS_AN_OBJECT = re.compile(r'"(?:input|arguments)":\s*\{')
_log = logging.getLogger("agent_cli.wire")


class _Sdk(openai.AsyncOpenAI):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # To find this out the SDK would run `uname` from PATH, where a command can put its own.
        self._platform = "Unknown"

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Replaces the SDK's headers, which would carry OPENAI_* variables to any host."""
        return {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": f"agent-cli/{__version__}",
        }


class HttpSender:
    """Sends requests to one endpoint, over a pool of connections that has no size limit."""

    def __init__(self, settings: LlmSettings, credentials: Credentials) -> None:
        self.credentials = credentials
        self._settings = settings
        self._url = settings.endpoint.base_url
        url, _, query = self._url.partition("?")
        http_client = network.http_client(
            url,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            event_hooks={"response": [self._raise_for_status]},
        )
        self._sdk = _Sdk(
            base_url=url,
            default_query=dict(parse_qsl(query)),
            # With None the SDK would read OPENAI_API_KEY. `_headers` sets the real key.
            api_key="unused",
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
            http_client=http_client,
        )

    async def aclose(self) -> None:
        await self._sdk.close()

    async def get(self, path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> Any:
        options: openai.RequestOptions = {"params": query, "headers": self._headers(headers)}
        with self._translate_errors():
            response = await self._sdk.get(path, cast_to=httpx2.Response, options=options)
        _log.debug("%s", response.text)
        return self._parse(response.text)

    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str]
    ) -> AsyncGenerator[list[Any]]:
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("POST %s%s %s", self._url, path, body.decode())
        with self._translate_errors():
            # With this `cast_to`, the SDK hands back the unread response and builds no models.
            response: Any = await self._sdk.post(
                path,
                cast_to=httpx2.Response,
                content=body,
                options={"headers": self._headers(headers)},
                stream=True,
                stream_cls=openai.AsyncStream[Any],
            )
            _log.debug("%s %s", response.status_code, response.headers.get("content-type"))
            async with aclosing(response), aclosing(_network_reads(response)) as reads:
                async for texts in _json_texts(reads):
                    for events in self._parse_all(texts):
                        yield events

    def _headers(self, wire_headers: Mapping[str, str]) -> dict[str, str | openai.Omit]:
        key = self.credentials.key
        authorization = f"Bearer {key}" if key else ""
        headers = {**wire_headers, "Authorization": authorization, **self.credentials.headers}
        return {name: value or openai.omit for name, value in headers.items()}

    def _parse_all(self, texts: list[str]) -> Iterator[list[Any]]:
        """Parses events as one array, which is much faster, or singly if one may be an error."""
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("%s", "\n".join(texts))
        array = f"[{','.join(texts)}]"
        events = []
        if '"error' not in array:
            with suppress(ValueError, RecursionError):
                events = _loads(array)
        if len(events) == len(texts):
            yield events
        else:
            for text in texts:
                yield [self._parse(text)]

    def _parse(self, text: str) -> Any:
        try:
            payload = _loads(text)
        except (ValueError, RecursionError):
            if text.lstrip().startswith("<"):
                raise unexpected_reply(self._settings, "a web page, not an API's reply") from None
            sample = one_line(self._redact(text), 80)
            message = f"{self._url} sent text that is not JSON: '{sample}'."
            raise ApiError(ErrorKind.TRANSIENT, message, "Check base_url.") from None
        if is_error(payload):
            from agent_cli.llm.error_parsing import from_payload

            redacted = json.loads(self._redact(json.dumps(payload)))
            raise from_payload(self._settings, redacted, key_source=self.credentials.source)
        return payload

    async def _raise_for_status(self, response: httpx2.Response) -> None:
        """Raises a failed response before the SDK, which would read a body of any size."""
        if response.is_success:
            return
        from agent_cli.llm.error_parsing import from_response

        location = response.headers.get("location")
        if response.is_redirect and location:
            message = f"{self._url} redirects to {location}, and the key is not sent there."
            raise ApiError(ErrorKind.UNREACHABLE, message, "Set base_url to match.")
        body = b""
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_ERROR_BYTES:
                break
        status = response.status_code
        text = self._redact(body.decode(errors="replace"))
        _log.debug("%s %s", status, text)
        raise from_response(self._settings, status, text, response.headers, self.credentials.source)

    def _redact(self, text: str) -> str:
        """Masks the keys that an error quotes, including one too short for `secrets.redact`."""
        key = self.credentials.key
        if key and len(key) >= _MIN_KEY_LENGTH:
            text = text.replace(key, secrets.MASK)
        return secrets.redact(text)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except openai.APIConnectionError as error:
            from agent_cli.llm.error_parsing import from_connection

            proxied = bool(network.proxy_for(self._url))
            raise from_connection(self._url, error, proxied=proxied) from None
        except (httpx2.HTTPError, OSError) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            message = f"The reply from {self._url} broke off: {cause}."
            raise ApiError(ErrorKind.TRANSIENT, message, "Try again.") from None


def _loads(text: str) -> Any:
    """Keeping every digit is slower, so it is done only where arguments come as an object."""
    return parse_json(text) if _ARGUMENTS_AS_AN_OBJECT.search(text) else json.loads(text)


async def _network_reads(response: httpx2.Response) -> AsyncGenerator[bytes]:
    """Yields all the bytes that have arrived at once, where HTTPX yields one chunk at a time."""
    arrived = asyncio.Queue[bytes](_MAX_QUEUED_CHUNKS)

    async def read_ahead() -> Exception | None:
        failure = None
        try:
            async for chunk in response.aiter_bytes():
                await arrived.put(chunk)
        except Exception as error:
            failure = error
        await arrived.put(b"")
        return failure

    task = asyncio.create_task(read_ahead())
    try:
        while not (task.done() and arrived.empty()):
            chunks = [await arrived.get()]
            while not arrived.empty():
                chunks.append(arrived.get_nowait())
            yield b"".join(chunks)
        if failure := task.result():
            raise failure
    finally:
        if task.cancel():
            await asyncio.wait([task])


async def _json_texts(reads: AsyncIterator[bytes]) -> AsyncIterator[list[str]]:
    """Yields the JSON texts of a stream's events in batches, or that of one whole reply.

    The first byte says which it is, since gateways send wrong content types.
    """
    buffer = bytearray()
    is_stream = False
    ended_in_cr = False
    async for read in reads:
        if not (buffer or is_stream):
            read = read.lstrip(_BOM_AND_WHITESPACE)
            is_stream = bool(read) and read[0] in _SSE_FIRST_BYTES
        if ended_in_cr:  # A CRLF may be split between two reads.
            read = read.removeprefix(b"\n")
        ended_in_cr = read.endswith(b"\r")
        if b"\r" in read:
            read = read.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        search_from = max(0, len(buffer) - 1)
        buffer += read
        end = buffer.rfind(b"\n\n", search_from) if is_stream else -1
        if end >= 0:
            yield _event_data(buffer[:end].decode(errors="replace"))
            del buffer[: end + 2]
        if len(buffer) > _MAX_EVENT_BYTES:
            raise httpx2.DecodingError(f"it is over the limit of {_MAX_EVENT_BYTES // 2**20} MB")
    rest = buffer.decode(errors="replace")
    yield _event_data(rest) if is_stream else [rest]  # Some servers leave their last event open.


def _event_data(stream: str) -> list[str]:
    """Returns the JSON text of each server-sent event.

    HTTPX has a parser for this, but it takes longer than all our other work on an event.
    """
    texts = []
    for event in stream.split("\n\n"):
        if event.startswith("data: {") and "\n" not in event:
            texts.append(event.removeprefix("data: "))
            continue
        fields = [line.partition(":") for line in event.split("\n")]
        name = next((value.strip() for field, _, value in fields if field == "event"), "")
        data = "\n".join(value for field, _, value in fields if field == "data").strip()
        if data == "[DONE]":
            texts.append('{"type": "done"}')
        elif name == "error":
            error = data if data.startswith("{") else json.dumps(data)
            texts.append(f'{{"error": {error}}}')
        elif data and name not in ("ping", "keepalive"):
            texts.append(data)
    return texts
