"""A client for Ollama's own HTTP API. Its functions block, and each runs an event loop."""

import asyncio
import re
from collections.abc import Mapping
from threading import Thread
from urllib.parse import urlsplit

import httpx2

from agent_cli.errors import UsageError
from agent_cli.util.json_values import Json
from agent_cli.util.network import http_client
from agent_cli.util.quick_dataclass import quick_dataclass

Version = tuple[int, ...]

_CONNECT_TIMEOUT_SECONDS = 2
_REPLY_TIMEOUT_SECONDS = 10
_CLOUD_HOST = "ollama.com"
_DEFAULT_PORTS = {"": 11434, "http": 80, "https": 443}
# A server that listens on every address is reached on loopback.
_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


@quick_dataclass
class ListedModel:
    name: str
    is_cloud: bool


def configured_url(variables: Mapping[str, str]) -> str:
    """OLLAMA_HOST as a URL. As in Ollama, the scheme, host, port and path are all optional."""
    setting = variables.get("OLLAMA_HOST", "").strip().strip("\"'").strip()
    if setting == _CLOUD_HOST:
        return f"https://{_CLOUD_HOST}"
    scheme, _, rest = setting.rpartition("://")
    authority, slash, path = rest.partition("/")
    if authority.count(":") > 1 and "[" not in authority:
        authority = f"[{authority}]"
    try:
        parts = urlsplit(f"//{authority}")
        default_port = _DEFAULT_PORTS[scheme]
        port = parts.port or default_port
    except (KeyError, ValueError):
        raise UsageError(
            "OLLAMA_HOST is not an address. Give it as host, host:port or an http(s) URL, "
            "or unset it."
        ) from None
    host = parts.hostname or ""
    host = _LOOPBACK_FOR.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme or 'http'}://{host}:{port}{slash}{path}".rstrip("/")


def normalized_name(model: str) -> str:
    """A model's name in a form that can be compared: in lower case, without the default tag."""
    return model.lower().removesuffix(":latest")


def version(url: str) -> Version | None:
    """The server's version, or None if it gives none. A build from source reports 0.0.0."""
    reply = _request("GET", f"{url}/api/version")
    match = re.match(r"v?(\d+)\.(\d+)\.(\d+)", str(reply.get("version")))
    if not match:
        return None
    numbers = tuple(int(number) for number in match.groups())
    return numbers if any(numbers) else None


def list_models(url: str) -> list[ListedModel] | None:
    """The server's models, newest first, or None if no Ollama answers there."""
    is_cloud_host = urlsplit(url).hostname == _CLOUD_HOST
    reply = _request("GET", f"{url}/api/tags")
    try:
        return [
            ListedModel(entry["name"], is_cloud=is_cloud_host or "remote_host" in entry)
            for entry in reply["models"] or []
        ]
    except (KeyError, TypeError):
        return None


def has_model(url: str, model: str) -> bool:
    return any(normalized_name(listed.name) == model for listed in list_models(url) or [])


def calls_tools(url: str, model: str) -> bool:
    details = _request("POST", f"{url}/api/show", {"model": model})
    # An embedding model can inherit "tools" from the template of the chat model it came from.
    return {"completion", "tools"} <= set(details.get("capabilities") or [])


def load_in_background(url: str, model: str) -> None:
    """Have the server read the weights while the program starts up, or while the user types."""

    def load() -> None:
        # A request with no prompt only loads the model. A timeout would cancel that.
        _request("POST", f"{url}/api/generate", {"model": model}, timeout=None)

    Thread(target=load, daemon=True).start()


def _request(
    method: str, url: str, body: Json | None = None, timeout: float | None = _REPLY_TIMEOUT_SECONDS
) -> Json:
    """The JSON object in the reply, or an empty one after any failure."""

    async def send() -> httpx2.Response:
        timeouts = httpx2.Timeout(timeout, connect=_CONNECT_TIMEOUT_SECONDS)
        async with http_client(url, timeout=timeouts) as client:
            return await client.request(method, url, json=body)

    try:
        reply = asyncio.run(send()).raise_for_status().json()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        return {}
    return reply if isinstance(reply, dict) else {}
