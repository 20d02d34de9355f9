"""Forms that an answer must have: how to ask for each, and how to check it."""

import re
from typing import Any

from agent_cli.core.loop import AnswerFormat
from agent_cli.util import json_schema
from agent_cli.util.json_values import Json, parse_json, to_json

_CONSTRAINT = re.compile(
    r"\$ref|\$dynamicRef|(all|any|one)Of|not|if|const|enum|required|contains|multipleOf|pattern"
    r"|items|properties|propertyNames|dependen(cies|tRequired|tSchemas)|(exclusiveM|m)(in|ax)imum"
    r"|m(in|ax)Length|(min|max|additional|unevaluated|pattern|prefix|unique)(Items|Properties)"
)
_ANNOTATIONS = {
    "default",
    "definitions",
    "description",
    "examples",
    "format",
    "id",
    "title",
    "type",
}
# The keys under which providers' requests hold a schema, and the keys that are around those.
_SCHEMA_KEYS = ("json_schema", "schema", "parameters", "input_schema", "inputSchema")
_WRAPPER_KEYS = ("response_format", "text", "format", "function")


class JsonAnswer:
    def __init__(self, schema: Json) -> None:
        """An empty schema asks for any JSON. Raises ValueError for an invalid one."""
        schema = _unwrapped(schema)
        self.schema: Json | None = schema
        self._problems = json_schema.checker(schema)
        self.instruction = "Give your final answer as JSON and nothing else."
        if schema:
            self.instruction += " It must fit this JSON Schema:\n"
            self.instruction += to_json(schema)

    def read(self, answer: str) -> tuple[Any, list[str]]:
        blocks = [] if answer.lstrip().startswith(("{", "[")) else code_blocks(answer)
        try:
            value = parse_json(blocks[0] if len(blocks) == 1 else answer)
        except ValueError as error:
            return None, [f"it is not JSON ({error})"]
        return value, self._problems(value)


class CodeAnswer:
    schema: Json | None = None
    instruction = "Put the code in one fenced code block."

    def read(self, answer: str) -> tuple[Any, list[str]]:
        blocks = code_blocks(answer)
        return (blocks[0], []) if blocks else (None, ["it has no fenced code block"])


def format_as_json(answer_format: AnswerFormat | None) -> Json | None:
    """What is saved of a format. Of a Python type, that is its schema."""
    return None if answer_format is None else {"schema": answer_format.schema}


def format_from_json(saved: Json | None) -> AnswerFormat | None:
    if saved is None:
        return None
    return CodeAnswer() if saved["schema"] is None else JsonAnswer(saved["schema"])


def _unwrapped(schema: Json) -> Json:
    """The schema itself, without a provider's wrapper. Raises ValueError if it constrains nothing.

    JSON Schema ignores unknown keys, so a sample of an answer would count as a valid schema.
    """
    if not schema or any(map(_CONSTRAINT.fullmatch, schema)):
        return schema
    if inner := _schema_inside(schema):
        return _unwrapped(inner)
    unknown = [key for key in schema if key not in _ANNOTATIONS and not key.startswith(("$", "x-"))]
    if unknown or "type" not in schema:
        raise ValueError(
            "it would let any answer pass. If it is a sample of an answer, put its fields under "
            "\"properties\" with their types, or list them as in 'name, age: integer'."
        )
    return schema


def _schema_inside(wrapper: Json) -> Json | None:
    """The schema in a wrapper. A list of fields is not one, even with a field named `schema`."""
    tables = {key: value for key, value in wrapper.items() if isinstance(value, dict)}
    if len(tables) != 1:
        return None
    ((key, inner),) = tables.items()
    if key in _SCHEMA_KEYS:
        return inner
    return _schema_inside(inner) if key in _WRAPPER_KEYS else None


def code_blocks(markdown: str) -> list[str]:
    from markdown_it import MarkdownIt

    tokens = MarkdownIt(options_update={"html": False}).parse(markdown)
    return [token.content.removesuffix("\n") for token in tokens if token.type == "fence"]
