"""Writes a call's arguments as an HTTP request, with the files that it may upload."""

import mimetypes
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote, urlencode

import httpx2

from agent_cli.errors import ToolError
from agent_cli.files.secret_files import is_secret
from agent_cli.sources.openapi.document import Encoding, Parameter
from agent_cli.tooling.context import current_call
from agent_cli.util.json_schema import checker
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact

BODY = "body"
CONTENT_TYPE = "content_type"
JSON_PATCH = "application/json-patch+json"
# Besides {name}, there are {+name}, {name+} and {name=shelves/*} for several segments.
PLACEHOLDER = re.compile(r"\{(?P<before>\+?)(?P<name>[^{}]+?)(?P<after>[+*]|=[^{}]*)?\}")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}

BodyKind = Literal["json", "form", "multipart", "text", "file"]
"""The kinds of body, from the most preferred to the least."""
_MAX_UPLOAD_BYTES = 50_000_000


@quick_dataclass
class BodyFormat:
    """One of the ways in which an operation takes its body."""

    kind: BodyKind
    media_type: str
    schema: Json
    encoding: dict[str, Encoding]
    file_fields: tuple[str, ...]

    @property
    def uploads_files(self) -> bool:
        return self.kind == "file" or bool(self.file_fields)

    def file_paths(self, body: object) -> list[object]:
        """The files that the body names."""
        if self.kind == "file":
            return [body]
        fields = body if isinstance(body, dict) else {}
        return [path for name in self.file_fields for path in _as_list(fields.get(name))]


@quick_dataclass(kw_only=True)
class RequestTemplate:
    """Where each of a tool's arguments goes in a request."""

    method: str
    path: str
    parameters: dict[str, Parameter]
    """The operation's parameters, by the name of the tool's argument."""
    slash_encodings: dict[str, str]
    """For each path argument that may hold a slash, how the slash is sent."""
    formats: list[BodyFormat]
    definitions: Json

    def request(self, base_url: httpx2.URL, arguments: Json) -> httpx2.Request:
        """Builds the request. It blocks while it reads the files to upload."""
        path_values: dict[str, str] = {}
        query = base_url.params.multi_items()
        headers = {"Accept": "application/json, */*;q=0.8"}
        for name, parameter in self.parameters.items():
            value = arguments.get(name)
            if value is not None and parameter.content:
                value = to_json(value)
            if parameter.location == "path":
                path_values[parameter.name] = self._escape_path(name, _join(value, parameter))
            elif parameter.location == "query":
                query += _styled_pairs(parameter.name, value, parameter)
            elif value is not None:
                headers[parameter.name] = _header_value(name, _join(value, parameter))
        content = None
        parts = None
        body_format = self._choose_format(arguments)
        if body_format and body_format.kind == "multipart":
            parts = list(_multipart_parts(arguments[BODY], body_format))
        elif body_format:
            media_type, content = _encode_body(arguments[BODY], body_format)
            headers["Content-Type"] = media_type
        try:
            url = self._url(base_url, path_values, query)
            return httpx2.Request(self.method, url, headers=headers, content=content, files=parts)
        except httpx2.InvalidURL as error:
            raise ToolError(f"The arguments do not make a valid URL: {error}") from None

    def uploads(self, arguments: Json) -> list[Path]:
        """The real paths of the files that the call would send."""
        return [check_upload(path) for path in self.named_files(arguments)]

    def named_files(self, arguments: Json) -> list[object]:
        """Those files as the arguments name them, not yet checked."""
        body_format = self._choose_format(arguments)
        return body_format.file_paths(arguments[BODY]) if body_format else []

    def _choose_format(self, arguments: Json) -> BodyFormat | None:
        if not self.formats or BODY not in arguments:
            return None
        if len(self.formats) == 1:
            return self.formats[0]
        body = arguments[BODY]
        chosen_type = None if CONTENT_TYPE in self.parameters else arguments.get(CONTENT_TYPE)
        is_json_patch = self.method == "PATCH" and isinstance(body, list)

        def suitability(body_format: BodyFormat) -> tuple[bool, ...]:
            return (
                body_format.media_type == chosen_type,
                bool(body_format.file_paths(body)),
                self._is_valid(body, body_format),
                (body_format.media_type == JSON_PATCH) == is_json_patch,
            )

        return max(self.formats, key=suitability)

    def _is_valid(self, body: object, body_format: BodyFormat) -> bool:
        try:
            find_problems = checker(body_format.schema | {"$defs": self.definitions})
            return not find_problems(body)
        except ValueError:
            return True  # Only the server can tell.

    def _escape_path(self, name: str, text: str) -> str:
        """Percent-encodes a path argument, and refuses one that could reach another path."""
        slash = self.slash_encodings.get(name)
        # Escaping a slash is not enough: many servers decode a path before they route it.
        decoded = unquote(text)
        if slash == "/":
            text = text.strip("/")
            decoded = decoded.strip("/")
            if not text and self.method == "GET":
                return ""  # The top of a tree of files.
        elif slash and "/" in decoded:
            text = decoded  # It may have come escaped already.
        is_unsafe = "\\" in decoded or not all(part.strip(".") for part in decoded.split("/"))
        if not slash and (is_unsafe or "/" in decoded):
            raise ToolError(f"{name} is one segment of a path: not empty, not only dots, no slash.")
        if is_unsafe:
            raise ToolError(
                f"{name} is a path with no backslash, and no segment that is empty or only dots."
            )
        return (slash or "").join(quote(segment, safe=",:@") for segment in text.split("/"))

    def _url(
        self, base_url: httpx2.URL, path_values: dict[str, str], query: list[tuple[str, str]]
    ) -> httpx2.URL:
        # Some documents tell operations on one path apart by a query or a fragment.
        without_fragment = self.path.partition("#")[0]
        path, _, fixed_query = without_fragment.partition("?")
        path = PLACEHOLDER.sub(lambda match: path_values[match["name"]], path)
        base_path = base_url.raw_path.decode().partition("?")[0].rstrip("/")
        # Only the path and the query are replaced, so nothing here can change the host.
        return base_url.copy_with(
            path=f"{base_path}/{path.removeprefix('/')}",
            params=[*httpx2.QueryParams(fixed_query).multi_items(), *query],
        )


