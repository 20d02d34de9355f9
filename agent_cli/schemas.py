"""JSON Schema: checking a value against one, and writing one without references."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn
from urllib.parse import unquote

from agent_cli.messages import Json
from agent_cli.text import one_line

_MOST_PROBLEMS = 10
# References that share targets can multiply a schema's size at every level.
_MOST_EXPANSIONS = 2000
_HOLDS_ONE = {"items", "additionalProperties", "not", "contains", "propertyNames"}
_HOLDS_ONE |= {"if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
_HOLDS_LIST = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
_HOLDS_TABLE = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


class UnboundedSchemaError(ValueError):
    """The schema cannot be written without references."""


def checker(schema: Json) -> Callable[[Any], list[str]]:
    """A function that lists how a value misses the schema. ValueError if it is no schema."""
    import jsonschema_rs

    def never_fetch(uri: str) -> NoReturn:
        raise ValueError("a remote $ref is never fetched; copy its target into $defs")

    try:
        validator = jsonschema_rs.validator_for(schema, retriever=never_fetch)
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(error.message) from None

    def problems(value: Any) -> list[str]:
        return [
            f"{'.'.join(map(str, error.instance_path)) or 'top level'}: "
            + one_line(error.message, 300)
            for error in islice(validator.iter_errors(value), _MOST_PROBLEMS)
        ]

    return problems


def map_subschemas(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy with `change` applied to each direct subschema. Defaults and enums are data."""

    def one(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    changed = dict(schema)
    for key, value in schema.items():
        if key in _HOLDS_LIST and isinstance(value, list):
            changed[key] = [one(item) for item in value]
        elif key in _HOLDS_TABLE and isinstance(value, dict):
            changed[key] = {name: one(item) for name, item in value.items()}
        elif key in _HOLDS_ONE:
            changed[key] = one(value)
    return changed


def inline_references(schema: Json) -> Json:
    """The same schema with no `$ref` and no `$defs`."""
    expansions = 0

    def expand(node: Json, trail: tuple[str, ...]) -> Json:
        nonlocal expansions
        own = {k: v for k, v in node.items() if k not in ("$ref", "$defs", "definitions")}
        own = map_subschemas(own, lambda child: expand(child, trail))
        if (reference := node.get("$ref")) is None:
            return own
        if reference in trail:
            raise UnboundedSchemaError(f"its schema is recursive at {reference}")
        if (expansions := expansions + 1) > _MOST_EXPANSIONS or len(trail) > 50:
            raise UnboundedSchemaError("its schema is too large to write without $ref")
        return expand(_target(schema, reference), (*trail, reference)) | own

    return expand(schema, ())


def resolve(root: Any, reference: str) -> Any:
    """What a reference such as `#/$defs/Pet` points to in the root. LookupError if nothing."""
    document, *path = unquote(reference).split("/")
    if document != "#":
        raise LookupError(reference)
    try:
        for part in path:
            key = part.replace("~1", "/").replace("~0", "~")
            root = root[int(key) if isinstance(root, list) else key]
    except (TypeError, ValueError):
        raise LookupError(reference) from None
    return root


def _target(root: Json, reference: str) -> Json:
    with suppress(LookupError):
        if isinstance(target := resolve(root, str(reference)), dict):
            return target
    raise UnboundedSchemaError(f"its schema refers to {reference}, which it does not contain")
