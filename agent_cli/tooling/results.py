"""Encodes a tool's result for the model: JSON of bounded size with keys masked, and images."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_cli.errors import ToolError
from agent_cli.files.documents import Image, image_type
from agent_cli.messages import ImagePart, image_part
from agent_cli.util.json_values import Json
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MAX_ITEMS = 100_000
MAX_IMAGES = 8
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, which is the most that Anthropic takes.
MAX_SAVED_BYTES = 20_000_000
_COMMAND_FIELDS = frozenset({"exit_code", "stdout", "stderr"})

Encoded = tuple[str, tuple[ImagePart, ...]]
to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


@dataclasses.dataclass
class Extras:
    """What converting a value to JSON's types yields besides the converted value."""

    images: list[ImagePart] = dataclasses.field(default_factory=list)
    dropped_items: bool = False
    """Whether an iterator had more than MAX_ITEMS."""


def encode(value: object, limit: int, directory: Path | None = None) -> Encoded:
    """JSON of at most `limit` bytes, and the images. A longer value is saved in the directory."""
    extras = Extras()
    plain = _convert(value, extras)
    text = to_json(plain)
    size = len(text.encode())
    if size <= limit:
        return text, tuple(extras.images)
    fields: Json = {"note": "Ask for a smaller part."}
    if directory:
        from agent_cli.tooling.saved_results import save_result

        dropped_output = isinstance(plain, dict) and "dropped_bytes" in plain
        is_complete = not dropped_output and not extras.dropped_items
        fields = save_result(plain, directory, is_complete=is_complete)
    fields["note"] = f"The result had {size:,} bytes and its middle was cut. {fields['note']}"
    whole = plain if isinstance(plain, str) else text
    failure = _failure_fields(plain, limit)
    # Recordings compare `start` and `end`, so the failure's fields shorten them only if they must.
    text = to_json(_truncate(whole, fields, limit) | failure)
    if len(text.encode()) > limit:
        text = to_json(_truncate(whole, fields | failure, limit))
    return text, tuple(extras.images)


def encode_whole(value: object, limit: int) -> Encoded:
    """For a script, to which a cut result would be wrong data. Raises ToolError past the limit."""
    extras = Extras()
    text = to_json(_convert(value, extras))
    if extras.dropped_items or len(text.encode()) > limit:
        excess = f"{MAX_ITEMS:,} items" if extras.dropped_items else f"{limit:,} bytes"
        raise ToolError(f"The call ran, but its result has over {excess}. Ask for a smaller part.")
    return text, tuple(extras.images)


def encode_error(message: str, limit: int) -> str:
    """The JSON for a failed call, of at most `limit` bytes."""
    # JSON spends up to six bytes on a character.
    return to_json({"error": _clean_text(message)[: limit // 7]})


def _convert(value: object, extras: Extras) -> Any:
    try:
        return to_json_types(_without_terminal_codes(value), extras)
    except RecursionError:
        raise ToolError("The result contains itself, or is nested too deeply.") from None


def _without_terminal_codes(value: object) -> object:
    """A result of `run_command` with its output as a terminal would leave it. Others stay as is."""
    if not isinstance(value, dict) or not value.keys() >= _COMMAND_FIELDS:
        return value
    from agent_cli.process.terminal_output import final_text

    streams = [name for name in ("stdout", "stderr") if isinstance(value[name], str)]
    return value | {name: final_text(value[name]) for name in streams}


def _failure_fields(plain: Any, limit: int) -> Json:
    """The fields that tell whether the call failed, which a truncated result keeps."""
    if not isinstance(plain, dict):
        return {}
    fields: Json = {}
    if isinstance(plain.get("exit_code"), int):
        fields["exit_code"] = plain["exit_code"]
    if error := plain.get("error"):
        text = error if isinstance(error, str) else to_json(error)
        max_characters = limit // 30
        fields["error"] = error if len(text) <= max_characters else f"{text[:max_characters]}…"
    return fields


def to_json_types(value: Any, extras: Extras) -> Any:
    """The value in JSON's own types, with its images moved to `extras`.

    API keys are masked value by value, before quoting or escaping can disguise one.
    """
    match value:
        case None | bool():
            return value
        case str():
            return _clean_text(value)
        case float() if not math.isfinite(value):
            return None
        case int() | float():
            # The base class gives the digits of an enum member too, where its own repr would not.
            number_type = int if isinstance(value, int) else float
            digits = number_type.__repr__(value)
            masked = redact(digits)
            return value if masked == digits else masked
        case Image() | bytes() | bytearray() | memoryview():
            return _bytes_as_text(value, extras.images)
        case Mapping():
            return {_object_key(key): to_json_types(item, extras) for key, item in value.items()}
        case list() | tuple() | Set() | deque() | ValuesView():
            return [to_json_types(item, extras) for item in value]
    return to_json_types(_to_containers(value, extras), extras)


def _to_containers(value: Any, extras: Extras) -> object:
    """Converts an iterator, dataclass or other object to containers. Bytes stay bytes."""
    if isinstance(value, Iterator):  # It may have no end.
        items = list(islice(value, MAX_ITEMS + 1))
        if len(items) > MAX_ITEMS:
            items[-1] = f"[only the first {MAX_ITEMS:,} items were taken]"
            extras.dropped_items = True
        return items
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    from pydantic import BaseModel

    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    return _any_adapter().dump_python(value, mode="json", fallback=str)


@cache
def _any_adapter() -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(Any)


def _object_key(key: object) -> str:
    plain = to_json_types(key, Extras())
    return plain if isinstance(plain, str) else to_json(plain)


def _clean_text(text: str) -> str:
    text = fix_surrogates(text)
    # What is left of a binary file that was decoded with errors="replace".
    if "\0" in text and text.count("\ufffd") * 20 > len(text):
        return f"[about {len(text):,} bytes of binary data, left out]"
    return redact(text)


def _bytes_as_text(value: Image | bytes | bytearray | memoryview, images: list[ImagePart]) -> str:
    if not isinstance(value, Image):
        data = bytes(value)
        if not image_type(data):
            with suppress(UnicodeDecodeError):  # Such as a program's output.
                if b"\0" not in data:
                    return _clean_text(data.decode())
            return f"[{len(data):,} bytes of binary data, left out]"
        value = Image(data)
    image = Image(value.data, _clean_text(value.name))
    description = f"{image.name}: {image_type(image.data)}, {len(image.data):,} bytes"
    if len(image.data) > MAX_IMAGE_BYTES:
        return f"[{description}, left out: an image may have {MAX_IMAGE_BYTES:,} bytes at most]"
    part = image_part(image)
    if part not in images:
        if len(images) == MAX_IMAGES:
            return f"[{description}, left out: a result may have {MAX_IMAGES} images at most]"
        images.append(part)
    return f"[{description}]"


def _truncate(whole: str, fields: Json, limit: int) -> Json:
    """The fields, and as much of the text's `start` and `end` as fits in `limit` bytes of JSON."""
    kept = min(limit, len(whole))
    while True:
        truncated = fields | {"start": whole[: kept * 3 // 4], "end": whole[-max(1, kept // 4) :]}
        size = len(to_json(truncated).encode())
        if size <= limit or not kept:
            return truncated
        kept = kept * limit // size * 99 // 100
