"""Finds a document's operations, and says in JSON Schema what the model gives each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import count
from typing import Any

from agent_cli.errors import UsageError
from agent_cli.messages import Json
from agent_cli.schemas import checker, map_subschemas
from agent_cli.text import printable, suggest, tool_name
from agent_cli.tooling.sources.openapi.document import (
    ApiDocument,
    ApiDocumentError,
    OperationDetails,
    Parameter,
    PathItem,
    RequestBody,
)
from agent_cli.tooling.sources.openapi.request import (
    BODY,
    FORM,
    PLACEHOLDER,
    BodyFormat,
    Credential,
)

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;|$)")
# OpenAPI says to ignore the first three. The others would redirect or reshape the request.
_RESERVED_HEADERS = {"accept", "authorization", "content-type"}
_RESERVED_HEADERS |= {"content-length", "host", "transfer-encoding", "x-http-method-override"}
# These cost tokens and tell the model nothing, or would change what a reference means.
_DROPPED = {"discriminator", "example", "externalDocs", "nullable", "title", "xml"}
_DROPPED |= {"$defs", "$id", "$schema", "definitions"}


@dataclass(frozen=True)
class Operation:
    name: str
    identifier: str
    method: str
    path: str
    path_item: PathItem
    node: object
    """Not checked yet, so that the filter can leave a faulty operation out."""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(text, pattern) for text in (self.name, self.identifier, self.route))


def find_operations(document: ApiDocument) -> Iterator[Operation]:
    taken: set[str] = set()
    for path, item in document.root.paths.items():
        if path.startswith("x-"):
            continue
        path_item = document.read(PathItem, item, f"the path {path}")
        for method, node in (path_item.model_extra or {}).items():
            if method in _METHODS:
                identifier = str(node.get("operationId") or "") if isinstance(node, dict) else ""
                name = tool_name(claim_name(_readable_name(identifier, method, path), taken))
                yield Operation(name, identifier, method.upper(), path, path_item, node)


def select(operations: list[Operation], patterns: list[str], label: str) -> list[Operation]:
    for pattern in patterns:
        if not any(operation.matches(pattern) for operation in operations):
            known = [
                each.route if "/" in pattern and " " in pattern else each.name
                for each in operations
            ]
            hint = printable(suggest(pattern, known))
            raise UsageError(f"'{pattern}' in 'tools' of {label} matches no operation. {hint}")
    return [operation for operation in operations if any(map(operation.matches, patterns))]


def _readable_name(identifier: str, method: str, path: str) -> str:
    # FastAPI adds the path and the method to the function's name: read_pet_pets__id__get.
    name = identifier.removesuffix(re.sub(r"\W", "_", path) + f"_{method}")
    return plain_name(name) or plain_name(method + path.replace("{", "by_"))


class UnsupportedError(ApiDocumentError):
    """The operation is valid, but needs something that cannot be sent."""


@dataclass(frozen=True)
class Inputs:
    parameters: dict[str, Parameter]
    body: BodyFormat | None
    schema: Json


def read_inputs(
    operation: Operation,
    details: OperationDetails,
    credential: Credential | None,
    document: ApiDocument,
) -> Inputs:
    properties: Json = {}
    required: list[str] = []
    parameters: dict[str, Parameter] = {}
    taken = {BODY} if details.body else set()
    for parameter in _parameters(operation, details, document):
        if _is_for_the_model(parameter, credential):
            name = tool_name(claim_name(plain_name(parameter.name) or parameter.place, taken))
            parameters[name] = parameter
            shape = next(iter(parameter.content.values()), parameter).shape
            properties[name] = _described(shape, parameter.description)
            if parameter.required or parameter.place == "path":
                required.append(name)
    body = None
    if details.body:
        wanted = document.read(RequestBody, details.body, "its requestBody")
        if body := _choose_body(wanted, operation.method):
            properties[BODY] = _described(body.media.shape, wanted.description)
            if wanted.required:
                required.append(BODY)
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    schema |= {"required": required} if required else {}
    return Inputs(parameters, body, self_contained(schema, document))


def _parameters(
    operation: Operation, details: OperationDetails, document: ApiDocument
) -> list[Parameter]:
    """The operation's own parameters beat those of its path, and those beat a bare {name}."""
    implied = [
        {"name": name, "in": "path", "schema": {"type": "string"}}
        for name in PLACEHOLDER.findall(operation.path)
    ]
    nodes = [*implied, *operation.path_item.parameters, *details.parameters]
    parameters = [document.read(Parameter, node, "a parameter") for node in nodes]
    for parameter in parameters:
        if parameter.style in ("label", "matrix"):
            raise UnsupportedError(f"The path style {parameter.style} is not supported.")
    return list({(parameter.place, parameter.name): parameter for parameter in parameters}.values())


