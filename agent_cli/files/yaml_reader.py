"""Parses YAML into JSON values, as YAML 1.2 reads them: `NO`, `on` and dates stay text."""

import json
import re
from dataclasses import dataclass, field

import yaml

_MAX_DEPTH = 100
_MAX_ALIASED_CHARACTERS = 5_000_000
# The brackets, quotes and comma that a value costs as JSON.
_CHARACTERS_PER_NODE = 4
_MERGE_KEY = "<<"


class YamlError(ValueError):
    """Its message is a clause, such as `line 3 repeats the key 'deny'`."""


class _JsonValuesLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {}  # noqa: RUF012


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": _MERGE_KEY,
}.items():
    _JsonValuesLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None
    )


def parse_yaml(text: str, *, repeats_ok: bool = False) -> object:
    """The document's value. Raises YamlError.

    Args:
        repeats_ok: The last of a repeated key wins. It is for files that the user cannot mend.
    """
    try:
        _check(text, repeats_ok)
        data = yaml.load(text, _JsonValuesLoader)
        # The round trip turns keys such as 200 into strings.
        return json.loads(json.dumps(data, allow_nan=False))
    except YamlError:
        raise
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YamlError(f"line {line} is not valid YAML ({error.problem})") from None
    except (yaml.reader.ReaderError, UnicodeError):
        raise YamlError("it holds a control character, which YAML does not allow") from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        # PyYAML lets plain errors out when a value does not fit its tag, as in `!!bool maybe`.
        raise YamlError("it has a !!tag or a number that is no plain JSON value") from None


@dataclass
class _Collection:
    """A mapping or sequence whose end has not come yet."""

    anchor: str | None
    size_before: int
    is_mapping: bool
    nodes: int = 0
    keys: set[str] = field(default_factory=set)

    def add(self, node: yaml.NodeEvent) -> None:
        """Raise YamlError for a repeated key, of which a loader would keep only the last."""
        is_key = self.is_mapping and self.nodes % 2 == 0
        self.nodes += 1
        if is_key and isinstance(node, yaml.ScalarEvent) and node.value != _MERGE_KEY:
            if node.value in self.keys:
                line = node.start_mark.line + 1 if node.start_mark else 1
                raise YamlError(f"line {line} has the key '{node.value}' a second time")
            self.keys.add(node.value)


def _check(text: str, repeats_ok: bool) -> None:
    """Check the document before it is built: aliases multiply, and libyaml recurses in C."""
    size = 0
    aliased_size = 0
    anchor_sizes: dict[str | None, int] = {}
    enclosing: list[_Collection] = []
    for event in yaml.parse(text, _JsonValuesLoader):
        if enclosing and isinstance(event, yaml.NodeEvent) and not repeats_ok:
            enclosing[-1].add(event)
        match event:
            case yaml.ScalarEvent():
                anchor_sizes[event.anchor] = len(event.value) + _CHARACTERS_PER_NODE
                size += anchor_sizes[event.anchor]
            case yaml.CollectionStartEvent():
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                enclosing.append(_Collection(event.anchor, size, is_mapping))
                size += _CHARACTERS_PER_NODE
                # Until it closes, an alias to it would contain itself without end.
                anchor_sizes[event.anchor] = _MAX_ALIASED_CHARACTERS + 1
            case yaml.CollectionEndEvent():
                closed = enclosing.pop()
                anchor_sizes[closed.anchor] = size - closed.size_before
            case yaml.AliasEvent():
                size += anchor_sizes.get(event.anchor, 0)
                aliased_size += anchor_sizes.get(event.anchor, 0)
        if aliased_size > _MAX_ALIASED_CHARACTERS:
            raise YamlError("its YAML aliases expand too far")
        if len(enclosing) > _MAX_DEPTH:
            raise YamlError(f"it is nested more than {_MAX_DEPTH} deep")
