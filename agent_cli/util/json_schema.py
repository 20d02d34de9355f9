"""JSON Schema: validating a value, following references, and outlining a long schema."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn
from urllib.parse import unquote

from agent_cli.util.json_values import Json, with_decimals
from agent_cli.util.text import one_line, suggest

_MAX_PROBLEMS = 10
# Inlining references that share targets can multiply a schema's size at every level.
_MAX_GROWTH_FACTOR = 2
_EXTRA_CHARACTERS = 4000
_MAX_REFERENCE_DEPTH = 50
# From the shortest outline to the longest: the levels shown, and the length of a description.
_OUTLINE_STEPS = [(1, 0), (1, 80), (2, 0), (2, 80), *((depth, 240) for depth in range(2, 12))]
_MAX_ENUM_VALUES = 20

_REFERENCE_KEYWORDS = ("$ref", "$defs", "definitions")
# The keywords whose value is a schema, a list of schemas, or an object of schemas.
_SCHEMA_KEYWORDS = {
    *("items", "additionalProperties", "not", "contains", "propertyNames"),
    *("if", "then", "else", "unevaluatedItems", "unevaluatedProperties"),
}
_LIST_KEYWORDS = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
_OBJECT_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SUBSCHEMA_KEYWORDS = _SCHEMA_KEYWORDS | _LIST_KEYWORDS | _OBJECT_KEYWORDS


class UnboundedSchemaError(ValueError):
    """The schema cannot be written without references."""


def checker(schema: Json) -> Callable[[Any], list[str]]:
    """A function that lists a value's validation errors. ValueError if the schema is invalid."""
    import jsonschema_rs

    def refuse_to_fetch(uri: str) -> NoReturn:
        raise ValueError("a remote $ref is never fetched; copy its target into $defs")

    try:
        validator = jsonschema_rs.validator_for(with_decimals(schema), retriever=refuse_to_fetch)
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(error.message) from None

    def find_problems(value: Any) -> list[str]:
        problems = []
        for error in islice(validator.iter_errors(with_decimals(value)), _MAX_PROBLEMS):
            location = ".".join(map(str, error.instance_path)) or "top level"
            problems.append(f"{location}: {one_line(error.message, 300)}")
        return problems

    return find_problems


