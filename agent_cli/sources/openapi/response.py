"""Turns an API's response into a tool's result."""

import re

import httpx2

from agent_cli.errors import ToolError
from agent_cli.files import documents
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


def read_response(response: ApiResponse, unauthorized_advice: str) -> object:
    """The result, or a ToolError for a status outside 2xx. It blocks while it reads a PDF."""
    headers = _useful_headers(response.head)
    if not response.head.is_success:
        hints = [f"{name}: {value}" for name, value in headers.items()]
        if response.head.status_code == httpx2.codes.UNAUTHORIZED:
            hints = [unauthorized_advice]
        hint = f" ({'; '.join(hints)})" if hints else ""
        raise ToolError(f"{response.status}{hint}: {_decode(response) or 'no details'}")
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
    name = response.head.url.path.rpartition("/")[2] or "response"
    binary = {"mime_type": media_type, "bytes": len(response.body)}
    if documents.image_type(response.body):
        return documents.Image(response.body, name)
    if documents.is_pdf(response.body):
        try:
            return documents.pdf_text(response.body, name)
        except documents.PdfError as error:
            return binary | {"note": str(error)}  # The call itself has worked.
    text = _decode(response)
    if text is None:
        return binary | {"note": "Binary content is not shown."}
    try:
        return parse_json(text) if "json" in media_type.lower() else text
    except ValueError:
        return text


def _decode(response: ApiResponse) -> str | None:
    """The body as text, or None if it is binary."""
    try:
        text = response.body.decode(response.head.encoding or "utf-8")
    except UnicodeError:
        return None
    return None if "\0" in text else text.removeprefix("\ufeff")
