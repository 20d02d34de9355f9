"""The value of --schema: a file, JSON, or a short list of fields."""

import os
import re

from agent_cli.assistant.attachments import as_text, read_bytes
from agent_cli.core.answer_format import AnswerFormat, CodeAnswer, JsonAnswer
from agent_cli.errors import UsageError, Warn
from agent_cli.messages import Json, parse_json
from agent_cli.text import suggest

_FIELD = re.compile(r"([\w-]+)(\?)?\s*(?::\s*(.+?)(\[\])?)?")
_TYPES = {name: name for name in ("string", "integer", "number", "boolean")}
_TYPES |= {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def answer_format(
    schema: str | None, warn: Warn, *, any_json: bool, code: bool
) -> AnswerFormat | None:
    if schema is not None:
        return read_schema(schema, warn)
    return JsonAnswer({}) if any_json else CodeAnswer() if code else None


def read_schema(value: str, warn: Warn) -> JsonAnswer:
    try:
        if value.lstrip().startswith("{"):
            schema = parse_json(value)
        elif os.path.exists(value) or not re.search("[:,]", value):  # noqa: PTH110  It never raises.
            schema = parse_json(as_text(read_bytes(value), value, warn))
        else:
            schema = _from_fields(value)
        if not isinstance(schema, dict):
            raise ValueError("it must be a JSON object")
        return JsonAnswer(schema)
    except ValueError as error:
        raise UsageError(f"--schema {value} is not a valid JSON Schema: {error}") from None


def _from_fields(text: str) -> Json:
    properties, required = {}, []
    for part in filter(None, map(str.strip, text.split(","))):
        if not (field := _FIELD.fullmatch(part)):
            raise ValueError(f"write '{part}' as NAME: TYPE, as in 'age: integer'.")
        name, optional, kind, many = field.groups()
        one = _type(kind or "string")
        properties[name] = {"type": "array", "items": one} if many else one
        required += [] if optional else [name]
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _type(kind: str) -> Json:
    if "|" in kind:
        return {"type": "string", "enum": [word.strip() for word in kind.split("|")]}
    if kind.lower() not in _TYPES:
        raise ValueError(f"'{kind}' is no type. {suggest(kind, _TYPES)}")
    return {"type": _TYPES[kind.lower()]}