def map_subschemas(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy with `change` applied to each direct subschema, and not to defaults or enums."""

    def change_if_object(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    changed = dict(schema)
    for key, value in schema.items():
        if key in _LIST_KEYWORDS and isinstance(value, list):
            changed[key] = [change_if_object(item) for item in value]
        elif key in _OBJECT_KEYWORDS and isinstance(value, dict):
            changed[key] = {name: change_if_object(item) for name, item in value.items()}
        elif key in _SCHEMA_KEYWORDS:
            changed[key] = change_if_object(value)
    return changed


def resolve(root: Any, reference: str) -> Any:
    """What a reference such as `#/$defs/Pet` points to in the root. LookupError if nothing."""
    document, *path = unquote(reference).split("/")
    if document != "#":
        raise LookupError(reference)
    node = root
    try:
        for part in path:
            key = part.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (TypeError, ValueError):
        raise LookupError(reference) from None
    return node


def inline_references(schema: Json) -> Json:
    """The schema with no `$ref` and no `$defs`.

    Raises UnboundedSchemaError if it is recursive, or if that would make it much larger.
    """
    return _inline(schema, schema, _MAX_GROWTH_FACTOR * _size(schema) + _EXTRA_CHARACTERS)


def _inline(schema: Json, root: Json, max_added_characters: int) -> Json:
    added_characters = 0

    def expand(node: Json, ancestors: tuple[str, ...]) -> Json:
        nonlocal added_characters
        expanded = map_subschemas(_without_references(node), lambda child: expand(child, ancestors))
        reference = node.get("$ref")
        if reference is None:
            return expanded
        if reference in ancestors:
            raise UnboundedSchemaError(f"its schema is recursive at {reference}")
        target = _find_target(root, reference)
        if target is None:
            raise UnboundedSchemaError(
                f"its schema refers to {reference}, which it does not contain"
            )
        added_characters += _size(target)
        if added_characters > max_added_characters or len(ancestors) > _MAX_REFERENCE_DEPTH:
            raise UnboundedSchemaError("its schema is too large to write without $ref")
        return expand(target, (*ancestors, reference)) | expanded

    return expand(schema, ())


def outline(schema: Json, max_characters: int, part: str = "") -> tuple[Json, bool]:
    """The schema shortened to about `max_characters`, and whether it is still complete.

    `part` picks a property, as in `body.address`. Raises LookupError if there is no such property.
    """
    if not part and _size(schema) <= max_characters:
        return schema, True
    node = _find_part(schema, part) if part else schema
    with suppress(UnboundedSchemaError):
        complete = _inline(node, schema, max_characters)
        if _size(complete) <= max_characters:
            return complete, True
    best = _top_levels(node, schema, 0, max_characters // 2)
    for depth, description_length in _OUTLINE_STEPS:
        longer = _top_levels(node, schema, depth, description_length)
        if _size(longer) > max_characters:
            break
        best = longer
    return best, False


def vocabulary(schema: Json) -> Iterator[str]:
    """The names and the enum values of the properties in the schema's first two levels."""
    outer = _properties(schema, schema)
    inner = [pair for _, node in outer for pair in _properties(node, schema)]
    for name, node in outer + inner:
        yield name
        values = _unwrap(node, schema).get("enum")
        if isinstance(values, list):
            yield from map(str, values[:_MAX_ENUM_VALUES])


def _top_levels(node: Json, root: Json, depth: int, description_length: int) -> Json:
    """The top `depth` levels of the schema. Below them, `parts` only names the properties."""
    node = _unwrap(node, root)
    summary: Json = {
        key: node[key] for key in ("type", "format", "const", "required") if key in node
    }
    if description_length and isinstance(node.get("description"), str):
        summary["description"] = one_line(node["description"], description_length)
    values = node.get("enum")
    if isinstance(values, list):
        keyword = "examples" if len(values) > _MAX_ENUM_VALUES else "enum"
        summary[keyword] = values[:_MAX_ENUM_VALUES]
    if depth:
        children = {key: value for key, value in node.items() if key in _SUBSCHEMA_KEYWORDS}
        return summary | map_subschemas(
            children, lambda child: _top_levels(child, root, depth - 1, description_length)
        )
    if description_length:
        names = dict(_properties(node, root))
        if names:
            summary["parts"] = one_line(", ".join(names), description_length)
    return summary


def _find_part(root: Json, path: str) -> Json:
    """The schema of the property at a dotted path."""
    nodes = [root]
    remaining = path.replace("[]", "")
    while remaining:
        properties = [pair for node in nodes for pair in _properties(node, root)]
        # A property's name may hold a dot itself.
        names = [name for name, _ in properties if f"{remaining}.".startswith(f"{name}.")]
        if not names:
            raise LookupError(suggest(remaining.partition(".")[0], dict(properties)))
        step = max(names, key=len)
        nodes = []
        for name, node in properties:
            if name == step and node not in nodes:
                nodes.append(node)
        remaining = remaining[len(step) + 1 :]
    return nodes[0] if len(nodes) == 1 else {"anyOf": nodes}


def _properties(schema: Json, root: Json) -> list[tuple[str, Json]]:
    """The properties of an object, of its alternatives, or of the items of an array."""
    found: list[tuple[str, Json]] = []
    visited = set()

    def visit(node: object) -> None:
        if not isinstance(node, dict) or id(node) in visited:
            return
        visited.add(id(node))
        properties = node.get("properties")
        if isinstance(properties, dict):
            found.extend(pair for pair in properties.items() if isinstance(pair[1], dict))
        visit(_find_target(root, node.get("$ref")))
        for key in ("allOf", "anyOf", "oneOf", "items", "additionalProperties"):
            value = node.get(key)
            children = value if isinstance(value, list) else [value]
            for child in children:
                visit(child)

    visit(schema)
    return found


def _unwrap(node: Json, root: Json) -> Json:
    """The node, merged with the target of its `$ref` or the only member of its `allOf`."""
    for _ in range(_MAX_REFERENCE_DEPTH):
        match node:
            case {"$ref": reference}:
                node = (_find_target(root, reference) or {}) | _without_references(node)
            case {"allOf": [dict(only)], **rest} if "properties" not in rest:
                node = only | rest
            case _:
                break
    return _without_references(node)


def _find_target(root: Json, reference: object) -> Json | None:
    try:
        target = resolve(root, str(reference))
    except LookupError:
        return None
    return target if isinstance(target, dict) else None


def _without_references(node: Json) -> Json:
    return {key: value for key, value in node.items() if key not in _REFERENCE_KEYWORDS}


def _size(schema: Json) -> int:
    return len(json.dumps(schema, ensure_ascii=False))
