"""Reads a document. Only the parts that are used get checked, so a flaw elsewhere is harmless."""

import asyncio
import json
from pathlib import Path
from typing import Any, Literal, TypeVar

import httpx2
from pydantic import BaseModel, Field, ValidationError

from agent_cli.messages import Json, parse_json
from agent_cli.schemas import resolve
from agent_cli.tooling.sources.openapi.sender import ApiSender, NoAnswerError
from agent_cli.tooling.threads import in_thread

_LONGEST_REFERENCE_CHAIN = 20
_LARGEST_DOCUMENT = 20_000_000
_FETCH_SECONDS = 30


class ApiDocumentError(Exception):
    """What is wrong with the document and what to do, in whole sentences."""


class SpecObject(BaseModel, coerce_numbers_to_str=True):
    pass


class ServerVariable(SpecObject):
    default: str


class ApiServer(SpecObject):
    url: str
    variables: dict[str, ServerVariable] = {}


class Encoding(SpecObject):
    """How a list or an object is written in a URL or a form."""

    style: str = "form"
    explode: bool | None = None


class MediaType(SpecObject):
    shape: Json | bool = Field({}, alias="schema")
    encoding: dict[str, Encoding] = {}


class Parameter(Encoding):
    name: str
    place: Literal["path", "query", "header", "cookie"] = Field(alias="in")
    description: str | None = None
    required: bool = False
    shape: Json | bool = Field({}, alias="schema")
    content: dict[str, MediaType] = {}


class RequestBody(SpecObject):
    description: str | None = None
    required: bool = False
    content: dict[str, MediaType]


class OperationDetails(SpecObject):
    summary: str | None = None
    description: str | None = None
    parameters: list[Json] = []
    body: Json | None = Field(None, alias="requestBody")
    security: list[Json] | None = None
    servers: list[ApiServer] = []


class PathItem(SpecObject, extra="allow"):
    parameters: list[Json] = []
    servers: list[ApiServer] = []


class SecurityScheme(SpecObject):
    type: str
    scheme: str = "bearer"
    name: str = "Authorization"
    place: Literal["header", "query", "cookie"] = Field("header", alias="in")


class Components(SpecObject):
    security_schemes: Json = Field({}, alias="securitySchemes")


class ApiRoot(SpecObject):
    paths: Json = {}
    servers: list[ApiServer] = []
    security: list[Json] | None = None
    components: Components = Components.model_construct()


AnyObject = TypeVar("AnyObject", bound=SpecObject)


class ApiDocument:
    def __init__(self, data: object) -> None:
        if isinstance(data, dict) and "swagger" in data:
            raise ApiDocumentError(
                "It is Swagger 2. Convert it to OpenAPI 3, as swagger2openapi does."
            )
        if not isinstance(data, dict) or not str(data.get("openapi")).startswith("3."):
            raise ApiDocumentError("It has no field `openapi: 3.x`. Give an OpenAPI 3 document.")
        self._data = data
        self.root = self.read(ApiRoot, data, "the top level")

    def target(self, reference: object) -> Any:
        if not str(reference).startswith("#/"):
            raise ApiDocumentError(
                f"The $ref {reference} does not start with #/ and is never fetched. "
                "Bundle the document into one file."
            )
        try:
            return resolve(self._data, str(reference))
        except LookupError:
            raise ApiDocumentError(f"The $ref {reference} points to nothing. Fix it.") from None

    def read(self, shape: type[AnyObject], node: object, where: str) -> AnyObject:
        """The node, or what it refers to, as a checked part."""
        for _ in range(_LONGEST_REFERENCE_CHAIN):
            if not isinstance(node, dict):
                raise ApiDocumentError(f"Fix {where}: it must be an object.")
            if "$ref" in node:
                node = self.target(node["$ref"])
                continue
            try:
                return shape.model_validate(node)
            except ValidationError as error:
                first = error.errors()[0]
                key = ".".join(map(str, first["loc"]))
                raise ApiDocumentError(f"Fix '{key}' in {where}: {first['msg']}.") from None
        raise ApiDocumentError(f"Fix {where}: its $ref goes round in a circle.")


async def load(source: Path | httpx2.URL, sender: ApiSender) -> ApiDocument:
    if isinstance(source, Path):
        data = await in_thread(lambda: _read_file(source))
    else:
        data = await _fetch(source, sender)
    return ApiDocument(await in_thread(lambda: _parse(data)))


def _read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_DOCUMENT + 1)
    except OSError as error:
        raise ApiDocumentError(f"{error.strerror}. Check the path.") from None
    if len(data) > _LARGEST_DOCUMENT:
        raise ApiDocumentError(
            f"It is larger than {_LARGEST_DOCUMENT // 1_000_000} MB. Keep only the paths you need."
        )
    return data


async def _fetch(url: httpx2.URL, sender: ApiSender) -> bytes:
    advice = "Check the URL, or save the document and name the file."
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            answer = await sender.send(httpx2.Request("GET", url), _LARGEST_DOCUMENT)
    except TimeoutError:
        raise ApiDocumentError(f"It did not arrive within {_FETCH_SECONDS} s. {advice}") from None
    except NoAnswerError as error:
        raise ApiDocumentError(f"{error}. {advice}") from None
    if not answer.response.is_success:
        raise ApiDocumentError(f"{answer.status}. {advice}")
    if answer.body.lstrip().startswith(b"<"):
        raise ApiDocumentError("It is a web page. Give the URL of the JSON or YAML behind it.")
    return answer.body


def _parse(data: bytes) -> object:
    try:
        text = data.decode("utf-8-sig")
        if text.lstrip().startswith("{"):
            return parse_json(text)

        from agent_cli.tooling.sources.openapi.yaml_reader import parse_yaml

        return parse_yaml(text)
    except UnicodeDecodeError:
        raise ApiDocumentError("It is not text in UTF-8. Give a JSON or YAML file.") from None
    except json.JSONDecodeError as error:
        raise ApiDocumentError(f"Fix the JSON on line {error.lineno}: {error.msg}.") from None
    except ValueError as error:
        raise ApiDocumentError(f"It does not hold plain JSON values: {error}.") from None
