"""Checks a table from the config against a dataclass."""

from dataclasses import fields
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from agent_cli.errors import UsageError
from agent_cli.text import suggest

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from pydantic import TypeAdapter

Shape = TypeVar("Shape", bound="DataclassInstance")


def parse_table(shape: type[Shape], table: object, where: str) -> Shape:
    """Build the dataclass, or raise a UsageError that names the key. No value is quoted."""
    from pydantic import ValidationError

    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table of settings.")
    known = [field.name for field in fields(shape)]
    for key in table:
        if key not in known:
            raise UsageError(f"Unknown key '{key}' in {where}. {suggest(key, known)}")
    try:
        parsed: Shape = _adapter(shape).validate_python(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UsageError(f"Fix '{key}' in {where}: {first['msg']}.") from None
    return parsed


@cache
def _adapter(shape: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(shape)
