"""The address of the user's own Ollama."""

import os
from urllib.parse import urlsplit

from agent_cli.errors import UsageError

CLOUD_HOST = "ollama.com"
_DEFAULT_PORTS = {"": 11434, "http": 80, "https": 443}
# A server that listens on every address is reached on loopback.
_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def configured_url() -> str:
    """OLLAMA_HOST as a URL. As for Ollama, each of scheme, host, port and path is optional."""
    setting = os.getenv("OLLAMA_HOST", "").strip().strip("\"'").strip()
    if setting == CLOUD_HOST:
        return f"https://{CLOUD_HOST}"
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
