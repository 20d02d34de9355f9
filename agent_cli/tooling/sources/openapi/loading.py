"""Reads a document from a file or a URL."""

import asyncio
import json
from pathlib import Path

import httpx2

from agent_cli.messages import parse_json
from agent_cli.tooling.sources.openapi.document import Document, DocumentError
from agent_cli.tooling.sources.openapi.transport import Transport, TransportError
from agent_cli.tooling.threads import in_thread

_LARGEST_DOCUMENT = 20_000_000
_FETCH_SECONDS = 30


async def load(source: Path | httpx2.URL, transport: Transport) -> Document:
    if isinstance(source, Path):
        data = await in_thread(lambda: _read(source))
    else:
        data = await _fetch(source, transport)
    return Document(await in_thread(lambda: _parse(data)))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_DOCUMENT + 1)
    except OSError as error:
        raise DocumentError(f"{error.strerror}. Check the path.") from None
    if len(data) > _LARGEST_DOCUMENT:
        raise DocumentError(
            f"It is larger than {_LARGEST_DOCUMENT // 1_000_000} MB. Keep only the paths you need."
        )
    return data


async def _fetch(url: httpx2.URL, transport: Transport) -> bytes:
    advice = "Check the URL, or save the document and name the file."
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            answer = await transport.send(httpx2.Request("GET", url), _LARGEST_DOCUMENT)
    except TimeoutError:
        raise DocumentError(f"It did not arrive within {_FETCH_SECONDS} s. {advice}") from None
    except TransportError as error:
        raise DocumentError(f"{error}. {advice}") from None
    if not answer.response.is_success:
        raise DocumentError(f"{answer.status}. {advice}")
    if answer.body.lstrip().startswith(b"<"):
        raise DocumentError("It is a web page. Give the URL of the JSON or YAML behind it.")
    return answer.body


def _parse(data: bytes) -> object:
    try:
        text = data.decode("utf-8-sig")
        if text.lstrip().startswith("{"):
            return parse_json(text)

        from agent_cli.tooling.sources.openapi.yaml_reader import parse_yaml

        return parse_yaml(text)
    except UnicodeDecodeError:
        raise DocumentError("It is not text in UTF-8. Give a JSON or YAML file.") from None
    except json.JSONDecodeError as error:
        raise DocumentError(f"Fix the JSON on line {error.lineno}: {error.msg}.") from None
    except ValueError as error:
        raise DocumentError(f"It does not hold plain JSON values: {error}.") from None
