"""Turns what a tool returned into a message: JSON data with keys masked, images and saved files."""

import dataclasses
import math
import re
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from agent_cli.errors import ToolError
from agent_cli.files.images import Image, image_type
from agent_cli.messages import ImagePart, ToolMessage, image_part
from agent_cli.tooling.context import working_directory
from agent_cli.tooling.results import File, ToolResult
from agent_cli.util.json_values import LongDecimal, exact_number, to_json
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

MAX_ITEMS = 100_000
MAX_IMAGES = 8
_MAX_STEM_CHARACTERS = 50
_COMMAND_FIELDS = frozenset({"exit_code", "stdout", "stderr"})
_NOT_IN_A_FILE_NAME = re.compile(r"[^\w.+-]+")


def to_message(call_id: str, returned: object, directory: Path | None) -> ToolMessage:
    """The whole result. Its files and images are saved in the directory, if there is one."""
    result = returned if isinstance(returned, ToolResult) else _from_plain(returned)
    converter = _Converter(directory)
    try:
        value = converter.convert(result.value)
        screen = converter.convert(result.screen)
    except RecursionError:
        raise ToolError("The result contains itself, or is nested too deeply.") from None
    notes = [result.notes] if isinstance(result.notes, str) else list(result.notes)
    for file in result.files:
        if isinstance(file, Path):
            converter.paths.append(working_directory() / file)
        else:
            notes.append(converter.convert(file))
    gaps = list(filter(None, [result.partial, converter.gap]))
    note = clean_text("\n".join(filter(None, [*gaps, *notes])))
    return ToolMessage(
        call_id,
        value=value,
        rendered=clean_text(result.text) if result.text and result.text.strip() else "",
        notes={"note": note} if note else {},
        partial=bool(gaps),
        images=tuple(converter.images),
        files=tuple(fix_surrogates(str(path)) for path in converter.paths),
        summary=clean_text(result.summary),
        screen=screen,
    )


def to_data(value: object) -> Any:
    """The value in JSON's own types, for a tool that renders it. Nothing in it is saved."""
    return to_message("", value, None).value


def clean_text(text: str) -> str:
    """The text with keys masked, in a form that can be sent and saved."""
    text = fix_surrogates(text)
    # What is left of a binary file that was decoded with errors="replace".
    if "\0" in text and text.count("\ufffd") * 20 > len(text):
        return f"[about {len(text):,} bytes of binary data, left out]"
    return redact(text)


def _from_plain(value: object) -> ToolResult:
    """A plugin may pass on what `run_command` gave it, which needs the care of any output."""
    if not isinstance(value, dict) or not value.keys() >= _COMMAND_FIELDS:
        return ToolResult(value)
    from agent_cli.process.terminal_output import final_text

    streams = [name for name in ("stdout", "stderr") if isinstance(value[name], str)]
    gap = "A part of the output was dropped. Filter it, or send it to a file and read that."
    return ToolResult(
        value | {name: final_text(value[name]) for name in streams},
        partial=gap if value.get("dropped_bytes") else "",
    )


class _Converter:
    """Converts values to JSON's own types, and collects what JSON cannot hold."""

    def __init__(self, directory: Path | None) -> None:
        self.images: list[ImagePart] = []
        self.paths: list[Path] = []
        self.gap = ""
        self._directory = directory
        self._descriptions: dict[Image, str] = {}

    def convert(self, value: Any) -> Any:
        """Keys are masked value by value, before quoting or escaping can disguise one."""
        match value:
            case None | bool():
                return value
            case str():
                return clean_text(value)
            case int() | float() | Decimal():
                return _number(value)
            case Mapping():
                return {self._key(key): self.convert(item) for key, item in value.items()}
            case list() | tuple() | Set() | deque() | ValuesView():
                return [self.convert(item) for item in value]
            case File():
                return self._file(value)
            case Image():
                return self._descriptions.get(value) or self._image(value)
            case bytes() | bytearray() | memoryview():
                return self._bytes(bytes(value))
        return self.convert(self._to_containers(value))

    def _key(self, key: object) -> str:
        plain = self.convert(key)
        return plain if isinstance(plain, str) else to_json(plain)

    def _to_containers(self, value: Any) -> object:
        """Converts an iterator, dataclass or other object to containers. Bytes stay bytes."""
        if isinstance(value, Iterator):  # It may have no end.
            items = list(islice(value, MAX_ITEMS + 1))
            if len(items) > MAX_ITEMS:
                self.gap = f"Only the first {MAX_ITEMS:,} items were taken. Ask for fewer."
            return items[:MAX_ITEMS]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        from pydantic import BaseModel
        from pydantic_core import to_jsonable_python

        if isinstance(value, BaseModel):
            return value.model_dump(by_alias=True)
        return to_jsonable_python(value, fallback=str)

    def _bytes(self, data: bytes) -> str:
        if image_type(data):
            return str(self.convert(Image(data)))
        with suppress(UnicodeDecodeError):  # Such as a program's output.
            if b"\0" not in data:
                return clean_text(data.decode())
        return f"[{len(data):,} bytes of binary data, left out]"

    def _file(self, file: File) -> str:
        data = clean_text(file.data).encode() if isinstance(file.data, str) else file.data
        self._save(data, file.name)
        return f"[{clean_text(file.name)}: {len(data):,} bytes, saved for the user]"

    def _image(self, image: Image) -> str:
        media_type = image_type(image.data) or ""
        name = clean_text(image.name)
        suffix = "" if Path(name).suffix else f".{media_type.removeprefix('image/')}"
        self._save(image.data, name + suffix)
        outcome = self._show(Image(image.data, name))
        description = f"[{name}: {media_type}, {len(image.data):,} bytes{outcome}]"
        self._descriptions[image] = description
        return description

    def _show(self, image: Image) -> str:
        """Add the image to those for the model, or say why it is left out."""
        if len(self.images) == MAX_IMAGES:
            return f", left out: a result may have {MAX_IMAGES} images at most"
        try:
            self.images.append(image_part(image))
        except ToolError as error:
            return f", left out: {error}"
        return ""

    def _save(self, data: bytes, name: str) -> None:
        """Each file gets a new directory, so that it keeps its name and replaces nothing."""
        if not self._directory:
            return
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = Path(tempfile.mkdtemp(prefix="", dir=self._directory), _file_name(name))
            path.write_bytes(data)
        except OSError as error:
            raise ToolError(f"The call ran, but {name} was not saved: {error.strerror}.") from None
        self.paths.append(path)


def _number(number: int | float | Decimal) -> int | float | str | None:
    if isinstance(number, Decimal):
        if not math.isfinite(number):
            return str(number) if number.is_finite() else None
        number = exact_number(number)
    if not isinstance(number, LongDecimal):
        # This makes a plain number of an enum member, or of one of numpy's.
        number = int(number) if isinstance(number, int) else float(number)
    if isinstance(number, float) and not math.isfinite(number):
        return None
    digits = repr(number)
    masked = redact(digits)
    return number if masked == digits else masked


def _file_name(name: str) -> str:
    """A name that chooses no directory, and is safe to paste into a shell."""
    last = re.split(r"[/\\]", redact(name))[-1]
    path = Path(_NOT_IN_A_FILE_NAME.sub("_", last).lstrip(".-") or "file")
    return path.stem[:_MAX_STEM_CHARACTERS] + path.suffix[:10]
