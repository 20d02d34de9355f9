"""Turns an API's response into a tool's result."""

import re
from contextlib import suppress

import httpx2

from agent_cli.errors import ToolError
from agent_cli.files.documents import DocumentError, is_document, read_document
from agent_cli.files.images import Image, image_type
from agent_cli.sources.openapi.sender import ApiResponse
from agent_cli.util.json_values import parse_json

# The headers that tell of further pages, of a rate limit, or of where a new resource is.
_USEFUL_HEADER = re.compile(
    r"^(link|location|retry-after|content-range)$|rate-?limit|continuation"
    r"|\b(pages?|paging|pagination|cursor|next|has-more|total(pages|count)?)\b"
)
# Web servers add these to any response, and they must not change the result's shape.
_INCIDENTAL_HEADER = re.compile(
    r"^link: (?!.*rel=.?[^,;]*\b(next|prev|previous|first|last)\b)"
    r"|^[^:]*(total-time|speed|cache)[^:]*:"
)
_NOT_SHOWN = "Binary content is not shown."
_MEDIA = re.compile(r"(audio|image|video)/(?!svg)")


def read_response(response: ApiResponse, unauthorized_advice: str) -> object:
    """The result, or a ToolError for a status outside 2xx. It blocks while it reads a document."""
    headers = _useful_headers(response.head)
    if not response.head.is_success:
        hints = [f"{name}: {value}" for name, value in headers.items()]
        if response.head.status_code == httpx2.codes.UNAUTHORIZED:
            hints = [unauthorized_advice]
        hint = f" ({'; '.join(hints)})" if hints else ""
        raise ToolError(f"{response.status}{hint}: {_details(response) or 'no details'}")
    if not response.body:
        status = {"status": response.head.status_code}
        return {**status, "headers": headers} if headers else status
    body = _read_body(response)
    return {"headers": headers, "body": body} if headers else body


def _useful_headers(head: httpx2.Response) -> dict[str, str]:
    return {
        name: value
        for name, value in head.headers.items()
        if _USEFUL_HEADER.search(name) and not _INCIDENTAL_HEADER.search(f"{name}: {value.lower()}")
    }


def _read_body(response: ApiResponse) -> object:
    media_type = response.head.headers.get("Content-Type", "")
    is_json = "json" in media_type.lower()
    name = response.head.url.path.rpartition("/")[2] or "response"
    if image_type(response.body):
        return Image(response.body, name)
    if is_json:
        with suppress(ValueError):  # It nearly always is UTF-8, and detecting that takes long.
            return parse_json(response.body.decode("utf-8-sig"))
    binary = {"mime_type": media_type, "bytes": len(response.body)}
    if _MEDIA.match(media_type):
        return binary | {"note": _NOT_SHOWN}
    try:
        text = _read_text(response, name)
    except DocumentError as error:  # The call itself has worked.
        return binary | {"note": str(error) if is_document(response.body, name) else _NOT_SHOWN}
    with suppress(ValueError):
        return parse_json(text) if is_json else text
    return text


def _read_text(response: ApiResponse, name: str) -> str:
    return read_document(response.body, name, declared_encoding=response.head.charset_encoding).text


def _details(response: ApiResponse) -> str:
    with suppress(DocumentError):
        return _read_text(response, "The response") if response.body else ""
    return ""
