"""Reads numbers as people write them: with local marks, signs, currencies and percent."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from decimal import Decimal

from agent_cli.sources.databases.data.loading.reading import (
    Reading,
    matches,
    prints_as_written,
    shown,
)
from agent_cli.sources.databases.statements import literal

_MAX_DIGITS = 38
_MAX_QUICK_DIGITS = 18
"""DuckDB keeps these in 64 bits."""
_MAX_EXACT_SCALE = 10
"""More decimals than any money has. They come from printing a float."""
_FLOAT_DIGITS = 17
_MANY_NUMBERS = 5

_CURRENCY_CODES = (
    "AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KRW "
    "MXN MYR NGN NOK NZD PHP PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
_UNIT = (
    r"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[€£¥₹₺₽₩₪₫₴₦₱฿円元%]|kr\.?|zł|Kč|Ft|TL|lei|Fr\.|Rs\.?|руб\.?|"
    + _CURRENCY_CODES.replace(" ", "|")
)
_UNITS_WITH_A_POINT = {"$", "US$", "£", "¥", "₹"}
_SPACES = " \u00a0\u202f\u2009"
_SPACE = f"[{_SPACES}]*"
_MINUS = "[-−–]"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>{_MINUS}|\+)?{_SPACE}(?P<before>{_UNIT})?{_SPACE}"
    rf"(?P<inner>{_MINUS}|\()?(?P<body>[.,]?\d(?:[\d.,'’{_SPACES}]*\d)?)"
    rf"(?P<exponent>[eE][-+]?\d{{1,3}})?{_SPACE}(?P<after>{_UNIT})?(?P<close>\)|-)?",
    re.ASCII,
)
_TELEPHONE = re.compile(r"\+[\d ]{7,}")
_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass(frozen=True)
class _Number:
    """A cell, as it reads with one decimal mark."""

    whole: str
    fraction: str
    exponent: str
    group_mark: str
    unit: str
    signs: str
    """Whatever it has of a sign before, a minus behind, and brackets."""

    @property
    def value(self) -> Decimal:
        sign = "-" if self.signs.strip("+") else ""
        percent = -2 if self.unit == "%" else 0
        exponent = int(self.exponent[1:] or 0) + percent
        return Decimal(f"{sign}{self.whole}.{self.fraction}e{exponent}")


def possible_values(text: str) -> set[Decimal]:
    """What the text means with either decimal mark. Empty if it is no number."""
    return {number.value for mark in ".," if (number := _parse(text, mark))}


def read_numbers(texts: Collection[str], usual_mark: str, comma_separated: bool) -> Reading | None:
    """The reading of these cells, or None if some are no numbers.

    `usual_mark` is the decimal mark that the rest of the table proves, if it proves one.
    """
    parsed = {mark: _parse_all(texts, mark) for mark in ".,"}
    fitting = {mark: numbers for mark, numbers in parsed.items() if numbers}
    if not fitting:
        return _mixed_marks(texts)
    if any(_TELEPHONE.fullmatch(text) for text in texts):
        return Reading()
    numbers = next(iter(fitting.values()))
    units = sorted({number.unit for number in numbers if number.unit or number.value})
    if len(named := [unit for unit in units if unit]) > 1 or units == ["", "%"]:
        mixed = " and ".join(named) if len(named) > 1 else "percentages and plain numbers"
        return Reading(warning=f"It stays text, because it mixes {mixed}, which cannot be added.")
    if len(fitting) == 1:
        (mark,) = fitting
        return replace(_reading(numbers, mark), decimal_mark=mark)
    marked = next((text for text in texts if re.search(r"\d[.,]\d", text)), None)
    if marked is None:
        return _reading(numbers, ".")
    if usual_mark:
        mark, reason = usual_mark, "as the other columns show"
    elif _UNITS_WITH_A_POINT.intersection(units):
        mark, reason = ".", f"as is usual with {named[0]}"
    elif comma_separated and not any("," in text for text in texts):
        mark, reason = ".", "since commas separate the cells"
    elif comma_separated and _counts_past_a_thousand(texts):
        mark, reason = ".", "since commas separate the cells, and smaller numbers have none"
    else:
        return _ambiguous(marked, fitting)
    reading = _reading(fitting[mark], mark)
    (value,) = (number.value for number in _parse_all([marked], mark))
    return replace(reading, note=f"{shown(marked)} is read as {value}, {reason}. {reading.note}")


def _counts_past_a_thousand(texts: Collection[str]) -> bool:
    """Whether numbers such as 776 stand among many such as 1,158, where decimals would be odd."""
    has_hundreds = any(re.fullmatch(r"\d{3}", text) for text in texts)
    with_commas = sum("," in text for text in texts)
    has_points = any("." in text for text in texts)
    return has_hundreds and with_commas >= _MANY_NUMBERS and not has_points


def _parse_all(texts: Collection[str], mark: str) -> list[_Number]:
    numbers = []
    for text in texts:
        if not (number := _parse(text, mark)):
            return []
        numbers.append(number)
    return numbers


def _parse(text: str, mark: str) -> _Number | None:
    match = _NUMBER.fullmatch(text)
    if not match or (match["before"] and match["after"]):
        return None
    signs = "".join(match[part] or "" for part in ("open", "sign", "inner", "close"))
    if signs not in ("", "+", "-", "−", "–", "()"):
        return None
    whole, has_mark, fraction = match["body"].partition(mark)
    group_mark = next((character for character in whole if not character.isdigit()), "")
    if has_mark and not fraction.isdigit():
        return None
    if whole and not re.fullmatch(_whole_pattern([group_mark]), whole):
        return None
    exponent = match["exponent"] or ""
    if exponent and not has_mark and exponent[1].isdigit():  # A code, such as 12E3.
        return None
    unit = match["before"] or match["after"] or ""
    return _Number(whole.replace(group_mark, ""), fraction, exponent, group_mark, unit, signs)


def _whole_pattern(group_marks: Collection[str]) -> str:
    """Digits with no leading zero, which would make them a code."""
    forms = ["0", r"[1-9]\d*"]
    forms += [rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in sorted(group_marks) if mark]
    if "," in group_marks:
        forms.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # Lakhs and crores.
    return f"(?:{'|'.join(forms)})"


def _reading(numbers: list[_Number], mark: str) -> Reading:
    unit = max(number.unit for number in numbers)
    scale = max(len(number.fraction) for number in numbers)
    sql_type = _type_for(numbers, spare_scale=2 if unit == "%" else 0)
    if not sql_type:
        return Reading(warning=f"It stays text, because it has over {_MAX_DIGITS} digits.")
    is_float = sql_type == "DOUBLE"
    digits = "cell"
    if mark != "." or any(
        each.group_mark or each.unit or each.signs.strip("+-") for each in numbers
    ):
        digits = _digits_sql(mark, unit)
    if unit == "%":
        written = "DOUBLE" if is_float else f"DECIMAL({_MAX_DIGITS - 2}, {scale})"
        digits = f"try_cast({digits} AS {written}) {'/ 100' if is_float else '* 0.01'}"
    value = f"try_cast({digits} AS {sql_type})"
    fits = matches(_pattern(numbers, mark, is_float))
    if digits == "cell" and not is_float and all(len(each.fraction) == scale for each in numbers):
        fits = f"{prints_as_written(value)} OR {fits}"
    if digits == "cell" and any(number.signs == "-" for number in numbers):
        # The minus may stand behind the digits.
        value = f"coalesce({value}, try_cast({_digits_sql(mark, unit)} AS {sql_type}))"
    notes = ["It has decimal commas."] if mark == "," and scale else []
    if unit and unit != "%":
        notes.append(f"In {unit}.")
    if any(number.signs == "()" for number in numbers):
        notes.append("Numbers in brackets are negative.")
    if is_float and max(map(_significant_digits, numbers)) > _FLOAT_DIGITS:
        notes.append(f"It is rounded to {_FLOAT_DIGITS} digits.")
    return Reading(
        type=sql_type,
        value=f"CASE WHEN {fits} THEN {value} END",
        note=" ".join(notes),
        warning="It holds percentages as fractions, so 0.1 is 10%." if unit == "%" else "",
    )


def _type_for(numbers: list[_Number], spare_scale: int) -> str:
    """The narrowest exact type, or DOUBLE for what was a float. Empty if none holds them."""
    scale = max(len(number.fraction) for number in numbers)
    digits = max(len(number.whole) for number in numbers) + scale
    were_floats = scale > _MAX_EXACT_SCALE and (
        max(map(_significant_digits, numbers)) <= _FLOAT_DIGITS or digits > _MAX_DIGITS - 2
    )
    if were_floats or any(number.exponent for number in numbers):
        return "DOUBLE"
    if digits + spare_scale > _MAX_DIGITS:
        return ""
    is_quick = digits + spare_scale <= _MAX_QUICK_DIGITS
    if scale + spare_scale == 0:
        return "BIGINT" if is_quick else "HUGEINT"
    return f"DECIMAL({_MAX_QUICK_DIGITS if is_quick else _MAX_DIGITS},{scale + spare_scale})"


def _significant_digits(number: _Number) -> int:
    return len((number.whole + number.fraction).strip("0"))


def _pattern(numbers: list[_Number], mark: str, is_float: bool) -> str:
    """It takes numbers like these: no new mark, unit or kind of sign, and no more decimals."""
    body = _whole_pattern({number.group_mark for number in numbers})
    if is_float:
        body = rf"(?:{body}|{body}?[{mark}]\d+)(?:[eE][-+]?\d{{1,3}})?"
    elif scale := max(len(number.fraction) for number in numbers):
        body = rf"(?:{body}|{body}?[{mark}]\d{{1,{scale}}})"
    signs = {number.signs for number in numbers}
    sign = "".join(sorted(each for each in signs if len(each) == 1 and each != "-"))
    unit = max(number.unit for number in numbers)
    escaped = re.sub(r"[$.]", r"[\g<0>]", unit)
    front = f"(?:{escaped}{_SPACE})?" if unit else ""
    back = f"(?:{_SPACE}{escaped})?" if unit else ""
    forms = [f"(?:[-{sign}]{_SPACE})?{front}{body}{back}"]
    if signs - {""}:
        forms += [f"{front}[-{sign}]{body}", f"{front}{body}{back}-"]
    if "()" in signs:
        forms += [rf"\({_SPACE}{front}{body}{back}{_SPACE}\)", rf"{front}\({body}\)"]
    pattern = "|".join(forms)
    if unit == "%":  # Without its sign, only a zero means the same.
        return f"0|{pattern.replace(back, f'{_SPACE}%').replace(front, '')}|%{_SPACE}-?{body}"
    return pattern


def _digits_sql(mark: str, unit: str) -> str:
    """SQL for the text of `cell` in the plain form that a cast takes."""
    bare = f"replace(cell, {literal(unit)}, '')" if unit else "cell"
    digits = f"regexp_replace({bare}, '^[-−–+(]|[-)]$', '', 'g')"
    digits = f"regexp_replace({digits}, '^[^0-9{mark}]+|[^-+0-9eE{mark}]', '', 'g')"
    is_negative = r"regexp_matches(cell, '^[^0-9]*[-−–(]|-$')"
    return f"if({is_negative}, '-', '') || replace({digits}, ',', '.')"


def _ambiguous(example: str, fitting: dict[str, list[_Number]]) -> Reading:
    fits_both = " AND ".join(
        matches(_pattern(numbers, mark, is_float=False)) for mark, numbers in fitting.items()
    )
    written = "," if "," in example else "."
    return Reading(
        value=f"CASE WHEN {fits_both} THEN cell END",
        warning=(
            f"It stays text, because it can be read in two ways: in {shown(example)} the "
            f"{_MARK_NAMES[written]} may be a thousands mark or a decimal mark. Ask the user "
            "which, and convert it with replace() and a cast to DECIMAL."
        ),
    )


def _mixed_marks(texts: Collection[str]) -> Reading | None:
    """Text with its reason, if each cell is a number but no one decimal mark fits all."""
    if not all(map(possible_values, texts)):
        return None
    comma, point = (next(text for text in texts if not _parse(text, mark)) for mark in ".,")
    return Reading(
        warning="It stays text, because it mixes decimal points and decimal commas, "
        f"as in {shown(point)} and {shown(comma)}."
    )
