"""What goes back to the model: JSON, of bounded size, with no key in it."""

import json
from collections.abc import Iterator
from itertools import islice

from pydantic_core import to_jsonable_python

from agent_cli.secrets import redact
from agent_cli.text import well_formed


def encode(value: object, limit: int) -> str:
    """The value as JSON of at most `limit` bytes. A longer one keeps its start and its end."""
    if isinstance(value, Iterator):  # It may have no end, and each item takes two bytes or more.
        value = list(islice(value, limit))
    try:
        text = redact(_dump(value))
    except (TypeError, ValueError):
        value = to_jsonable_python(value, fallback=str, inf_nan_mode="null", bytes_mode="base64")
        text = redact(_dump(value))
    if (size := len(text.encode())) <= limit:
        return text
    whole = redact(value) if isinstance(value, str) else text
    note = f"The result had {size:,} bytes and its middle was cut. Ask for a smaller part."
    kept = min(limit, len(whole))
    while True:
        cut = {"note": note, "start": whole[: kept * 3 // 4], "end": whole[-(kept // 4 or 1) :]}
        text = _dump(cut)
        if (size := len(text.encode())) <= limit or not kept:
            return text
        kept = kept * limit // size * 99 // 100


def encode_error(message: str, limit: int) -> str:
    # JSON spends up to six bytes on a character.
    return encode({"error": redact(message)[: limit // 7]}, limit)


def _dump(value: object) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False))
