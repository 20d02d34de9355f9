"""A tool that reaches the network, and only where the user agreed to."""

from typing import Annotated

import httpx2
from _web import MOST_BYTES, fetch
from pydantic import Field

from agent_cli import Image, ToolError, tool

PART_LENGTH = 20_000


def _parse(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url.strip())
    except httpx2.InvalidURL as error:
        raise ToolError(f"That is no valid URL: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ToolError("Give a whole URL that starts with https:// or http://.")
    return parsed


@tool(mutates=False, confirm=True, preview=lambda url, start: f"GET {_parse(url)}")
def fetch_page(url: str, start: Annotated[int, Field(ge=0)] = 0) -> dict[str, str] | Image:
    """Fetch a web page, a PDF or an image.

    Args:
        start: The character to continue from in a long page.
    """
    if isinstance(page := fetch(_parse(url)), Image):
        return page
    part, notes = page.text[start : start + PART_LENGTH], []
    if page.misfit and "\ufffd" in part:
        notes.append(f"\ufffd stands for bytes that are not {page.misfit.upper()}.")
    if len(page.text) > start + PART_LENGTH:
        notes.append(f"There is more. Continue with start={start + PART_LENGTH}.")
    elif page.cut:
        notes.append(f"The page was cut after its first {MOST_BYTES:,} bytes.")
    return {"url": page.url, "text": part} | ({"note": " ".join(notes)} if notes else {})
