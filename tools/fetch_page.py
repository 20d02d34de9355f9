"""A tool that reaches the network, and only where the user agreed to."""

import asyncio
import ipaddress
import re
from contextlib import suppress
from typing import Annotated
from urllib.request import getproxies, proxy_bypass

import httpx2
from pydantic import Field

from agent_cli import ToolError, tool

SECONDS = 30
MOST_BYTES = 2_000_000
MOST_REDIRECTS = 5
MOST_TAGS = 20_000
PART_LENGTH = 20_000
TEXT_TYPE = re.compile(r"^text/|[/+](json|xml|yaml|javascript)$")


def _parse(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url.strip())
    except httpx2.InvalidURL as error:
        raise ToolError(f"That is no valid URL: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ToolError("Give a whole URL that starts with https:// or http://.")
    return parsed


@tool(mutates=False, confirm=True, preview=lambda url, start: f"GET {_parse(url)}")
def fetch_page(url: str, start: Annotated[int, Field(ge=0)] = 0) -> dict[str, str]:
    """Fetch a web page as text.

    Args:
        start: The character to continue from in a long page.
    """
    # The download is async for the sake of one deadline over all of it. The tool is not, because
    # converting a large page would stall the event loop.
    try:
        response, body = asyncio.run(asyncio.wait_for(_download(_parse(url)), SECONDS))
    except TimeoutError:
        raise ToolError(f"{url} did not arrive within {SECONDS} s. Try again later.") from None
    except httpx2.HTTPError as error:
        raise ToolError(f"Cannot fetch {url}: {error!r}. Check the address.") from None
    if _media_type(response) in ("text/html", "application/xhtml+xml"):
        text = _markdown(body, response.charset_encoding)
    else:
        text = body.decode(response.encoding or "utf-8", "replace")
    page = {"url": str(response.url), "text": text[start : start + PART_LENGTH]}
    if len(text) > start + PART_LENGTH:
        page["note"] = f"There is more. Continue with start={start + PART_LENGTH}."
    elif len(body) == MOST_BYTES:
        page["note"] = f"The page was cut after its first {MOST_BYTES:,} bytes."
    return page


async def _download(url: httpx2.URL) -> tuple[httpx2.Response, bytes]:
    for _ in range(MOST_REDIRECTS + 1):
        async with _client(url) as client, client.stream("GET", url) as response:
            if not response.next_request:
                return response, await _read_body(response)
            target = response.next_request.url
        if target.netloc != url.netloc or target.scheme not in (url.scheme, "https"):
            raise ToolError(f"The page redirects to another site. To follow, fetch {target}")
        url = target
    raise ToolError(f"The page redirects more than {MOST_REDIRECTS} times. Try another address.")


async def _read_body(response: httpx2.Response) -> bytes:
    if not response.is_success:
        raise ToolError(f"{response.url} answered {response.status_code} {response.reason_phrase}.")
    if not TEXT_TYPE.search(kind := _media_type(response)):
        raise ToolError(f"{response.url} is {kind}, not text. Look for an HTML version.")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) >= MOST_BYTES:
            break
    return bytes(body[:MOST_BYTES])


def _media_type(response: httpx2.Response) -> str:
    header: str = response.headers.get("content-type", "text/plain")
    return header.partition(";")[0].strip().lower()


def _client(url: httpx2.URL) -> httpx2.AsyncClient:
    # Left to itself, HTTPX would proxy loopback too, and refuse the scheme `socks`.
    proxies = {} if _is_loopback(url.host) or proxy_bypass(url.netloc.decode()) else getproxies()
    if proxy := proxies.get(url.scheme) or proxies.get("all"):
        proxy = proxy.replace("socks://", "socks5h://") if "://" in proxy else f"http://{proxy}"
    roots = httpx2.create_ssl_context()
    return httpx2.AsyncClient(proxy=proxy, verify=roots, trust_env=False, timeout=None)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _markdown(html: bytes, encoding: str | None) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    for clutter in page(["script", "style", "svg", "template"]):
        clutter.extract()
    converter = MarkdownConverter(
        heading_style="atx", strip=["img"], escape_asterisks=False, escape_underscores=False
    )
    # The converter takes quadratic time over a long list, and recurses into unclosed tags.
    if len(page.find_all()) <= MOST_TAGS:
        with suppress(RecursionError):
            return converter.convert_soup(page).strip()
    return page.get_text("\n", strip=True)
