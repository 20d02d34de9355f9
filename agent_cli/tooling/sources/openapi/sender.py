"""Sends requests, and turns an API's answer into a value for the model."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

import httpx2

from agent_cli import __version__
from agent_cli.errors import ToolError
from agent_cli.messages import parse_json
from agent_cli.network import http_client

_MOST_REDIRECTS = 5
_CONNECT_SECONDS = 10


class NoAnswerError(Exception):
    """No usable answer came."""


@dataclass(frozen=True)
class ApiAnswer:
    response: httpx2.Response
    body: bytes

    @property
    def status(self) -> str:
        return f"HTTP {self.response.status_code} {self.response.reason_phrase}".strip()


def web_url(text: str, base: httpx2.URL | None = None) -> httpx2.URL | None:
    """The URL, if it is a whole http or https one."""
    try:
        url = base.join(text) if base else httpx2.URL(text)
        valid = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
    except (httpx2.InvalidURL, ValueError):
        return None
    return url if valid else None


def origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def shown(url: httpx2.URL) -> str:
    """The URL without the parts that may hold a credential."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


class ApiSender:
    def __init__(self) -> None:
        # The proxy and the certificates are chosen for each host.
        self._clients: dict[str, httpx2.AsyncClient] = {}

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def send(
        self,
        request: httpx2.Request,
        limit: int,
        authorize: Callable[[httpx2.Request], None] | None = None,
    ) -> ApiAnswer:
        home = origin(request.url)
        request.headers.setdefault("User-Agent", f"agent-cli/{__version__}")
        for _ in range(_MOST_REDIRECTS + 1):
            if authorize:
                authorize(request)
            try:
                response = await self._client(home).send(request, stream=True)
                async with aclosing(response):
                    if not response.next_request:
                        return ApiAnswer(response, await _read(response, limit))
            except httpx2.RequestError as error:
                cause = str(error) or type(error).__name__
                raise NoAnswerError(f"The request to {home} failed: {cause}") from None
            request = response.next_request
            if origin(request.url) != home:
                raise NoAnswerError(
                    f"{home} redirects to {shown(request.url)}, and a redirect to another "
                    "origin is never followed"
                )
        raise NoAnswerError(f"{home} redirects more than {_MOST_REDIRECTS} times")

    def _client(self, home: str) -> httpx2.AsyncClient:
        if home not in self._clients:
            # Whoever sends a request limits its whole time.
            timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
            self._clients[home] = http_client(home, timeout=timeout)
        return self._clients[home]


async def _read(response: httpx2.Response, limit: int) -> bytes:
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                raise NoAnswerError(
                    f"The answer (HTTP {response.status_code}) is larger than "
                    f"{limit // 1_000_000} MB. Ask for a smaller part"
                )
    return bytes(body)


def read_answer(answer: ApiAnswer, key_variable: str) -> object:
    response, text = answer.response, _text(answer)
    if not response.is_success:
        hint = ""
        if response.status_code == httpx2.codes.UNAUTHORIZED:
            hint = f" (check the key in {key_variable})" if key_variable else " (set api_key_env)"
        raise ToolError(f"{answer.status}{hint}: {text or 'no details'}")
    media_type = response.headers.get("Content-Type", "")
    if not answer.body:
        return {"status": response.status_code}
    if text is None:
        note = "Binary content is not shown."
        return {"mime_type": media_type, "bytes": len(answer.body), "note": note}
    if "json" in media_type:
        with suppress(ValueError):
            return parse_json(text)
    return text


def _text(answer: ApiAnswer) -> str | None:
    try:
        return answer.body.decode(answer.response.encoding or "utf-8")
    except UnicodeError:
        return None
