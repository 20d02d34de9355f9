"""Converts a server's results to plain values, in which no base64 is left as text.

These functions block while they read a document.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from mcp import types

from agent_cli.errors import ToolError
from agent_cli.files.documents import DocumentError, is_document, read_document
from agent_cli.files.images import Image, image_type
from agent_cli.util.json_values import parse_json, to_json

_NOT_SHOWN = "Binary content is not shown."
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{64,}+={0,2}\s*")
_DATA_URL = re.compile(r"data:([\w.+/-]*)(?:;[\w.=-]+)*;base64,([A-Za-z0-9+/]{64,}={0,2})")
# Shorter base64 of no declared type may be a cursor or a signature that the model has to repeat.
_MAX_OPAQUE_TOKEN_CHARACTERS = 3000

_Contents = types.TextResourceContents | types.BlobResourceContents


def tool_result(result: types.CallToolResult) -> object:
    """Convert a result: its structured content, then each block that does not repeat that."""
    blocks = result.content
    structured = result.structured_content
    parts = []
    if structured is not None and (structured != {} or not blocks):
        structured = _exact_copy(structured, blocks)
        binaries = dict(filter(None, map(_declared_binary, blocks)))
        parts.append(_without_base64(structured, binaries))
        structured_values = set(map(_canonical, _nodes(structured)))
        blocks = [
            block for block in blocks if structured_values.isdisjoint(_structured_forms(block))
        ]
    parts += map(_convert_block, blocks)
    if result.is_error:
        raise ToolError("\n".join(map(_as_text, parts)))
    return _unwrap_single(parts)


def resource_result(result: types.ReadResourceResult) -> object:
    return _unwrap_single([_convert_resource(contents) for contents in result.contents])


def prompt_text(result: types.GetPromptResult) -> str:
    """Join a prompt's messages into one text. In a dialogue, each names its speaker."""
    is_dialogue = any(message.role != "user" for message in result.messages)
    texts = []
    for message in result.messages:
        match message.content:
            case types.TextContent(text=text):
                text = _without_data_urls(text)
            case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
                text = f"{uri}:\n{_without_data_urls(text)}"
            case other:
                text = _as_text(_convert_block(other))
        texts.append(f"{message.role}: {text}" if is_dialogue else text)
    return "\n\n".join(texts)


def _convert_block(block: types.ContentBlock) -> object:
    match block:
        case types.TextContent(text=text):
            return _without_base64(_parse_if_json(text), {})
        case types.ImageContent() | types.AudioContent():
            return _decode(block.data, block.mime_type)
        case types.EmbeddedResource():
            return _convert_resource(block.resource)
        case _:
            link = block.model_dump(include={"uri", "name", "description"}, exclude_none=True)
            return _without_base64(link, {})


def _convert_resource(contents: _Contents) -> object:
    uri = _without_data_urls(contents.uri)
    if isinstance(contents, types.TextResourceContents):
        return {"uri": uri, "text": _without_base64(contents.text, {})}
    decoded = _decode(contents.blob, contents.mime_type)
    if isinstance(decoded, Image):
        return {"uri": uri, "image": decoded}
    return {"uri": uri, **decoded}


def _parse_if_json(text: str) -> object:
    """Parse text that is JSON, which as a string would cost a backslash for every quote."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return parse_json(text)
    return text


def _exact_copy(structured: object, blocks: Sequence[types.ContentBlock]) -> object:
    """The structured content as a text block repeats it, since there no number was rounded."""
    rounded = _canonical(structured)
    copies = (_parse_if_json(each.text) for each in blocks if isinstance(each, types.TextContent))
    return next((copy for copy in copies if _canonical(copy) == rounded), structured)


def _declared_binary(block: types.ContentBlock) -> tuple[str, str | None] | None:
    """The base64 and the media type of a block that is declared to be binary."""
    match block:
        case types.ImageContent() | types.AudioContent():
            return block.data, block.mime_type
        case types.EmbeddedResource(resource=types.BlobResourceContents() as contents):
            return contents.blob, contents.mime_type
    return None


def _structured_forms(block: types.ContentBlock) -> list[str]:
    """The forms in which the structured content could repeat the block."""
    if binary := _declared_binary(block):
        return [_canonical(binary[0])]
    if isinstance(block, types.TextContent):
        return [_canonical(block.text), _canonical(_parse_if_json(block.text)), block.text]
    return []


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _nodes(value: Any) -> Iterator[object]:
    yield value
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        for child in children:
            yield from _nodes(child)


def _without_base64(value: object, binaries: Mapping[str, str | None]) -> object:
    """Replace the base64 in a value with what it holds, or with a description.

    `binaries` gives the media type of each string that is known to be base64.
    """
    match value:
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(kind)} | {
            "blob": str(data),
            "mimeType": str(kind),
        }:
            binaries = {data: kind, **binaries}
    match value:
        case dict():
            return {key: _without_base64(item, binaries) for key, item in value.items()}
        case list():
            return [_without_base64(item, binaries) for item in value]
        case str() if value and (value in binaries or _looks_like_base64(value)):
            return _decode(value, binaries.get(value))
        case str():
            url = _DATA_URL.fullmatch(value)
            return _decode(url[2], url[1]) if url else _without_data_urls(value)
    return value


def _looks_like_base64(text: str) -> bool:
    if not _BASE64.fullmatch(text):
        return False
    start = _base64_bytes(text[:16])
    if image_type(start) or is_document(start, ""):
        return True
    # Hex, numbers, DNA and lists of words fit the alphabet too, but do not mix it or fill lines.
    is_mixed = all(re.search(kind, text) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    return len(text) > _MAX_OPAQUE_TOKEN_CHARACTERS and is_mixed and "\n" not in text[:60]


def _without_data_urls(text: str) -> str:
    return _DATA_URL.sub(r"data:\1;base64,[not shown]", text)


def _decode(encoded: str, mime_type: str | None) -> Image | dict[str, object]:
    data = _base64_bytes(encoded.rpartition(",")[2])  # Some servers send a whole data URL.
    if image_type(data):
        return Image(data)
    about: dict[str, object] = {"mime_type": mime_type} if mime_type else {"encoding": "base64"}
    if not data or (mime_type or "").startswith(("audio/", "image/", "video/")):
        return about | {"note": _NOT_SHOWN}
    try:
        text = read_document(data, "The content").text
    except DocumentError as error:
        return about | {"note": str(error) if is_document(data, "") else _NOT_SHOWN}
    return about | {"text": _without_data_urls(text)}


def _base64_bytes(encoded: str) -> bytes:
    try:
        return base64.b64decode(encoded + "==")  # Padding may be missing, and extra is ignored.
    except ValueError:
        return b""


def _as_text(part: object) -> str:
    if isinstance(part, str):
        return part
    return to_json(part, default=lambda image: "An image is not shown.")


def _unwrap_single(parts: list[object]) -> object:
    if not parts:
        return None
    return parts[0] if len(parts) == 1 else parts
