"""Parses a document as OpenAPI 3, and follows its references.

Only the parts that are used get validated, so a mistake elsewhere is harmless.
"""

import json
import math
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import quote, unquote

from pydantic import BaseModel, Field, ValidationError, model_validator

from agent_cli.sources.openapi import swagger
from agent_cli.sources.openapi.files import (
    ABSOLUTE_REFERENCE,
    MAIN_FILE,
    ApiDocumentError,
    DocumentFiles,
)
from agent_cli.util.json_schema import resolve
from agent_cli.util.json_values import Json, parse_json

_MAX_REFERENCE_CHAIN = 20
_VERSION_KEY = re.compile(r"""(openapi|swagger)["']?\s*:""")
_NOT_OPENAPI = "It has no field `openapi: 3.x` or `swagger: 2.0`. Give an OpenAPI document."
_TOO_DEEP = "It is nested too deeply. Use $ref to flatten it."


class SpecObject(BaseModel, coerce_numbers_to_str=True):
    """The base of the objects that the OpenAPI specification defines."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, node: object) -> object:
        """Drops null values, since YAML reads a key with nothing under it as null."""
        if isinstance(node, dict):
            return {key: value for key, value in node.items() if value is not None}
        return {} if node is None else node


class ServerVariable(SpecObject):
    default: str


class ApiServer(SpecObject):
    url: str
    variables: dict[str, ServerVariable] = Field(default_factory=dict)


class Encoding(SpecObject):
    """How a list or an object is written in a URL or a form."""

    style: str | None = None
    explode: bool | None = None
    content_type: str | None = Field(default=None, alias="contentType")


class MediaType(SpecObject):
    json_schema: Json | bool = Field(default_factory=dict, alias="schema")
    encoding: dict[str, Encoding] = Field(default_factory=dict)


class Parameter(Encoding, extra="allow"):
    name: str
    location: Literal["path", "query", "header", "cookie"] = Field(alias="in")
    description: str | None = None
    required: bool = False
    json_schema: Json | bool = Field(default_factory=dict, alias="schema")
    content: dict[str, MediaType] = Field(default_factory=dict)


class RequestBody(SpecObject):
    description: str | None = None
    required: bool = False
    content: dict[str, MediaType] = Field(default_factory=dict)


class OperationDetails(SpecObject):
    summary: str | None = None
    description: str | None = None
    parameters: list[Json] = []
    body: Json | None = Field(None, alias="requestBody")
    security: list[Json] | None = None
    servers: list[ApiServer] = []
    responses: Any = None
    deprecated: Any = False


class PathItem(SpecObject, extra="allow"):
    parameters: list[Json] = []
    servers: list[ApiServer] = []


class SecurityScheme(SpecObject):
    type: str
    scheme: str = "bearer"
    name: str = "Authorization"
    location: Literal["header", "query", "cookie"] = Field("header", alias="in")


class Components(SpecObject):
    security_schemes: Json = Field({}, alias="securitySchemes")


class ApiRoot(SpecObject):
    info: Any = None
    paths: Json = {}
    servers: list[ApiServer] = []
    security: list[Json] | None = None
    components: Components = Components.model_construct()


Model = TypeVar("Model", bound=SpecObject)


class ApiDocument:
    """A parsed document. Following a reference may read another file, which blocks."""

    def __init__(self, files: DocumentFiles) -> None:
        self._files = files
        self._parsed_files: dict[str, object] = {}
        self._targets: dict[str, Any] = {}
        text = _decode(files.read(MAIN_FILE))
        # Parsing a large wrong file, such as a log, as YAML would take long.
        data = _parse(text) if _VERSION_KEY.search(text) else None
        if not isinstance(data, dict):
            raise ApiDocumentError(_NOT_OPENAPI)
        self._data: Json = data
        self._is_swagger = str(data.get("swagger")).startswith("2")
        if self._is_swagger:
            data = swagger.upgrade_root(data, was_fetched=not isinstance(files.location, Path))
        elif not str(data.get("openapi")).startswith("3."):
            raise ApiDocumentError(_NOT_OPENAPI)
        self.root = self.read(ApiRoot, data, "the top level")

    def details(self, node: object, path_item: PathItem) -> OperationDetails:
        """Validates an operation, and adds the parameters and servers that it inherits."""
        details = self.read(OperationDetails, node, "the operation")
        details.parameters = [*path_item.parameters, *details.parameters]
        details.servers = details.servers or path_item.servers or self.root.servers
        if self._is_swagger:
            parameters = [self.follow(each, "a parameter") for each in details.parameters]
            operation = self.follow(node, "the operation")
            consumes = operation.get("consumes", self._data.get("consumes"))
            media_types = consumes if isinstance(consumes, list) else []
            details.body = swagger.upgrade_body(parameters, media_types)
            details.parameters = swagger.upgrade_parameters(parameters)
        return details

    def read(self, model: type[Model], node: object, where: str) -> Model:
        """Validates the node, or what it refers to. `where` names it in an error."""
        try:
            return model.model_validate(self.follow(node, where))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise ApiDocumentError(f"Fix '{key}' in {where}: {first['msg']}.") from None

    def follow(self, node: object, where: str) -> Json:
        """The node, or what it refers to."""
        for _ in range(_MAX_REFERENCE_CHAIN):
            if not isinstance(node, dict):
                raise ApiDocumentError(f"Fix {where}: it must be an object.")
            if "$ref" not in node:
                return node
            node = self.target(str(node["$ref"]))
        raise ApiDocumentError(f"Fix {where}: its $ref is circular.")

    def members(self, schema: object, *keywords: str) -> Iterator[Json]:
        """The schema, and all that it includes through `$ref`, `allOf` and these keywords."""
        queue = [schema]
        visited = set()
        for node in queue:
            if isinstance(node, list):
                queue += node
            elif isinstance(node, dict) and id(node) not in visited:
                visited.add(id(node))
                yield node
                if "$ref" in node:
                    queue.append(self.target(str(node["$ref"])))
                queue += [node[key] for key in ("allOf", *keywords) if key in node]

    def properties(self, schema: object, *keywords: str) -> Iterator[tuple[str, Any]]:
        """The name and the schema of each property of the schema's `members`."""
        for member in self.members(schema, *keywords):
            properties = member.get("properties")
            if isinstance(properties, dict):
                yield from properties.items()

    def target(self, reference: str) -> Any:
        """What a `$ref` points to."""
        if reference not in self._targets:
            file, _, pointer = reference.partition("#")
            try:
                data = self._other_file(posixpath.normpath(unquote(file))) if file else self._data
                self._targets[reference] = resolve(data, f"#{pointer}")
            except LookupError:
                raise ApiDocumentError(f"The $ref {reference} points to nothing. Fix it.") from None
            except ApiDocumentError as error:
                raise ApiDocumentError(f"The $ref {reference} cannot be used. {error}") from None
        return self._targets[reference]

    def _other_file(self, name: str) -> object:
        if name not in self._parsed_files:
            try:
                data = _parse(_decode(self._files.read(name)))
                self._parsed_files[name] = _rebase_references(data, quote(name))
            except ApiDocumentError as error:
                self._parsed_files[name] = error
            except RecursionError:
                self._parsed_files[name] = ApiDocumentError(_TOO_DEEP)
        content = self._parsed_files[name]
        if isinstance(content, ApiDocumentError):
            raise content
        return content


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # YAML allows the same encodings as JSON.
    except UnicodeDecodeError:
        raise ApiDocumentError("It is not text in UTF-8. Give a JSON or YAML file.") from None


