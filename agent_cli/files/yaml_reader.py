"""Parses YAML into JSON values only, as OpenAPI requires: `no`, `on` and dates stay strings."""

import json
import re

import yaml

from agent_cli.sources.openapi.files import ApiDocumentError

_MAX_DEPTH = 100
_MAX_ALIASED_CHARACTERS = 5_000_000
# The brackets, quotes and comma that a value costs as JSON.
_CHARACTERS_PER_NODE = 4


class _JsonValuesLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {}  # noqa: RUF012


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _JsonValuesLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None
    )


def parse_yaml(text: str) -> object:
    try:
        _check_size_and_depth(text)
        data = yaml.load(text, _JsonValuesLoader)
        # The round trip turns keys such as 200 into strings.
        return json.loads(json.dumps(data, allow_nan=False))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ApiDocumentError(f"Fix the YAML on line {line}: {error.problem}.") from None
    except (yaml.YAMLError, TypeError, LookupError, AttributeError, RecursionError):
        # PyYAML lets plain errors out when a value does not fit its tag, as in `!!bool maybe`.
        raise ApiDocumentError("It is not YAML of plain JSON values. Remove any !!tags.") from None


def _check_size_and_depth(text: str) -> None:
    """Measure the document before it is built: aliases multiply, and libyaml recurses in C."""
    size = 0
    aliased_size = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _JsonValuesLoader):
        match event:
            case yaml.ScalarEvent():
                anchor_sizes[event.anchor] = len(event.value) + _CHARACTERS_PER_NODE
                size += anchor_sizes[event.anchor]
            case yaml.CollectionStartEvent():
                open_collections.append((event.anchor, size))
                size += _CHARACTERS_PER_NODE
                # Until it closes, an alias to it would contain itself without end.
                anchor_sizes[event.anchor] = _MAX_ALIASED_CHARACTERS + 1
            case yaml.CollectionEndEvent():
                anchor, start = open_collections.pop()
                anchor_sizes[anchor] = size - start
            case yaml.AliasEvent():
                size += anchor_sizes.get(event.anchor, 0)
                aliased_size += anchor_sizes.get(event.anchor, 0)
        if aliased_size > _MAX_ALIASED_CHARACTERS:
            raise ApiDocumentError("Its YAML aliases expand too far. Use $ref in their place.")
        if len(open_collections) > _MAX_DEPTH:
            raise ApiDocumentError(
                f"It is nested more than {_MAX_DEPTH} deep. Use $ref to flatten it."
            )
