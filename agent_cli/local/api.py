"""The few calls to Ollama's own API. Conversations go through its /v1, as to any endpoint."""

import asyncio
from dataclasses import dataclass
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

import httpx2

from agent_cli.local.address import CLOUD_HOST
from agent_cli.network import http_client

_CONNECT_SECONDS = 2
_REPLY_SECONDS = 10


@dataclass(frozen=True)
class Model:
    name: str
    is_cloud: bool


def list_models(url: str) -> list[Model] | None:
    """The server's models, newest first, or None if no Ollama answers there."""
    all_cloud = urlsplit(url).hostname == CLOUD_HOST
    try:
        return [
            Model(entry["name"], is_cloud=all_cloud or "remote_host" in entry)
            for entry in _call("GET", f"{url}/api/tags")["models"] or []
        ]
    except (KeyError, TypeError):
        return None


def calls_tools(url: str, model: str) -> bool:
    details = _call("POST", f"{url}/api/show", {"model": model})
    # An embedding model can inherit "tools" from the template of the chat model it came from.
    return {"completion", "tools"} <= set(details.get("capabilities") or [])


def load_in_background(url: str, model: str) -> None:
    """Have the weights read while the program starts up, or while the user types."""
    # A request with no prompt only loads the model. Hanging up early would cancel that.
    arguments = ("POST", f"{url}/api/generate", {"model": model}, None)
    Thread(target=_call, args=arguments, daemon=True).start()


def _call(
    method: str, url: str, body: object = None, seconds: float | None = _REPLY_SECONDS
) -> dict[str, Any]:
    """The JSON object that came back, or an empty one after any failure."""

    async def send() -> httpx2.Response:
        timeout = httpx2.Timeout(seconds, connect=_CONNECT_SECONDS)
        async with http_client(url, timeout=timeout) as client:
            return await client.request(method, url, json=body)

    try:
        reply = asyncio.run(send()).raise_for_status().json()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        return {}
    return reply if isinstance(reply, dict) else {}
