"""Sends requests. An answer is bounded in size, and a redirect never leaves its origin."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

import httpx2

from agent_cli import __version__
from agent_cli.network import http_client

_MOST_REDIRECTS = 5
_CONNECT_SECONDS = 10


class TransportError(Exception):
    """No usable answer came."""


@dataclass(frozen=True)
class Answer:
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


class Transport:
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
    ) -> Answer:
        home = origin(request.url)
        request.headers.setdefault("User-Agent", f"agent-cli/{__version__}")
        for _ in range(_MOST_REDIRECTS + 1):
            if authorize:
                authorize(request)
            try:
                response = await self._client(home).send(request, stream=True)
                async with aclosing(response):
                    if not response.next_request:
                        return Answer(response, await _read(response, limit))
            except httpx2.RequestError as error:
                cause = str(error) or type(error).__name__
                raise TransportError(f"The request to {home} failed: {cause}") from None
            request = response.next_request
            if origin(request.url) != home:
                raise TransportError(
                    f"{home} redirects to {shown(request.url)}, and a redirect to another "
                    "origin is never followed"
                )
        raise TransportError(f"{home} redirects more than {_MOST_REDIRECTS} times")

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
                raise TransportError(
                    f"The answer (HTTP {response.status_code}) is larger than "
                    f"{limit // 1_000_000} MB. Ask for a smaller part"
                )
    return bytes(body)
