"""The hosts that a rule's pattern covers."""

import ipaddress
import re
import socket
from contextlib import suppress

import httpx2


def host_of(text: str) -> str | None:
    """The host that a request to this URL or host would reach. None if there is none."""
    text = text.strip()
    with suppress(ValueError):
        return _canonical(str(ipaddress.ip_address(text.strip("[]"))))
    try:
        url = httpx2.URL(text if "://" in text else f"http://{text}")
    except (httpx2.InvalidURL, ValueError):
        return None
    return _canonical(url.raw_host.decode("ascii", "replace")) or None


def covers_host(pattern: str, host: str) -> bool:
    """A leading `*.` stands for any subdomain. Any other `*` stays within one label."""
    if pattern == "*":
        return True
    name = pattern.removeprefix("*.")
    subdomain = r".+\." if name != pattern else ""
    name = _canonical(name) if "*" in name else host_of(name) or name
    return bool(re.fullmatch(subdomain + re.escape(name).replace(r"\*", "[^.]*"), host))


def _canonical(host: str) -> str:
    """One spelling for each host, so that 127.1 or a last dot gets past no rule."""
    host = host.lower().rstrip(".")
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))
    return host
