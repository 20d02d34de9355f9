"""An answer's schema as users give it: a file, JSON, a short list of fields, or a Python type."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError

from agent_cli.assistant.answer_format import JsonAnswer
from agent_cli.assistant.attachments import as_text, read_bytes
from agent_cli.errors import Warn
from agent_cli.system.paths import expanded
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.text import suggest

_FIELD = re.compile(r"([\w-]+)(\?)?\s*(?::\s*(.+?)(\[\])?)?")
_TYPES = {name: name for name in ("string", "integer", "number", "boolean")}
_TYPES |= {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


class TypedAnswer(JsonAnswer):
    """An answer that becomes an instance of a Python type, whose validators can refuse it too."""

    def __init__(self, kind: Any) -> None:
        try:
            self._adapter = TypeAdapter[Any](kind)
            super().__init__(self._adapter.json_schema())
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            raise ValueError(error.message.partition(". ")[0]) from None

    def read(self, answer: str) -> tuple[Any, list[str]]:
        value, problems = super().read(answer)
        if problems:
            return None, problems
        try:
            return self._adapter.validate_json(to_json(value)), []
        except ValidationError as error:
            return None, [
                f"{'.'.join(map(str, each['loc'])) or 'top level'}: {each['msg']}"
                for each in error.errors()
            ]


def read_schema(value: str | Json, warn: Warn, base: Path) -> JsonAnswer:
    """Raises ValueError for an invalid schema. A file's path starts from `base`."""
    if isinstance(value, dict):
        return JsonAnswer(value)
    path = base / expanded(value)
    looks_like_fields = bool(re.search("[:,]", value)) or value.isidentifier()
    if value.lstrip().startswith("{"):
        schema = parse_json(value)
    elif os.path.exists(path) or not looks_like_fields:  # noqa: PTH110 - Path's may raise.
        schema = parse_json(as_text(read_bytes(value, base), value, warn))
    elif value.isidentifier():
        raise ValueError(f"no file has that name. For one field, write '{value}: string'.")
    else:
        schema = _from_fields(value)
    if not isinstance(schema, dict):
        raise ValueError("it must be a JSON object")
    return JsonAnswer(schema)


def _from_fields(text: str) -> Json:
    """The schema for a list of fields, such as `name, age?: integer, tags: string[]`."""
    properties = {}
    required = []
    for part in filter(None, map(str.strip, text.split(","))):
        field = _FIELD.fullmatch(part)
        if not field:
            raise ValueError(f"write '{part}' as NAME: TYPE, as in 'age: integer'.")
        name, is_optional, kind, is_list = field.groups()
        schema = _type(kind or "string")
        properties[name] = {"type": "array", "items": schema} if is_list else schema
        if not is_optional:
            required.append(name)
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
        raise ValueError(f"'{kind}' is not a type. {suggest(kind, _TYPES)}")
    return {"type": _TYPES[kind.lower()]}
