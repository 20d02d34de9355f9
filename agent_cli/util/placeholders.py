"""Fills the `{column}` placeholders of a prompt or a file name from a record."""

import json
import re
import unicodedata

from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, suggest

_BRACES = re.compile(r"\{(?P<escaped>\{[^{}]*\})\}|\{(?P<name>[^{}\n]+)\}")
# Text in braces is meant as a column if it has a letter, and no sign of JSON or of code.
_COLUMN_NAME = re.compile(r"(?=.*[^\W\d])[^\"':,;|=\\]+")


class UnknownColumnError(Exception):
    """A placeholder names a column that the record lacks. The message follows "Line N"."""


@quick_dataclass
class Filled:
    """A template with its placeholders filled in."""

    text: str
    used_record: bool
    """False if the template names no column."""


def fill(template: str, record: Json) -> Filled:
    """Fill in the placeholders in one pass, so that a value is never taken for a placeholder."""
    by_normalized_name = {_normalize(column): column for column in reversed(record)}
    used_columns = []

    def replace(braces: re.Match[str]) -> str:
        if braces["escaped"]:
            return braces["escaped"]
        name = braces["name"]
        column = name if name in record else by_normalized_name.get(_normalize(name))
        if column:
            used_columns.append(column)
            return as_text(record[column])
        if _COLUMN_NAME.fullmatch(name):
            raise UnknownColumnError(
                f"has no column '{one_line(name, 60)}'. {suggest(name, record)} "
                f"For the braces themselves, write {{{braces[0]}}}."
            )
        return braces[0]

    text = _BRACES.sub(replace, template)
    return Filled(text, used_record=bool(used_columns))


def fill_some(template: str, record: Json) -> str:
    """A template in which these placeholders are filled in, and the others still stand."""

    def replace(braces: re.Match[str]) -> str:
        if braces["name"] not in record:
            return braces[0]
        return re.sub(r"\{[^{}]*\}", r"{\g<0>}", as_text(record[braces["name"]]))

    return _BRACES.sub(replace, template)


def placeholders_in(template: str) -> list[str]:
    names = (braces["name"] for braces in _BRACES.finditer(template))
    return [name for name in names if name and _COLUMN_NAME.fullmatch(name)]


def has_placeholder(template: str) -> bool:
    return bool(placeholders_in(template))


def as_text(value: object) -> str:
    """A string as it is, nothing for null, and any other value as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _normalize(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