def _header_value(name: str, text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ToolError(f"{name} is sent as a header, so it must be one line of ASCII.")
    return text.strip()


def _encode_body(body: object, body_format: BodyFormat) -> tuple[str, str | bytes]:
    """The media type and the content of a body that is not multipart."""
    if body_format.kind == "file":
        upload = read_upload(body, body_format.media_type)
        return upload.media_type, upload.content
    if body_format.kind == "form":
        pairs = []
        for name, value, encoding in _form_fields(body, body_format):
            pairs += _form_pairs(name, value, encoding)
        return body_format.media_type, urlencode(pairs)
    if body_format.kind == "text":
        return body_format.media_type, _to_text(body)
    return body_format.media_type, to_json(body)


def _multipart_parts(body: object, body_format: BodyFormat) -> Iterator[tuple[str, Any]]:
    for name, value, encoding in _form_fields(body, body_format):
        media_type = encoding.content_type or None
        if name in body_format.file_fields:
            for path in _as_list(value):
                yield name, read_upload(path, media_type)
            continue
        is_nested = any(isinstance(item, dict | list) for item in _as_list(value))
        if is_nested and not media_type and not _has_style(encoding):
            media_type = "application/json"
        for key, text in _form_pairs(name, value, encoding):
            yield key, (None, text, media_type)


def _form_fields(body: object, body_format: BodyFormat) -> list[tuple[str, object, Encoding]]:
    if not isinstance(body, dict):
        raise ToolError(f"{BODY} is sent as a form, so it must be an object.")
    encodings = body_format.encoding
    return [(name, value, encodings.get(name, Encoding())) for name, value in body.items()]


def _form_pairs(name: str, value: object, encoding: Encoding) -> list[tuple[str, str]]:
    """Encodes a form's field. By default an object is JSON, and a list is a field for each item."""
    if _has_style(encoding):
        return list(_styled_pairs(name, value, encoding))
    if isinstance(value, list) and "json" in (encoding.content_type or ""):
        return [(name, to_json(value))]
    return [(name, _to_text(item)) for item in _as_list(value)]


def _has_style(encoding: Encoding) -> bool:
    return encoding.style is not None or encoding.explode is not None


def _styled_pairs(name: str, value: object, encoding: Encoding) -> Iterator[tuple[str, str]]:
    """Encodes a value as names and values, as OpenAPI's `style` and `explode` say."""
    if value is None:
        return
    explode = encoding.explode
    if explode is None:
        explode = encoding.style in (None, "form")
    if encoding.style == "deepObject" and isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in entries:
            yield from _styled_pairs(f"{name}[{key}]", item, encoding)
    elif explode and isinstance(value, dict):
        yield from ((key, _to_text(item)) for key, item in value.items() if item is not None)
    elif explode and isinstance(value, list):
        yield from ((name, _to_text(item)) for item in value)
    else:
        yield name, _join(value, encoding)


def _join(value: object, encoding: Encoding) -> str:
    """Encodes a value as one text, with the style's delimiter between its items."""
    delimiter = _DELIMITERS.get(encoding.style or "", ",")
    if isinstance(value, dict):
        separator = "=" if encoding.explode else delimiter
        return delimiter.join(f"{key}{separator}{_to_text(item)}" for key, item in value.items())
    return delimiter.join(map(_to_text, _as_list(value)))


def _as_list(value: object) -> list[object]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _to_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


class Upload(NamedTuple):
    """A file in the form that HTTPX takes for a part of a multipart body."""

    name: str
    content: bytes
    media_type: str


def read_upload(path: object, accepted_type: str | None) -> Upload:
    real_path = check_upload(path)
    with real_path.open("rb") as file:
        content = file.read(_MAX_UPLOAD_BYTES)
    text = content.decode("latin-1")
    if redact(text) != text:
        raise ToolError(f"{path} holds one of the user's keys, and is never uploaded.")
    if accepted_type and "*" not in accepted_type and "," not in accepted_type:
        return Upload(real_path.name, content, accepted_type)
    guessed_type, compression = mimetypes.guess_type(real_path.name)
    if compression or not guessed_type:
        guessed_type = "application/octet-stream"
    return Upload(real_path.name, content, guessed_type)


def check_upload(path: object) -> Path:
    """The real path of a file that may be uploaded. No approval overrides these checks."""
    context = current_call()
    try:
        given_path = context.environment.path(str(path))
        real_path = Path(os.path.realpath(given_path, strict=True))
        status = real_path.stat()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ToolError(f"Cannot upload {str(path)[:200]}: {cause}. Give a file's path.") from None
    allowed = [context.environment.cwd, *context.directories]
    if not any(real_path.is_relative_to(directory.resolve()) for directory in allowed):
        raise ToolError(f"{path} is outside the working directory, and is never uploaded.")
    if is_secret(given_path, context.environment):
        raise ToolError(f"{path} looks like a file with secrets, and is never uploaded.")
    if not context.restrictions.may_read(real_path):
        raise ToolError(f"A rule of the user's keeps {path} from being read, or uploaded.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a plain file. Give a file's path.")
    if status.st_size > _MAX_UPLOAD_BYTES:
        raise ToolError(f"{path} is over {_MAX_UPLOAD_BYTES // 1_000_000} MB, too large to upload.")
    return real_path
