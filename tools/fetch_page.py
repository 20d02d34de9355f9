"""The fetch_page tool, which reaches only the sites that the user approves."""

from typing import Annotated

import httpx2
from _web import fetch
from pydantic import Field

from agent_cli import Image, ToolError, ToolResult, tool
from agent_cli.events import Display


def _parse(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url.strip())
    except httpx2.InvalidURL as error:
        raise ToolError(f"That is not a valid URL: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ToolError("Give a whole URL that starts with https:// or http://.")
    return parsed


def _preview(url: str, start: int) -> str:
    """What is really fetched, if that is not what the call says, as with a look-alike host."""
    parsed = _parse(url)
    return "" if str(parsed) == url else f"GET {parsed}"


@tool(host="url", mutates=False, confirm=True, preview=_preview, display=Display(brief=True))
def fetch_page(url: str, start: Annotated[int, Field(ge=0)] = 0) -> ToolResult | Image:
    """Fetch a web page, a document or an image.

    Args:
        start: The character to continue from in a long page.
    """
    return fetch(_parse(url), start)
