"""The user's key, and the place in a request where the API wants it."""

import logging
import os
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus

import httpx2

from agent_cli import secrets
from agent_cli.errors import AgentError
from agent_cli.messages import Json
from agent_cli.tooling.sources.openapi.document import Document, SecurityScheme

# HTTPX logs each URL, query included, as soon as any plugin turns logging on.
logging.getLogger("httpx2").setLevel(logging.WARNING)


@dataclass(frozen=True)
class Credential:
    place: str
    name: str
    value: str = field(repr=False)

    def authorize(self, request: httpx2.Request) -> None:
        if self.place == "query":
            request.url = request.url.copy_set_param(self.name, self.value)
        elif self.place == "cookie":
            request.headers["Cookie"] = f"{self.name}={self.value}"
        else:
            request.headers[self.name] = self.value


def read_key(variable: str, label: str) -> str:
    if not variable:
        return ""
    secrets.protect_variables([variable])
    if not (key := os.environ.get(variable, "").strip()):
        raise AgentError(f"{label} needs a key. Export it as {variable}.")
    if not (key.isascii() and key.isprintable()):
        raise AgentError(f"{label} cannot send {variable}: it is not one line of ASCII. Fix it.")
    return key


def place_key(key: str, security: list[Json] | None, document: Document) -> Credential | None:
    """The key as the first of the operation's schemes wants it. None if it needs no key."""
    if security == []:
        return None
    schemes = document.root.components.security_schemes
    wanted = [name for choice in security or () for name in choice if name in schemes]
    if not (name := next(iter(wanted or schemes), None)):
        return Credential("header", "Authorization", f"Bearer {key}")
    scheme = document.read(SecurityScheme, schemes[name], f"the security scheme {name}")
    if scheme.type == "apiKey":
        # An API may quote the URL that it was asked for.
        secrets.protect(quote(key, safe=""))
        secrets.protect(quote_plus(key))
        return Credential(scheme.place, scheme.name, key)
    if scheme.scheme.lower() == "basic":
        secrets.protect(encoded := b64encode(key.encode()).decode())
        secrets.protect(key.partition(":")[2])
        return Credential("header", "Authorization", f"Basic {encoded}")
    word = "Bearer" if scheme.scheme.lower() == "bearer" else scheme.scheme
    return Credential("header", "Authorization", f"{word} {key}")
