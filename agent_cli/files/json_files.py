"""Parses settings files in JSON as people write them, with comments and trailing commas."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from agent_cli.util.json_values import Json

# The lenient parser is too slow for more.
_MAX_LENIENT_CHARACTERS = 100_000
_REPEATED = "twice; join them into one"


def parse_object(text: str) -> Json:
    """The object in the text, which is empty if there is nothing but comments.

    Raises:
        ValueError: Its message is a clause, such as `line 3 is not valid JSON`.
    """
    try:
        value = _parse(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    return value


def _parse(text: str) -> object:
    if not text.strip():
        return {}
    try:
        return json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        if len(text) > _MAX_LENIENT_CHARACTERS:
            raise ValueError(f"line {error.lineno} is not valid JSON") from None

    import json5

    try:
        # In a list, a file with nothing but comments is valid too.
        values = json5.loads(f"[{text}\n]", object_pairs_hook=_object)
    except ValueError as error:
        if _REPEATED in str(error):
            raise
        position = re.search(r":(\d+) ", str(error))
        line = min(int(position[1]), len(text.splitlines())) if position else 1
        raise ValueError(f"line {line} is not valid JSON") from None
    return values[0] if len(values) == 1 else values or {}


def _object(pairs: Iterable[tuple[str, object]]) -> Json:
    """A parser would keep only the last of a repeated key, and so drop a rule in silence."""
    pairs = list(pairs)
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"it has the key '{key}' {_REPEATED}")
    return dict(pairs)
