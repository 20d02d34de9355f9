"""Reads dates and timestamps, and finds out whether the day or the month comes first."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from agent_cli.sources.databases.data.loading.reading import (
    Reading,
    matches,
    prints_as_written,
    shown,
)
from agent_cli.sources.databases.statements import literal

_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = "day first", "month first", "year first"
_ORDERS = (_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST)

# A cast reads ISO 8601 more quickly than strptime, so these patterns stand in for formats.
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_TIME = rf"{_ISO_DATE}[ T]\d\d:\d\d(?::\d\d(?:\.\d{{1,9}})?)?"
_ISO_ZONED = rf"{_ISO_DATE}[ T]\d\d:\d\d:\d\d(?:\.\d{{1,9}})?(?:Z|[-+]\d\d(?::?\d\d)?)"
_ISO_TYPES = {_ISO_DATE: "DATE", _ISO_TIME: "TIMESTAMP", _ISO_ZONED: "TIMESTAMPTZ"}

_TIME = r"(?:(?P<gap>,? )\d\d?:\d\d(?P<seconds>:\d\d)?(?P<half> ?[AaPp][Mm])?)?"
_IN_DIGITS = re.compile(
    rf"(?P<first>\d{{4}}|\d\d?)(?P<mark>[-/.])\d\d?(?P=mark)(?P<year>\d{{4}}|\d\d?){_TIME}", re.A
)
_MONTH = "(?P<month>[A-Za-z]{3,9})"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAME_SECOND = re.compile(rf"\d\d?(?P<a>[- /]){_MONTH}(?P<b>[- /]|, ){_YEAR}{_TIME}", re.A)
_NAME_FIRST = re.compile(rf"{_MONTH}(?P<a>[- /])\d\d?(?P<b>[- /]|, ){_YEAR}{_TIME}", re.A)
_DIRECTIVES = {"%Y": r"\d{4}", "%y": r"\d\d", "%b": "[A-Za-z]{3}", "%B": "[A-Za-z]{4,9}"}

_Parsed = tuple[str, datetime]
"""The format that a text has, and its value."""


def is_date(text: str) -> bool:
    return any(_parse(text, order) for order in _ORDERS)


def read_dates(texts: Collection[str]) -> Reading | None:
    """The reading of these cells, or None if some are no dates."""
    fitting = {order: dates for order in _ORDERS if (dates := _parse_all(texts, order))}
    if not fitting:
        if not all(map(is_date, texts)):
            return None
        return Reading(warning="It stays text, because its dates mix day first and month first.")
    formats = {order: sorted({form for form, _ in dates}) for order, dates in fitting.items()}
    if _DAY_FIRST in formats and _has_only_dots(formats[_DAY_FIRST]):
        fitting = {_DAY_FIRST: fitting[_DAY_FIRST]}  # No country writes dots with the month first.
    order = next(iter(fitting))
    sql_type = _type_for(formats[order])
    if not sql_type:
        return Reading(warning="It stays text, because only some of its times have a time zone.")
    value, *others = dict.fromkeys(_value_sql(formats[each], sql_type) for each in fitting)
    for text, *readings in zip(texts, *fitting.values(), strict=True):
        if len({date for _, date in readings}) > 1:
            forms = {each: form for each, (form, _) in zip(fitting, readings, strict=True)}
            return _ambiguous(text, forms, [value, *others])
    if others:
        value = (
            f"CASE WHEN {' AND '.join(f'{value} = {other}' for other in others)} THEN {value} END"
        )
    has_short_years = any("%y" in form for form in formats[order])
    return Reading(
        type=sql_type,
        value=value,
        note=f"The file has the {order}." if len(fitting) == 1 else "",
        warning="Its years have two digits, and are read as 1969 to 2068." * has_short_years,
    )


def _parse_all(texts: Collection[str], order: str) -> list[_Parsed]:
    dates = []
    for text in texts:
        if not (date := _parse(text, order)):
            return []
        dates.append(date)
    return dates


def _parse(text: str, order: str) -> _Parsed | None:
    with suppress(ValueError):
        for pattern in _ISO_TYPES:
            if re.fullmatch(pattern, text, re.ASCII):
                return pattern, datetime.fromisoformat(text)
        if form := _format_of(text, order):
            return form, datetime.strptime(text, form)
    return None


def _format_of(text: str, order: str) -> str:
    """The format for strptime that the text would have in this order. Empty if there is none."""
    if match := _IN_DIGITS.fullmatch(text):
        date = match["mark"].join(_parts_in_digits(match, order))
    elif match := _NAME_SECOND.fullmatch(text) or _NAME_FIRST.fullmatch(text):
        month = "%b" if len(match["month"]) == 3 else "%B"
        first, second = ("%d", month) if text[0].isdigit() else (month, "%d")
        date = f"{first}{match['a']}{second}{match['b']}{_year_directive(match['year'])}"
    else:
        return ""
    if not date or not match["gap"]:
        return date
    half = match["half"] or ""
    time = f"{'%I' if half else '%H'}:%M{':%S' if match['seconds'] else ''}"
    return f"{date}{match['gap']}{time}{half[:-2]}{'%p' if half else ''}"


def _parts_in_digits(match: re.Match[str], order: str) -> list[str]:
    if len(match["first"]) == 4:
        return ["%Y", "%m", "%d"]
    is_padded = bool(re.match(r"\d\d\D\d\d\D\d\d", match[0]))
    if match["mark"] == "." and len(match["year"]) < 4 and not is_padded:
        return []  # A version, such as 1.2.10.
    if order == _YEAR_FIRST:
        return ["%y", "%m", "%d"] if is_padded and len(match["year"]) == 2 else []
    day_and_month = ["%d", "%m"] if order == _DAY_FIRST else ["%m", "%d"]
    return [*day_and_month, _year_directive(match["year"])]


def _year_directive(year: str) -> str:
    return "%Y" if len(year) == 4 else "%y"


def _has_only_dots(formats: list[str]) -> bool:
    day_first = [form for form in formats if re.match("%d.%m", form)]
    return bool(day_first) and all(form.startswith("%d.") for form in day_first)


def _type_for(formats: list[str]) -> str:
    """Empty if no one type holds them all."""
    if _ISO_ZONED in formats:
        return "TIMESTAMPTZ" if len(formats) == 1 else ""
    return "TIMESTAMP" if any(":" in form for form in formats) else "DATE"


def _value_sql(formats: list[str], sql_type: str) -> str:
    if formats == [_ISO_DATE]:
        date = "try_cast(cell AS DATE)"
        return f"CASE WHEN strlen(cell) = 10 AND {prints_as_written(date)} THEN {date} END"
    branches = []
    for form in formats:
        if form in _ISO_TYPES:
            pattern, date = form, "cell"
        else:
            pattern = re.sub("%.", _directive_pattern, form.replace(".", "[.]"))
            date = f"try_strptime(cell, {literal(form)})"
        branches.append(f"WHEN {matches(pattern)} THEN try_cast({date} AS {sql_type})")
    return f"CASE {' '.join(branches)} END"


def _directive_pattern(directive: re.Match[str]) -> str:
    return "[AaPp][Mm]" if directive[0] == "%p" else _DIRECTIVES.get(directive[0], r"\d\d?")


def _ambiguous(example: str, formats: dict[str, str], values: list[str]) -> Reading:
    fits_all = " AND ".join(f"{value} IS NOT NULL" for value in values)
    choices = " or ".join(f"{literal(form)} ({order})" for order, form in formats.items())
    return Reading(
        value=f"CASE WHEN {fits_all} THEN cell END",
        warning=(
            f"It stays text, because dates such as {shown(example)} can be read in more than one "
            f"way. Ask the user which, and use strptime() with {choices}."
        ),
    )
