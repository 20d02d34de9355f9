"""Cuts a result that is too long for the model, and saves all of it in a file to search by line."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent_cli.messages import ToolMessage, labelled
from agent_cli.tooling.results import MAX_SAVED_BYTES
from agent_cli.util.json_values import Json, json_size, parse_json, to_json
from agent_cli.util.secrets import redact
from agent_cli.util.text import cut_middle, join_ends, start_and_end

MAX_DIRECTORY_BYTES = 200_000_000
_MAX_RECORD_CHARACTERS = 10_000
_MAX_FIELD_CHARACTERS = 1_000
_MAX_BYTES_PER_CHARACTER = 6
"""What JSON spends on an escape."""


def surely_fits(result: ToolMessage, limit: int) -> bool:
    """A quick test, which spares most results a thread for `cut_to_fit`."""
    return (
        max(len(result.rendered), json_size(result.value, limit)) * _MAX_BYTES_PER_CHARACTER < limit
    )


def cut_to_fit(result: ToolMessage, limit: int, directory: Path | None) -> ToolMessage:
    """The result, of which the model reads at most `limit` bytes besides the notes."""
    if result.error_kind:
        message = cut_middle(result.error, limit // (_MAX_BYTES_PER_CHARACTER + 1))
        return replace(result, value={"error": message})
    text = result.rendered or to_json(result.value)
    size = len(text.encode())
    if size > limit:
        return _cut(result, text, size, limit, directory)
    if result.rendered and json_size(result.value, limit * 2) > limit * 2:
        # The text shows less than the value holds, and both are saved with the conversation.
        fields = {"note": "The value is cut here. The model got the tool's own text."}
        return replace(result, value=_with_ends(fields, to_json(result.value), limit))
    return result


def _cut(
    result: ToolMessage, text: str, size: int, limit: int, directory: Path | None
) -> ToolMessage:
    fields: Json = {"note": "Ask for a smaller part."}
    if directory:
        fields = _save(result.rendered or _by_line(result.value), directory, result.partial)
    fields["note"] = f"The result had {size:,} bytes and its middle was cut. {fields['note']}"
    if not result.rendered and (own := result.notes.get("note")):  # One object has room for one.
        fields["note"] += f"\n{cut_middle(own, limit // 10)}"
        result = replace(result, notes={k: v for k, v in result.notes.items() if k != "note"})
    if isinstance(result.value, str) and not result.rendered:
        text = result.value
    value = _with_ends(fields | _failure_fields(result.value, limit), text, limit)
    if not result.rendered:
        return replace(result, value=value)
    start, end = value["start"], value["end"]
    kept = join_ends(start, end, len(text) - len(start) - len(end)).removesuffix("\n")
    rendered = "\n".join([kept, *(labelled(name, remark) for name, remark in fields.items())])
    return replace(result, value=value, rendered=rendered)


def _with_ends(fields: Json, text: str, limit: int) -> Json:
    """The fields, and as much of the text's `start` and `end` as fits in `limit` bytes of JSON."""
    kept = min(limit, len(text) - 1)
    while True:
        start, end = start_and_end(text, kept)
        cut = fields | {"start": start, "end": end}
        size = len(to_json(cut).encode())
        if size <= limit or not kept:
            return cut
        kept = kept * limit // size * 99 // 100


def _failure_fields(value: Any, limit: int) -> Json:
    """The fields that tell whether the call failed, which a cut result keeps."""
    if not isinstance(value, dict):
        return {}
    fields: Json = {}
    if isinstance(value.get("exit_code"), int):
        fields["exit_code"] = value["exit_code"]
    if error := value.get("error"):
        text = error if isinstance(error, str) else to_json(error)
        fields["error"] = error if len(text) <= limit // 30 else cut_middle(text, limit // 30)
    return fields


def _by_line(value: Any) -> str:
    value = _parse_if_json(value)
    return value if isinstance(value, str) else "\n".join(_lines(value)) + "\n"


def _save(text: str, directory: Path, is_partial: bool) -> Json:
    """Save the text, and return the `note` and `saved_to` of the cut result."""
    data = redact(text).encode()  # An escape in JSON may have hidden a key until now.
    subject = "Only part of it is" if is_partial else "All of it is"
    if len(data) > MAX_SAVED_BYTES:
        subject = f"Its first {MAX_SAVED_BYTES:,} bytes are"
        data = data[:MAX_SAVED_BYTES].decode(errors="ignore").encode()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        _delete_oldest(directory, MAX_DIRECTORY_BYTES - len(data))
        with tempfile.NamedTemporaryFile(
            dir=directory, prefix="result-", suffix=".txt", delete=False
        ) as file:
            file.write(data)
    except OSError as error:
        return {"note": f"It could not be saved ({error.strerror}). Ask for a smaller part."}
    advice = "Give that path to search_files with a pattern, or to read_file, if you have them."
    return {"note": f"{subject} in the file saved_to. {advice}", "saved_to": file.name}


def _delete_oldest(directory: Path, max_bytes: int) -> None:
    """Delete saved results until the rest take at most `max_bytes`."""
    with suppress(FileNotFoundError):  # Another call is deleting them too.
        newest_first = sorted(directory.glob("result-*"), key=lambda file: -file.stat().st_mtime)
        total = 0
        for file in newest_first:
            total += file.stat().st_size
            if total > max_bytes:
                file.unlink()


def _parse_if_json(value: Any) -> Any:
    """Parses a string that holds JSON on one long line, as commands and servers often give it."""
    if isinstance(value, str) and len(value) > _MAX_RECORD_CHARACTERS and "\n" not in value.strip():
        with suppress(ValueError, RecursionError):
            parsed = parse_json(value)
            if isinstance(parsed, list | dict):
                return parsed
    return value


def _lines(value: Any, label: str = "", comma: str = "", indent: str = "") -> Iterator[str]:
    """JSON with one record on each line, except that long texts keep their own lines."""
    value = _parse_if_json(value)
    if isinstance(value, str) and len(value) > _MAX_FIELD_CHARACTERS and "\n" in value:
        yield f'{indent}{label}"""\n{value}\n{indent}"""{comma}'
        return
    if indent and (line := _single_line(value, in_list=not label)):
        yield f"{indent}{label}{line}{comma}"
        return
    if isinstance(value, dict):
        opening, closing = "{}"
        items = [(f"{to_json(key)}: ", item) for key, item in value.items()]
    else:
        opening, closing = "[]"
        items = [("", item) for item in value]
    yield f"{indent}{label}{opening}"
    for number, (item_label, item) in enumerate(items, 1):
        yield from _lines(item, item_label, "," if number < len(items) else "", f"{indent} ")
    yield f"{indent}{closing}{comma}"


def _single_line(value: Any, *, in_list: bool) -> str | None:
    """The value's JSON, or None for a list or an object that is too long for one line."""
    line = to_json(value)
    fits = len(line) <= (_MAX_RECORD_CHARACTERS if in_list else _MAX_FIELD_CHARACTERS)
    return line if fits or not isinstance(value, list | dict) else None
