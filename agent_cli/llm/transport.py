"""HTTP to one endpoint through the openai SDK. Every failure leaves here as a Fault."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast
from urllib.parse import parse_qsl

import httpx2
import openai

from agent_cli import __version__, network, secrets
from agent_cli.config.keys import find_headers
from agent_cli.config.settings import LlmSettings
from agent_cli.llm import faults, framing
from agent_cli.llm.faults import Fault, Kind
from agent_cli.llm.silence import Silence
from agent_cli.messages import Json
from agent_cli.text import one_line

DONE: Json = {"done": True}
_LONGEST_ERROR = 2**20
_CONNECT_SECONDS = 15
_SECONDS_TO_CLOSE = 0.5
_log = logging.getLogger("agent_cli.wire")


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The SDK's own would carry OPENAI_* variables to any host."""
        return {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": f"agent-cli/{__version__}",
        }


class Transport:
    def __init__(self, settings: LlmSettings, key: str | None) -> None:
        self._settings, self._key = settings, key
        url, _, query = settings.endpoint.base_url.partition("?")
        self._sdk = _Client(
            base_url=url,
            default_query=dict(parse_qsl(query)),
            api_key=key or "unused",
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            http_client=network.http_client(
                url, limits=httpx2.Limits(), event_hooks={"response": [self._refuse_failure]}
            ),
        )
        headers = {"Authorization": key and f"Bearer {key}", **find_headers(settings.endpoint, key)}
        self._options: openai.RequestOptions = {
            "headers": {name: value or openai.omit for name, value in headers.items()}
        }

    async def close(self) -> None:
        await self._sdk.close()

    async def get(self, path: str, seconds: float) -> Any:
        with self._as_faults():
            async with asyncio.timeout(seconds):
                response = await self._sdk.get(path, cast_to=httpx2.Response, options=self._options)
            return self._parse(response.text)

    async def complete(self, body: Json, silence: Silence) -> AsyncGenerator[Any]:
        """The chunks of a stream, or one whole reply. DONE marks a stream's stated end."""
        content = json.dumps(body, separators=(",", ":"))
        _log.debug("POST %s/chat/completions %s", self._settings.endpoint.base_url, content)
        with self._as_faults():
            async with asyncio.timeout_at(silence.deadline):
                response = await self._post(content.encode())
            _log.debug("%s %s", response.status_code, response.headers.get("content-type"))
            async with aclosing(framing.texts(response, silence)) as texts:
                async for name, text in texts:
                    if name == "whole":
                        yield self._whole(text)
                    elif text.strip() == "[DONE]":
                        yield DONE
                        await _drain(texts, silence)
                    elif text and name not in ("ping", "keepalive"):
                        yield self._parse(text, failed=name == "error") or {}

    async def _post(self, content: bytes) -> httpx2.Response:
        # With this `cast_to`, the SDK hands back the unread response and builds no models.
        response: Any = await self._sdk.post(
            "/chat/completions",
            cast_to=httpx2.Response,
            content=content,
            options=self._options,
            stream=True,
            stream_cls=openai.AsyncStream[Any],
        )
        return cast(httpx2.Response, response)

    async def _refuse_failure(self, response: httpx2.Response) -> None:
        """Runs ahead of the SDK, which would read an error's body however long it is."""
        if response.is_success:
            return
        if location := response.is_redirect and response.headers.get("location"):
            message = (
                f"{self._settings.endpoint.base_url} redirects to {location}, where no key follows."
            )
            raise Fault(Kind.UNREACHABLE, message, "Set base_url to match.")
        body = b""
        async for packet in response.aiter_bytes():
            if len(body := body + packet) > _LONGEST_ERROR:
                break
        text, retry_after = (
            self._masked(body.decode(errors="replace")),
            response.headers.get("retry-after"),
        )
        _log.debug("%s %s", response.status_code, text)
        raise faults.from_response(self._settings, response.status_code, text, retry_after)

    def _whole(self, text: str) -> Any:
        payload = self._parse(text)
        if not isinstance(payload, dict) or "choices" not in payload:
            raise self._not_an_api("JSON that is no chat completion")
        return payload

    def _parse(self, text: str, *, failed: bool = False) -> Any:
        _log.debug("%s", text)
        try:
            payload = json.loads(text)
        except (ValueError, RecursionError):
            if failed:
                raise faults.from_payload(self._settings, self._masked(text)) from None
            if text.lstrip().startswith("<"):
                raise self._not_an_api("a web page, not an API's reply") from None
            message = f"{self._settings.endpoint.base_url} sent text that is not JSON:"
            sample = one_line(self._masked(text), 80)
            raise Fault(Kind.PASSING, f"{message} '{sample}'.", "Check base_url.") from None
        if failed or _is_error(payload):
            raise faults.from_payload(self._settings, json.loads(self._masked(json.dumps(payload))))
        return payload

    def _not_an_api(self, what: str) -> Fault:
        message = f"{self._settings.endpoint.base_url} answered with {what}."
        return Fault(Kind.UNREACHABLE, message, "Check base_url; it usually ends in /v1.")

    def _masked(self, text: str) -> str:
        """Errors quote the key, and this one may be too short for `redact`."""
        if self._key and len(self._key) >= 6:
            text = text.replace(self._key, secrets.MASK)
        return secrets.redact(text)

    @contextmanager
    def _as_faults(self) -> Iterator[None]:
        url = self._settings.endpoint.base_url
        try:
            yield
        except TimeoutError:
            message = f"{url} sent nothing for {self._settings.request.timeout:g} s."
            raise Fault(Kind.SILENCE, message, "Raise --timeout if the model is slow.") from None
        except openai.APIConnectionError as error:
            raise faults.from_connection(url, error, proxied=bool(network.proxy_for(url))) from None
        except (httpx2.HTTPError, OSError) as error:
            message = (
                f"The reply from {url} broke off: {str(error).rstrip('.') or type(error).__name__}."
            )
            raise Fault(Kind.PASSING, message, "Try again.") from None


def _is_error(payload: Any) -> bool:
    if isinstance(payload, list):
        return bool(payload) and _is_error(payload[0])
    return isinstance(payload, dict) and bool(
        payload.get("error") or payload.get("errors") or payload.get("object") == "error"
    )


async def _drain(events: AsyncIterator[object], silence: Silence) -> None:
    """A connection is reused only if its reply was read to the end."""
    silence.shorten(_SECONDS_TO_CLOSE)
    with suppress(TimeoutError, httpx2.HTTPError):
        async for _ in events:
            pass