def _parse(text: str) -> object:
    try:
        if re.match(r"\s*\{", text):
            return _parse_json(text)
        return _parse_yaml(text)
    except json.JSONDecodeError as error:
        raise ApiDocumentError(f"Fix the JSON on line {error.lineno}: {error.msg}.") from None
    except RecursionError:
        raise ApiDocumentError(_TOO_DEEP) from None
    except ValueError as error:
        raise ApiDocumentError(f"It does not hold plain JSON values: {error}.") from None


def _parse_yaml(text: str) -> object:
    from agent_cli.files.yaml_reader import YamlError, parse_yaml

    try:
        return parse_yaml(text, repeats_ok=True)  # Published documents repeat keys.
    except YamlError as error:
        raise ApiDocumentError(f"Fix the YAML: {error}.") from None


def _parse_json(text: str) -> object:
    # `parse_json` makes three passes, which are needed only to repair a lone surrogate.
    if re.search(r"\\u[dD][89a-fA-F]", text):
        return parse_json(text)
    return json.loads(
        text,
        strict=False,
        parse_constant=_finite_float,
        parse_float=_finite_float,
        # The C parser holds the GIL. A call into Python lets the event loop's thread run.
        object_hook=lambda value: value,
    )


def _finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a JSON value")
    return number


def _rebase_references(node: object, file: str) -> object:
    """A copy of a file's content in which references start from the main file's directory."""
    if isinstance(node, list):
        return [_rebase_references(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    rebased = {key: _rebase_references(value, file) for key, value in node.items()}
    reference = node.get("$ref")
    if isinstance(reference, str) and not ABSOLUTE_REFERENCE.match(reference):
        other_file, _, pointer = reference.partition("#")
        path = posixpath.join(posixpath.dirname(file), other_file) if other_file else file
        rebased["$ref"] = f"{posixpath.normpath(path)}#{pointer}"
    return rebased
