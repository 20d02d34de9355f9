"""A rule's tests of arguments, as in `refund(cents<=1000, currency=EUR)`."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from decimal import Decimal

_NAME = r"[A-Za-z_][\w-]*(?:\.[\w-]+)*"
_CONDITION = rf"({_NAME})\s*([<>]=?|[!=]?=)\s*(.*)"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?"
_COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Condition:
    name: str
    """The argument. Dots lead into an object, as in `body.amount`."""
    comparison: str
    value: str

    def argument(self, arguments: Mapping[str, Any]) -> object:
        """What the condition tests, or None if it is missing."""
        if self.name in arguments:
            return arguments[self.name]
        found: object = arguments
        for key in self.name.split("."):
            found = found.get(key) if isinstance(found, Mapping) else None
        return found

    def test(self, given: object, *, is_text: bool, restricts: bool) -> bool | None:
        """None if the argument is of another type. `is_text` if its schema says so."""
        quoted = re.fullmatch(r"""(["'])(.*)\1""", self.value)
        if self.comparison == "=" and (is_text or quoted or not _is_literal(self.value)):
            pattern = quoted[2] if quoted else self.value
            return _fits(given, pattern, restricts) if isinstance(given, str) else None
        if self.value.lower() in ("true", "false"):
            return given == (self.value.lower() == "true") if isinstance(given, bool) else None
        number = _number(given)
        if number is None:
            return None
        return bool(_COMPARISONS[self.comparison](number, type(number)(self.value)))


def parse_conditions(pattern: str) -> list[Condition]:
    """Empty if the pattern tests no argument. Raises ValueError if it does so wrongly."""
    conditions = []
    for text in re.split(rf"\s*,\s*(?={_NAME}\s*[<>=!])", pattern):
        match = re.fullmatch(_CONDITION, text)
        if not match:
            return []
        name, comparison, value = match.groups()
        if comparison not in _COMPARISONS or value.startswith(("<", ">", "=")):
            raise ValueError("compare with =, <, <=, > or >=")
        if comparison != "=" and not re.fullmatch(_NUMBER, value):
            raise ValueError(f"put a plain number after {comparison}, such as 1000 or 9.99")
        if not value:
            raise ValueError('put a value after =, or "" for empty text')
        conditions.append(Condition(name, comparison, value))
    return conditions


def wildcard_match(text: str, pattern: str) -> bool:
    """Whether the whole text fits a pattern in which only `*` is special."""
    from fnmatch import fnmatchcase

    return fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))


def _is_literal(value: str) -> bool:
    return value.lower() in ("true", "false") or bool(re.fullmatch(_NUMBER, value))


def _fits(text: str, pattern: str, restricts: bool) -> bool:
    """One text may hold several addresses. Any one restricts, and a list is never allowed."""
    if restricts:
        parts = re.split(r"[\s,;<>]+", text) if "@" in pattern else []
        spellings = [text, text.strip(), *parts]
        return any(wildcard_match(each.casefold(), pattern.casefold()) for each in spellings)
    hides_another = "@" in pattern and text.count("@") > pattern.count("@")
    return wildcard_match(text, pattern) and not hides_another


def _number(given: object) -> "Decimal | None":
    from decimal import Decimal

    if isinstance(given, bool) or not isinstance(given, int | float | Decimal):
        return None
    number = Decimal(str(given) if isinstance(given, float) else given)
    return number if number.is_finite() else None
