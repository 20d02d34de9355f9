"""The fetch_page tool, which reaches only the sites that the user approves."""

from typing import Annotated

import httpx2
from _limits import for_script
from _web import MAX_TEXT_BYTES, fetch
from pydantic import Field

from agent_cli import Image, ToolError, tool

PART_LENGTH = 20_000


def _parse(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url.strip())
    except httpx2.InvalidURL as error:
        raise ToolError(f"That is not a valid URL: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ToolError("Give a whole URL that starts with https:// or http://.")
    return parsed


@tool(host="url", mutates=False, confirm=True, preview=lambda url, start: f"GET {_parse(url)}")
def fetch_page(url: str, start: Annotated[int, Field(ge=0)] = 0) -> dict[str, str] | Image:
    """Fetch a web page, a PDF or an image.

    Args:
        start: The character to continue from in a long page.
    """
    page = fetch(_parse(url))
    if isinstance(page, Image):
        return page
    end = len(page.text) if for_script() else start + PART_LENGTH
    result = {"url": page.url, "text": page.text[start:end]}
    notes = []
    if page.failed_encoding and "\ufffd" in result["text"]:
        notes.append(f"\ufffd stands for bytes that are not {page.failed_encoding.upper()}.")
    if len(page.text) > end:
        notes.append(f"There is more. Continue with start={end}.")
    elif page.is_truncated:
        notes.append(f"The page was cut after its first {MAX_TEXT_BYTES:,} bytes.")
    if notes:
        result["note"] = " ".join(notes)
    return result
