"""What the model gives an operation: its parameters and its body."""

import re
from dataclasses import dataclass

from agent_cli.messages import Json
from agent_cli.text import tool_name
from agent_cli.tooling.sources.openapi.credential import Credential
from agent_cli.tooling.sources.openapi.document import (
    Document,
    DocumentError,
    OperationDetails,
    Parameter,
    RequestBody,
)
from agent_cli.tooling.sources.openapi.endpoint import BODY, FORM, PLACEHOLDER, Body
from agent_cli.tooling.sources.openapi.names import claim_name, plain_name
from agent_cli.tooling.sources.openapi.operations import Operation
from agent_cli.tooling.sources.openapi.schema import as_object, self_contained

_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;|$)")
# OpenAPI says to ignore the first three. The others would redirect or reshape the request.
_RESERVED_HEADERS = {"accept", "authorization", "content-type"}
_RESERVED_HEADERS |= {"content-length", "host", "transfer-encoding", "x-http-method-override"}


class UnsupportedError(DocumentError):
    """The operation is valid, but needs something that cannot be sent."""


@dataclass(frozen=True)
class Inputs:
    parameters: dict[str, Parameter]
    body: Body | None
    schema: Json


def read_inputs(
    operation: Operation,
    details: OperationDetails,
    credential: Credential | None,
    document: Document,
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
    operation: Operation, details: OperationDetails, document: Document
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


def _choose_body(wanted: RequestBody, method: str) -> Body | None:
    offered = [Body(media_type, media) for media_type, media in wanted.content.items()]
    usable = [body for body in offered if _JSON.match(body.media_type)]
    usable += [Body("application/json", body.media) for body in offered if body.media_type == "*/*"]
    usable += [body for body in offered if body.media_type.startswith(FORM)]
    if offered and not usable and method not in ("GET", "HEAD"):
        raise UnsupportedError(f"Its body is {offered[0].media_type}, not JSON or a plain form.")
    return usable[0] if usable else None


def _described(shape: Json | bool, description: str | None) -> Json:
    return as_object(shape) | ({"description": description} if description else {})
