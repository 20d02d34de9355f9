"""Downloads one URL, and converts the response to text or an image."""

import asyncio
from dataclasses import dataclass

import httpx2

from agent_cli import AgentError, Image, ToolError, ToolResult
from agent_cli.files.documents import (
    MAX_DOCUMENT_BYTES,
    is_document,
    read_document,
    without_base64,
)
from agent_cli.files.images import MAX_IMAGE_BYTES, image_type
from agent_cli.messages import labelled
from agent_cli.tooling.context import current_call
from agent_cli.util.network import http_client
from agent_cli.util.secrets import redact
from agent_cli.util.text import pluralize

MAX_SECONDS = 30
MAX_TEXT_BYTES = 10_000_000
MAX_REDIRECTS = 5

_MOST_BYTES_IN_A_CHARACTER = 4
_HTML_TYPES = ("text/html", "application/xhtml+xml")


@dataclass(frozen=True)
class _Download:
    response: httpx2.Response
    body: bytes

    @property
    def name(self) -> str:
        """The URL without its query, so that it ends in the file's extension."""
        return str(self.response.url.copy_with(query=None, fragment=None))

    @property
    def is_text(self) -> bool:
        """Only text can be read from its start alone."""
        return not image_type(self.body) and not is_document(self.body[:1024], self.name)

    @property
    def max_bytes(self) -> int:
        if self.is_text:
            return MAX_TEXT_BYTES
        return MAX_IMAGE_BYTES if image_type(self.body) else MAX_DOCUMENT_BYTES


def fetch(url: httpx2.URL, start: int) -> ToolResult | Image:
    # The download is async so that one deadline covers all of it. The rest is not, because
    # converting a large page would stall the event loop.
    try:
        download = asyncio.run(asyncio.wait_for(_download(url), MAX_SECONDS))
    except TimeoutError:
        raise ToolError(f"{url} did not arrive within {MAX_SECONDS} s. Try again later.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ToolError(f"Cannot fetch {url}: {error!r}. Check the address.") from None
    except AgentError as error:
        raise ToolError(str(error)) from None
    is_cut = len(download.body) > download.max_bytes
    if is_cut and not download.is_text:
        raise ToolError(f"{url} has over {download.max_bytes:,} bytes. Look for a smaller file.")
    if image_type(download.body):
        return Image(download.body, str(download.response.url))
    return _text_from(download, start, is_cut=is_cut)


def _text_from(download: _Download, start: int, *, is_cut: bool) -> ToolResult:
    response = download.response
    document = read_document(
        download.body[: download.max_bytes],
        download.name,
        render_html=response.headers.get("content-type", "").lower().startswith(_HTML_TYPES),
        declared_encoding=response.charset_encoding,
    )
    end = start + current_call().result_bytes // _MOST_BYTES_IN_A_CHARACTER
    whole = redact(document.text)  # Two parts would each hold half of a key.
    text = whole[start:end]
    partial = ""
    if len(whole) > end:
        partial = f"There is more. Continue with start={end}."
    elif is_cut:
        partial = f"The page was cut after its first {MAX_TEXT_BYTES:,} bytes."
    url = str(response.url)
    return ToolResult(
        {"url": url, "text": text},
        f"{labelled('url', url)}\n{without_base64(text) or '[There is no text here.]'}",
        notes=document.notes,
        partial=partial,
        summary=pluralize(len(text), "character"),
    )


async def _download(url: httpx2.URL) -> _Download:
    for _ in range(MAX_REDIRECTS + 1):
        client = http_client(str(url), timeout=None)
        async with client, client.stream("GET", url) as response:
            if not response.next_request:
                return await _read_body(response)
            target = response.next_request.url
        if not current_call().restrictions.may_reach(str(target)):
            place = "address" if target.host == url.host else "site"
            raise ToolError(f"The page redirects to another {place}. To follow, fetch {target}")
        url = target
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times. Try another address.")


async def _read_body(response: httpx2.Response) -> _Download:
    """The body, up to just past the size limit for its kind of content."""
    if not response.is_success:
        raise ToolError(f"{response.url} answered {response.status_code} {response.reason_phrase}.")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _Download(response, bytes(body[:1024])).max_bytes:
            break
    return _Download(response, bytes(body))
