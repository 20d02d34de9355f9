"""A tool's parameters, in a form that the endpoint takes."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from agent_cli.config.settings import Quirks
from agent_cli.messages import Call, Json, ReplyPart, ToolSpec
from agent_cli.schemas import UnboundedSchemaError, inline_references

_PLACEHOLDER = "unused"


def parameters_for(spec: ToolSpec, quirks: Quirks, refused: Collection[str] = ()) -> Json:
    """Raises UnboundedSchemaError if they need `$ref`, and the endpoint refuses that."""
    try:
        parameters = inline_references(spec.parameters)
    except UnboundedSchemaError:
        if "$ref" in refused:
            raise
        parameters = spec.parameters
    if quirks.placeholder_parameter and not parameters.get("properties"):
        placeholder = {_PLACEHOLDER: {"type": "string", "description": "Leave this out."}}
        return parameters | {"properties": placeholder}
    return parameters


def without_placeholder(part: ReplyPart, tools: Sequence[ToolSpec]) -> ReplyPart:
    """A model may fill in the parameter that only the endpoint asked for."""
    if not (isinstance(part, Call) and part.parsed and _PLACEHOLDER in part.parsed):
        return part
    if all(spec.parameters.get("properties") for spec in tools if spec.name == part.name):
        return part
    arguments = {name: value for name, value in part.parsed.items() if name != _PLACEHOLDER}
    return replace(part, arguments=json.dumps(arguments))
