"""Sends HTTP requests. A response is bounded in size, and a redirect never leaves its origin."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from email.utils import mktime_tz, parsedate_tz

import httpx2

from agent_cli import __version__
from agent_cli.sources.openapi.files import MAX_DOCUMENT_BYTES, ApiDocumentError
from agent_cli.system.threads import in_thread
from agent_cli.util.network import http_client
from agent_cli.util.quick_dataclass import quick_dataclass

Authorize = Callable[[httpx2.Request], None]
"""Adds the user's headers and key to a request, and again to each redirect of it."""

_MAX_REDIRECTS = 5
_MAX_RETRIES = 3
_MAX_TOTAL_WAIT_SECONDS = 10
_CONNECT_SECONDS = 10
_FETCH_SECONDS = 30

# HTTPX logs each URL, query included, as soon as any plugin turns logging on.
logging.getLogger("httpx2").setLevel(logging.WARNING)


class RequestError(Exception):
    """The request got no usable response. The message has no full stop."""


class UnreachableError(RequestError):
    """The server is down, or the connection to it broke."""


@quick_dataclass
class ApiResponse:
    head: httpx2.Response
    """The status and the headers."""
    body: bytes

    @property
    def status(self) -> str:
        return f"HTTP {self.head.status_code} {self.head.reason_phrase}".strip()


class ApiSender:
    def __init__(self) -> None:
        # One for each origin, because the proxy and the certificates depend on it.
        self._clients: dict[str, httpx2.AsyncClient] = {}

    async def aclose(self) -> None:
        for client in list(self._clients.values()):
            await client.aclose()

    async def send(
        self, request: httpx2.Request, max_bytes: int, authorize: Authorize
    ) -> ApiResponse:
        """Sends the request. A GET that is told to wait a short time is then sent again."""
        request.headers.setdefault("User-Agent", f"agent-cli/{__version__}")
        response = await self._send_with_redirects(request, max_bytes, authorize)
        if request.method != "GET":
            return response
        total_wait = 0.0
        for _ in range(_MAX_RETRIES):
            wait = _rate_limit_wait(response.head)
            if wait is None or total_wait + wait > _MAX_TOTAL_WAIT_SECONDS:
                break
            total_wait += wait
            await asyncio.sleep(wait)
            response = await self._send_with_redirects(request, max_bytes, authorize)
        return response

    async def _send_with_redirects(
        self, request: httpx2.Request, max_bytes: int, authorize: Authorize
    ) -> ApiResponse:
        first_origin = origin(request.url)
        client = await self._client(first_origin)
        for _ in range(_MAX_REDIRECTS + 1):
            authorize(request)
            try:
                response = await client.send(request, stream=True)
                async with aclosing(response):
                    if not response.next_request:
                        return ApiResponse(response, await _read_body(response, max_bytes))
            except httpx2.RequestError as error:
                cause = str(error) or type(error).__name__
                raise UnreachableError(f"The request to {first_origin} failed: {cause}") from None
            request = response.next_request
            if origin(request.url) != first_origin:
                raise RequestError(
                    f"{first_origin} redirects to {without_credentials(request.url)}, and a "
                    "redirect to another origin is never followed"
                )
        raise RequestError(f"{first_origin} redirects more than {_MAX_REDIRECTS} times")

    async def _client(self, url: str) -> httpx2.AsyncClient:
        if url not in self._clients:
            # The caller limits the time of the whole request.
            timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
            client = await in_thread(
                lambda: http_client(url, timeout=timeout)
            )  # It reads CA files.
            self._clients.setdefault(url, client)
        return self._clients[url]


def _rate_limit_wait(response: httpx2.Response) -> float | None:
    """The seconds that a 429 asks for in `Retry-After`, which holds a number or a date."""
    if response.status_code != httpx2.codes.TOO_MANY_REQUESTS:
        return None
    text = response.headers.get("Retry-After", "").strip()
    try:
        date = parsedate_tz(text)
        seconds = max(mktime_tz(date) - time.time(), 0) if date else float(text)
    except (ValueError, OverflowError):
        return None
    return seconds if seconds >= 0 else None


async def _read_body(response: httpx2.Response, max_bytes: int) -> bytes:
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > max_bytes:
                raise RequestError(
                    f"The response (HTTP {response.status_code}) is larger than "
                    f"{max_bytes // 1_000_000} MB. Ask for a smaller part"
                )
    return bytes(body)


def document_fetcher(
    sender: ApiSender, headers: Mapping[str, str]
) -> Callable[[httpx2.URL], bytes]:
    """A blocking function with which another thread fetches files, all within one time limit."""
    loop = asyncio.get_running_loop()
    deadline = time.monotonic() + _FETCH_SECONDS
    advice = "Check the URL, or save the document and name the file."

    def add_headers(request: httpx2.Request) -> None:
        request.headers.update(headers)

    def fetch(url: httpx2.URL) -> bytes:
        sending = sender.send(httpx2.Request("GET", url), MAX_DOCUMENT_BYTES, add_headers)
        future = asyncio.run_coroutine_threadsafe(sending, loop)
        try:
            response = future.result(timeout=deadline - time.monotonic())
        except TimeoutError:
            future.cancel()
            message = f"It did not arrive within {_FETCH_SECONDS} s. {advice}"
            raise ApiDocumentError(message) from None
        except RequestError as error:
            raise ApiDocumentError(f"{error}. {advice}") from None
        if not response.head.is_success:
            raise ApiDocumentError(f"{response.status}. {advice}")
        if response.body.lstrip().startswith(b"<"):
            raise ApiDocumentError("It is a web page. Give the URL of the JSON or YAML behind it.")
        return response.body

    return fetch


def web_url(text: str, base: httpx2.URL | None = None) -> httpx2.URL | None:
    """The parsed URL if it is an absolute http or https one, and otherwise None."""
    try:
        url = base.join(text) if base else httpx2.URL(text)
        is_valid = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
    except (httpx2.InvalidURL, ValueError):
        return None
    return url if is_valid else None


def origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def without_credentials(url: httpx2.URL) -> str:
    """The URL without its user, password, query and fragment."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))
