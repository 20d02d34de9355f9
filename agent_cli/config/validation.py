"""Checks a table from the config against a dataclass."""

from dataclasses import MISSING, fields
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from agent_cli.errors import UsageError
from agent_cli.text import suggest

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Shape = TypeVar("Shape", bound="DataclassInstance")


def parse_table(shape: type[Shape], table: object, where: str) -> Shape:
    """Build the dataclass, or raise a UsageError that names the key. No value is quoted."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table of settings.")
    known = {field.name: field for field in fields(shape)}
    for key in table:
        if key not in known:
            raise UsageError(f"Unknown key '{key}' in {where}. {suggest(key, known)}")
    for key, field in known.items():
        if key not in table and field.default is field.default_factory is MISSING:
            raise UsageError(f"Add '{key}' to {where}: it is required.")
    return shape(**{key: _checked(shape, key, value, where) for key, value in table.items()})


def _checked(shape: type, key: str, value: object, where: str) -> Any:
    try:
        return _adapter(shape, key).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, [key, *first["loc"]]))
        raise UsageError(f"Fix '{key}' in {where}: {first['msg']}.") from None


@cache
def _adapter(shape: type, key: str) -> TypeAdapter[Any]:
    """One for each key in use, which costs less at start-up than one for the whole class."""
    hint: Any = next(field.type for field in fields(shape) if field.name == key)
    return TypeAdapter(hint, config=getattr(shape, "__pydantic_config__", None))
