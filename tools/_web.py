"""Downloads one URL, and converts the response to text or an image."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass

import httpx2
from _limits import for_script

from agent_cli import AgentError, Image, ToolError
from agent_cli.files import documents
from agent_cli.util.network import http_client

MAX_SECONDS = 30
MAX_TEXT_BYTES = 2_000_000
MAX_TEXT_BYTES_FOR_A_SCRIPT = 20_000_000
MAX_REDIRECTS = 5
MAX_TAGS = 20_000

_TEXT_TYPE = re.compile(r"^text/|[/+](json|xml|yaml|javascript)$")
_NOT_TEXT = re.compile("[\x01-\x07\x0e-\x1a\ufffd]")
_SNIFFED_CHARACTERS = 8192


@dataclass(frozen=True)
class WebPage:
    url: str
    text: str
    is_truncated: bool = False
    failed_encoding: str | None = None
    """The encoding that it was read in, if some bytes were not valid in it."""


def fetch(url: httpx2.URL) -> WebPage | Image:
    # The download is async so that one deadline covers all of it. The rest is not, because
    # converting a large page would stall the event loop.
    try:
        response, body = asyncio.run(asyncio.wait_for(_download(url), MAX_SECONDS))
    except TimeoutError:
        raise ToolError(f"{url} did not arrive within {MAX_SECONDS} s. Try again later.") from None
    except httpx2.HTTPError as error:
        raise ToolError(f"Cannot fetch {url}: {error!r}. Check the address.") from None
    except AgentError as error:
        raise ToolError(str(error)) from None
    name = str(response.url)
    if documents.image_type(body):
        if len(body) > documents.MAX_IMAGE_BYTES:
            limit = f"{documents.MAX_IMAGE_BYTES:,} bytes"
            raise ToolError(f"{name} has over {limit}. Look for a smaller image.")
        return Image(body, name)
    document_text = documents.text_of(body, _file_name(response))
    if document_text is not None:
        return WebPage(name, document_text)
    return _text_page(response, body)


def _max_text_bytes() -> int:
    return MAX_TEXT_BYTES_FOR_A_SCRIPT if for_script() else MAX_TEXT_BYTES


def _text_page(response: httpx2.Response, body: bytes) -> WebPage:
    name = str(response.url)
    media_type = _media_type(response)
    is_html = media_type in ("text/html", "application/xhtml+xml")
    text, failed_encoding = _decode(body[: _max_text_bytes()], response.charset_encoding, is_html)
    start = text[:_SNIFFED_CHARACTERS]
    if _TEXT_TYPE.search(media_type):
        if "\0" in start:
            advice = "Look for an HTML version."
            raise ToolError(f"{name} is binary, though it says {media_type}. {advice}")
    # Servers send scripts, tables and logs under all sorts of types, so the content decides.
    elif "\0" in start or len(_NOT_TEXT.findall(start)) > len(start) / 10:
        raise ToolError(f"{name} is {media_type}, not text. Look for an HTML version.")
    if for_script() and len(body) > _max_text_bytes():
        raise ToolError(f"{name} has over {_max_text_bytes():,} bytes. Look for a smaller page.")
    if is_html:
        text = _to_markdown(text)
    if not for_script():
        text = documents.without_base64(text)
    return WebPage(name, text, len(body) > _max_text_bytes(), failed_encoding)


async def _download(url: httpx2.URL) -> tuple[httpx2.Response, bytes]:
    for _ in range(MAX_REDIRECTS + 1):
        client = http_client(str(url), timeout=None)
        async with client, client.stream("GET", url) as response:
            if not response.next_request:
                return response, await _read_body(response)
            target = response.next_request.url
        if target.netloc != url.netloc or target.scheme not in (url.scheme, "https"):
            raise ToolError(f"The page redirects to another site. To follow, fetch {target}")
        url = target
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times. Try another address.")


async def _read_body(response: httpx2.Response) -> bytes:
    """The body, up to just past the size limit for its kind of content."""
    if not response.is_success:
        raise ToolError(f"{response.url} answered {response.status_code} {response.reason_phrase}.")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _max_bytes(bytes(body[:1024]), _file_name(response)):
            break
    return bytes(body)


def _max_bytes(start: bytes, name: str) -> int:
    if documents.is_document(start, name):
        return documents.MAX_DOCUMENT_BYTES
    return documents.MAX_IMAGE_BYTES if documents.image_type(start) else _max_text_bytes()


def _file_name(response: httpx2.Response) -> str:
    """The URL without its query, so that it ends in the file's extension."""
    return str(response.url.copy_with(query=None, fragment=None))


def _media_type(response: httpx2.Response) -> str:
    header: str = response.headers.get("content-type", "text/plain")
    return header.partition(";")[0].strip().lower()


def _decode(body: bytes, charset: str | None, is_html: bool) -> tuple[str, str | None]:
    """The text, and its encoding if some bytes were not valid in it.

    The byte-order mark, the header or the page itself names the encoding. It is never guessed.
    """
    from bs4.dammit import EncodingDetector

    body, bom_encoding = EncodingDetector.strip_byte_order_mark(body)
    declared = EncodingDetector.find_declared_encoding(body, is_html)
    # A declaration that could be read as ASCII is wrong if it says UTF-16.
    if declared and declared.startswith("utf-16"):
        declared = None
    named = [name for name in (bom_encoding, charset, declared) if name]
    encoding = next(filter(_is_text_encoding, named), "utf-8")
    try:
        return body.decode(encoding), None
    except UnicodeDecodeError:
        return body.decode(encoding, "replace"), encoding


def _is_text_encoding(encoding: str) -> bool:
    try:
        b"?".decode(encoding, "replace")
    except (LookupError, ValueError):
        return False
    return True


def _to_markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser")
    for clutter in page(["script", "style", "svg", "template"]):
        clutter.extract()
    converter = MarkdownConverter(
        heading_style="atx", strip=["img"], escape_asterisks=False, escape_underscores=False
    )
    # The converter takes quadratic time over a long list, and recurses into unclosed tags.
    if len(page.find_all()) <= MAX_TAGS:
        with suppress(RecursionError):
            return converter.convert_soup(page).strip()
    return page.get_text("\n", strip=True)