def _is_for_the_model(parameter: Parameter, credential: Credential | None) -> bool:
    place, name = parameter.place, parameter.name.lower()
    if credential and (place, name) == (credential.place, credential.name.lower()):
        return False
    return place != "cookie" and not (place == "header" and name in _RESERVED_HEADERS)


def _choose_body(wanted: RequestBody, method: str) -> BodyFormat | None:
    offered = [BodyFormat(media_type, media) for media_type, media in wanted.content.items()]
    usable = [body for body in offered if _JSON.match(body.media_type)]
    usable += [
        BodyFormat("application/json", body.media) for body in offered if body.media_type == "*/*"
    ]
    usable += [body for body in offered if body.media_type.startswith(FORM)]
    if offered and not usable and method not in ("GET", "HEAD"):
        raise UnsupportedError(f"Its body is {offered[0].media_type}, not JSON or a plain form.")
    return usable[0] if usable else None


def _described(shape: Json | bool, description: str | None) -> Json:
    return as_object(shape) | ({"description": description} if description else {})


def self_contained(schema: Json, document: ApiDocument) -> Json:
    names: dict[str, str] = {}
    taken: set[str] = set()
    # References wait in a queue, so a recursive schema is visited once.
    waiting: list[str] = []

    def convert(node: Json) -> Json:
        plain = map_subschemas(_without_read_only(node), convert)
        if "$ref" in plain:
            if (reference := str(plain["$ref"])) not in names:
                last_part = reference.rpartition("/")[2]
                names[reference] = claim_name(plain_name(last_part) or "schema", taken)
                waiting.append(reference)
            plain["$ref"] = f"#/$defs/{names[reference]}"
        return _modernized(plain)

    converted = convert(schema)
    while waiting:
        reference = waiting.pop()
        if not isinstance(target := document.target(reference), dict | bool):
            raise ApiDocumentError(f"The $ref {reference} does not point to a schema. Fix it.")
        converted.setdefault("$defs", {})[names[reference]] = convert(as_object(target))
    return converted


def as_object(schema: Json | bool) -> Json:
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


def _without_read_only(node: Json) -> Json:
    """A read-only property belongs to answers alone, even where it is listed as required."""
    if not isinstance(properties := node.get("properties"), dict):
        return node
    hidden = [name for name, value in properties.items() if _is_read_only(value)]
    node = node | {"properties": {k: v for k, v in properties.items() if k not in hidden}}
    if isinstance(required := node.get("required"), list):
        node["required"] = [name for name in required if name not in hidden]
    return node


def _is_read_only(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("readOnly") is True


@cache
def _is_checkable(pattern: str) -> bool:
    """A pattern in another dialect is left to the API, since it would void the whole schema."""
    try:
        checker({"pattern": pattern})
    except ValueError:
        return False
    return True


def _modernized(node: Json) -> Json:
    """The node with the keywords of OpenAPI 3.0 in today's spelling."""
    plain = {k: v for k, v in node.items() if k not in _DROPPED and not k.startswith("x-")}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(plain.get(flag), bool) and plain.pop(flag) and bound in plain:
            plain[flag] = plain.pop(bound)
    if isinstance(plain.get("required"), bool):  # A common slip, which would void the schema.
        del plain["required"]
    if "pattern" in plain and not _is_checkable(str(plain["pattern"])):
        del plain["pattern"]
    if node.get("nullable") is not True:
        return plain
    if isinstance(plain.get("type"), str) and not plain.keys() & {"enum", "allOf", "$ref"}:
        return plain | {"type": [plain["type"], "null"]}
    return {"anyOf": [plain, {"type": "null"}]}


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")


def claim_name(name: str, taken: set[str]) -> str:
    """The name, numbered if it is taken. It is then added to `taken`."""
    if name in taken:
        name = next(numbered for n in count(2) if (numbered := f"{name}_{n}") not in taken)
    taken.add(name)
    return name
