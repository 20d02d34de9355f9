"""Turns OpenAPI's schemas into plain JSON Schema, with their references in `$defs`."""

from functools import cache
from typing import Any

from agent_cli.messages import Json
from agent_cli.schemas import checker, map_subschemas
from agent_cli.tooling.sources.openapi.document import Document, DocumentError
from agent_cli.tooling.sources.openapi.names import claim_name, plain_name

# These cost tokens and tell the model nothing, or would change what a reference means.
_DROPPED = {"discriminator", "example", "externalDocs", "nullable", "title", "xml"}
_DROPPED |= {"$defs", "$id", "$schema", "definitions"}


def self_contained(schema: Json, document: Document) -> Json:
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
            raise DocumentError(f"The $ref {reference} does not point to a schema. Fix it.")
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
