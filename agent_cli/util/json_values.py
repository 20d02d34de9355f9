"""Reads and writes JSON without changing a number's value."""

import json
import math
import os
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, ClassVar, NoReturn, Self

from agent_cli.util.text import fix_surrogates

Json = dict[str, Any]

_NUMBER_TYPES = frozenset({int, float, bool, type(None)})
_PLAIN_TYPES = _NUMBER_TYPES | {str}
_CHARACTERS_PER_ITEM = 4
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_FLOAT_DIGITS = 15
# The standard encoder writes no number as it is told to, so digits pass it as a marked string.
_MARK = f"number-{os.urandom(12).hex()}:"
_MARKED = re.compile(f'"{_MARK}([^"]+)"')


class LongDecimal(float):
    """A number that a float would round. `str`, `repr` and `to_json` give all of its digits.

    It is a float, so that code which only computes with it need not know of it.
    """

    _digits: str
    is_in_use: ClassVar[bool] = False
    """Most runs never make one, and so need not search each value for one."""

    def __new__(cls, digits: str) -> Self:
        LongDecimal.is_in_use = True
        number = super().__new__(cls, digits)
        number._digits = digits
        return number

    def __repr__(self) -> str:
        return self._digits

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._digits,)


def exact_number(number: Decimal) -> int | float:
    """The number as one of JSON's types, with no digit lost. ValueError if it is not finite."""
    if not number.is_finite():
        raise ValueError(f"{number} is not a JSON value")
    digits = str(number)
    return int(number) if digits.lstrip("-").isdigit() else _parse_float(digits)


def with_decimals(value: Any) -> Any:
    """The value with a Decimal for each LongDecimal, for a library that knows only those."""
    return _map_long_numbers(value, Decimal)


def has_long_decimals(value: object) -> bool:
    """Whether a library that knows only floats would round a number in it."""
    found: list[str] = []
    _map_long_numbers(value, found.append)
    return bool(found)


def parse_json(text: str) -> Any:
    """Parse JSON into a value that can be written as JSON and UTF-8 again. Raises ValueError."""
    try:
        value = _decode(fix_surrogates(text))
        if _ESCAPED_SURROGATE.search(text):  # It may be half of a pair.
            return _decode(fix_surrogates(to_json(value)))
        return value
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def to_json(
    value: object,
    *,
    indent: int | None = None,
    compact: bool = False,
    sort_keys: bool = False,
    default: Callable[[Any], Any] | None = None,
) -> str:
    """Like `json.dumps`, but it keeps long decimals and other scripts' letters, and refuses NaN."""

    def marked(value: object) -> Any:
        return _map_long_numbers(value, _MARK.__add__)

    def convert(unknown: object) -> Any:
        if isinstance(unknown, Decimal):
            return marked(unknown)
        return marked(default(unknown)) if default else json.JSONEncoder().default(unknown)

    text = json.dumps(
        marked(value) if LongDecimal.is_in_use else value,
        ensure_ascii=False,
        allow_nan=False,
        indent=indent,
        separators=(",", ":") if compact else None,
        sort_keys=sort_keys,
        default=convert,
    )
    return _MARKED.sub(r"\1", text) if _MARK in text else text


def json_size(value: object, limit: int) -> int:
    """Roughly the length of the value's JSON. It stops counting once that is past the limit."""
    size = 0
    waiting = [value]
    while waiting and size <= limit:
        item = waiting.pop()
        if isinstance(item, dict):
            size += _CHARACTERS_PER_ITEM * len(item)
            waiting += [*item, *item.values()]
        elif isinstance(item, list | tuple | set | frozenset):
            size += _CHARACTERS_PER_ITEM * len(item)
            if not _NUMBER_TYPES.issuperset(map(type, item)):
                waiting += item
        elif isinstance(item, str):
            size += len(item)
    return size


def _map_long_numbers(value: Any, change: Callable[[str], object]) -> Any:
    """A copy in which `change` has replaced the digits of each LongDecimal and Decimal."""
    if isinstance(value, dict):
        if not _PLAIN_TYPES.issuperset(map(type, value.values())):
            return {key: _map_long_numbers(item, change) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        if not _PLAIN_TYPES.issuperset(map(type, value)):
            return [_map_long_numbers(item, change) for item in value]
    elif isinstance(value, LongDecimal | Decimal):
        return change(str(value)) if math.isfinite(value) else float(value)
    return value


def _parse_float(digits: str) -> float:
    number = float(digits)
    if len(digits) <= _FLOAT_DIGITS and "e" not in digits.lower():
        return number
    if not math.isfinite(number):
        raise ValueError(f"{digits[:30]} is too large for a number")
    try:
        return number if Decimal(repr(number)) == Decimal(digits) else LongDecimal(digits)
    except ArithmeticError:
        raise ValueError(f"the exponent of {digits[:30]} is too large") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


_decode = json.JSONDecoder(parse_float=_parse_float, parse_constant=_refuse, strict=False).decode
