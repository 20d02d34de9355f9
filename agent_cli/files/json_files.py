"""Parses settings files in JSON as people write them, with comments and trailing commas."""

import json

from agent_cli.util.json_values import Json

# The lenient parser is too slow for more.
_MAX_LENIENT_CHARACTERS = 100_000


def parse_object(text: str) -> Json:
    """The object in the text, which is empty for a blank text. Raises ValueError with the cause."""
    if not text.strip():
        return {}
    try:
        value = _parse(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    return value


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = ValueError(f"line {error.lineno} is not valid JSON")
    if len(text) > _MAX_LENIENT_CHARACTERS:
        raise problem

    import json5

    try:
        return json5.loads(text)
    except ValueError:
        raise problem from None
