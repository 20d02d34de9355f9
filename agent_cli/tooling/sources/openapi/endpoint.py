"""Writes a call's arguments as an HTTP request."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlencode

import httpx2

from agent_cli.errors import ToolError
from agent_cli.messages import Json
from agent_cli.tooling.sources.openapi.document import Media, Parameter, Style

BODY = "body"
FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass(frozen=True)
class Body:
    media_type: str
    media: Media


@dataclass(frozen=True)
class Endpoint:
    method: str
    base_url: httpx2.URL
    path: str
    parameters: dict[str, Parameter]
    """By the name of the tool's argument."""
    body: Body | None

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


def _content(value: object, body: Body) -> str:
    if not body.media_type.startswith(FORM):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict):
        raise ToolError(f"{BODY} is sent as a form, so it must be an object.")
    styles = body.media.encoding
    fields = [_pairs(name, item, styles.get(name, Style())) for name, item in value.items()]
    return urlencode([pair for pairs in fields for pair in pairs])


def _pairs(name: str, value: object, style: Style) -> Iterator[tuple[str, str]]:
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


def _joined(value: object, style: Style) -> str:
    delimiter = _DELIMITERS.get(style.style, ",")
    if isinstance(value, dict):
        between = "=" if style.explode else delimiter
        return delimiter.join(f"{key}{between}{_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return delimiter.join(map(_text, value))
    return "" if value is None else _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
