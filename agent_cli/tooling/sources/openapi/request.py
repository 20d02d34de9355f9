"""Writes a call's arguments, and the user's key, as an HTTP request."""

import json
import logging
import os
import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus, unquote, urlencode

import httpx2

from agent_cli import secrets
from agent_cli.errors import AgentError, ToolError
from agent_cli.messages import Json
from agent_cli.tooling.sources.openapi.document import (
    ApiDocument,
    Encoding,
    MediaType,
    Parameter,
    SecurityScheme,
)

BODY = "body"
FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
# HTTPX logs each URL, query included, as soon as any plugin turns logging on.
logging.getLogger("httpx2").setLevel(logging.WARNING)


@dataclass(frozen=True)
class BodyFormat:
    media_type: str
    media: MediaType


@dataclass(frozen=True)
class RequestTemplate:
    method: str
    base_url: httpx2.URL
    path: str
    parameters: dict[str, Parameter]
    """By the name of the tool's argument."""
    body: BodyFormat | None

    def request(self, arguments: Json) -> httpx2.Request:
        segments: dict[str, str] = {}
        query = self.base_url.params.multi_items()
        headers = {"Accept": "application/json, */*;q=0.8"}
        for name, parameter in self.parameters.items():
            value = arguments.get(name)
            if value is not None and parameter.content:
                value = json.dumps(value)
            if parameter.place == "path":
                segments[parameter.name] = _segment(name, _joined(value, parameter))
            elif parameter.place == "query":
                query += _pairs(parameter.name, value, parameter)
            elif value is not None:
                headers[parameter.name] = _header(name, _joined(value, parameter))
        content = None
        if self.body and BODY in arguments:
            headers["Content-Type"] = self.body.media_type
            content = _content(arguments[BODY], self.body)
        try:
            url = self._url(segments, query)
            return httpx2.Request(self.method, url, headers=headers, content=content)
        except httpx2.InvalidURL as error:
            raise ToolError(f"The arguments make no valid URL: {error}") from None

    def _url(self, segments: dict[str, str], query: list[tuple[str, str]]) -> httpx2.URL:
        # Some documents tell operations on one path apart by a query or a fragment.
        path, _, fixed_query = self.path.partition("#")[0].partition("?")
        filled = PLACEHOLDER.sub(lambda match: segments[match[1]], path)
        prefix = self.base_url.raw_path.decode().partition("?")[0].rstrip("/")
        # Only the path and the query are replaced, so nothing here can change the host.
        return self.base_url.copy_with(
            path=f"{prefix}/{filled.removeprefix('/')}",
            params=[*httpx2.QueryParams(fixed_query).multi_items(), *query],
        )


def _segment(name: str, text: str) -> str:
    # Escaping a slash is not enough: many servers decode a path before they route it.
    decoded = unquote(text)
    if not decoded.strip(".") or "/" in decoded or "\\" in decoded:
        raise ToolError(f"{name} is one segment of a path: not empty, not only dots, no slash.")
    return quote(text, safe=",:@")


def _header(name: str, text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ToolError(f"{name} is sent as a header, so it must be one line of ASCII.")
    return text.strip()


def _content(value: object, body: BodyFormat) -> str:
    if not body.media_type.startswith(FORM):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict):
        raise ToolError(f"{BODY} is sent as a form, so it must be an object.")
    styles = body.media.encoding
    fields = [_pairs(name, item, styles.get(name, Encoding())) for name, item in value.items()]
    return urlencode([pair for pairs in fields for pair in pairs])


def _pairs(name: str, value: object, style: Encoding) -> Iterator[tuple[str, str]]:
    exploded = style.style == "form" if style.explode is None else style.explode
    if value is None:
        return
    if style.style == "deepObject" and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _pairs(f"{name}[{key}]", item, style)
    elif exploded and isinstance(value, dict):
        yield from ((key, _text(item)) for key, item in value.items() if item is not None)
    elif exploded and isinstance(value, list):
        yield from ((name, _text(item)) for item in value)
    else:
        yield name, _joined(value, style)


def _joined(value: object, style: Encoding) -> str:
    delimiter = _DELIMITERS.get(style.style, ",")
    if isinstance(value, dict):
        between = "=" if style.explode else delimiter
        return delimiter.join(f"{key}{between}{_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return delimiter.join(map(_text, value))
    return "" if value is None else _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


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


def place_key(key: str, security: list[Json] | None, document: ApiDocument) -> Credential | None:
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
