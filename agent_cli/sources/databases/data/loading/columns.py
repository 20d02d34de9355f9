"""Chooses how to read each column, from samples of its cells."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agent_cli.sources.databases.data.loading.dates import is_date, read_dates
from agent_cli.sources.databases.data.loading.numbers import possible_values, read_numbers
from agent_cli.sources.databases.data.loading.reading import Reading, shown

_MISSING = re.compile(
    r"n/?a|n\.a\.?|nan|null|none|\\N|[-–—]{1,3}|\.{1,3}|…|[:x/?]|\*{1,4}|\[[a-z]\]|k\. ?a\."
    r"|n\.?d\.?|#(n/a|nv|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!)",
    re.IGNORECASE,
)
_CODE = re.compile(r"0\d+")
_GUARDED_CODE = re.compile(r'^="([^"]*)"$')
"""How an export keeps Excel from dropping the zeros of a code."""
# Under such a heading, 1.10 is not 1.1, and 912 345 678 is no amount.
_HEADING_OF_CODES = re.compile(
    r"(.*[\W_])?(version|release|section|chapter|clause|code|id|sku|ip|(tele)?phone|tel|mobile|fax"
    r"|zip|postcode|iban|isbn)([\W_](no|nr|number|address))?\.?",
    re.IGNORECASE,
)
_HEADING_OF_DATES = re.compile(r"(?!.*to.date)(.*[\W_])?(date|datum|fecha|tarih)", re.IGNORECASE)
_DAY_NUMBER = re.compile(r"[2-5]\d{4}([.,]\d+)?")
_DAY_NUMBERS = (
    "It seems to hold a spreadsheet's numbers of days. DATE '1899-12-30' + floor(x)::INT gives "
    "their dates."
)
_MAX_QUOTED_CELLS = 3
_OTHER = "０１２３４５６７８９．，－＋／٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹٫٬"
"""The digits and marks of East Asian and Arabic text."""
_ASCII = "0123456789.,-+/01234567890123456789.,"
_TO_ASCII = str.maketrans(_OTHER, _ASCII)


@dataclass
class Sample:
    """The first cells of a column, and later ones that did not fit their reading."""

    heading: str
    cells: Counter[str] = field(default_factory=Counter)
    hint: Reading = field(default_factory=Reading)
    """What the file's own format says of the column. Any type but VARCHAR settles it."""


def is_missing(text: str) -> bool:
    """Whether the text stands for no value, when it is among numbers or dates."""
    return bool(_MISSING.fullmatch(text))


def kind_of(text: str) -> str:
    """`number`, `date` or `text`, or nothing for a cell with no value."""
    if not text or is_missing(text):
        return ""
    text = text.translate(_TO_ASCII)
    return "number" if possible_values(text) else "date" if is_date(text) else "text"


def choose_readings(samples: Sequence[Sample], *, comma_separated: bool) -> list[Reading]:
    readings = [_choose(sample, "", comma_separated) for sample in samples]
    marks = {reading.decimal_mark for reading in readings} - {""}
    if len(marks) != 1:
        return readings
    (mark,) = marks
    return [
        _choose(sample, mark, comma_separated) if _is_in_doubt(reading) else reading
        for sample, reading in zip(samples, readings, strict=True)
    ]


def _is_in_doubt(reading: Reading) -> bool:
    return not reading.decimal_mark and bool(reading.note or reading.warning)


def _choose(sample: Sample, usual_mark: str, comma_separated: bool) -> Reading:
    if sample.hint.type != "VARCHAR":
        return sample.hint
    missing = tuple(sorted(filter(is_missing, sample.cells)))
    texts = [text for text in sample.cells if text not in missing]
    if not texts:  # Any new text is a misfit, and may yet make this a column of numbers.
        seen = ", ".join(map(shown, missing)) or "NULL"
        return Reading(value=f"CASE WHEN cell IN ({seen}) THEN cell END")
    mark = sample.hint.decimal_mark or usual_mark
    if any(text != text.translate(_TO_ASCII) for text in texts):
        cells = Counter({text.translate(_TO_ASCII): n for text, n in sample.cells.items()})
        reading = _choose(replace(sample, cells=cells), usual_mark, comma_separated)
        if reading.type == "VARCHAR":
            return Reading(warning=reading.warning)
        return replace(reading, value=reading.sql(f"translate(cell, '{_OTHER}', '{_ASCII}')"))
    reading = (
        _read_booleans(texts)
        or _read_codes(sample, texts)
        or read_numbers(texts, mark, comma_separated)
        or read_dates(texts)
        or _read_text(sample, texts)
    )
    if reading.type == "VARCHAR":
        if reading.value == "cell" or not missing:
            return reading
        seen = ", ".join(map(shown, missing))
        return replace(reading, value=f"if(cell IN ({seen}), cell, {reading.value})")
    if _HEADING_OF_DATES.fullmatch(sample.heading) and all(map(_DAY_NUMBER.fullmatch, texts)):
        reading = replace(reading, warning=_DAY_NUMBERS)
    notes = [sample.hint.note, reading.note]
    if missing:
        notes.append(f"NULL stands for {', '.join(map(shown, missing))}.")
    return replace(
        reading,
        missing=missing,
        note=" ".join(note.strip() for note in notes if note),
        warning=reading.warning or sample.hint.warning,
    )


def _read_booleans(texts: list[str]) -> Reading | None:
    if not all(text.lower() in ("true", "false") for text in texts):
        return None
    value = "CASE lower(cell) WHEN 'true' THEN true WHEN 'false' THEN false END"
    return Reading(type="BOOLEAN", value=value)


def _read_codes(sample: Sample, texts: list[str]) -> Reading | None:
    if any(map(_GUARDED_CODE.fullmatch, texts)):
        value = rf"regexp_replace(cell, '{_GUARDED_CODE.pattern}', '\1')"
        return Reading(value=value, note='A cell such as ="012" is read as the text 012.')
    if any(map(_CODE.fullmatch, texts)):
        return Reading(note="It is text, to keep its leading zeros.")
    # pandas writes 7.0 in a column of whole numbers that has a gap.
    is_decorated = not all(text.removeprefix("-").removesuffix(".0").isdigit() for text in texts)
    if is_decorated and _HEADING_OF_CODES.fullmatch(sample.heading):
        if any(map(possible_values, texts)):
            return Reading(note="It is text, since its heading says that it holds codes.")
        return Reading()
    return None


def _read_text(sample: Sample, texts: list[str]) -> Reading:
    """Text, with the reason if the column looks as if it held numbers or dates."""
    kinds = {text: kind_of(text) for text in texts}
    cells = sum(sample.cells[text] for text in texts)
    for kind in ("number", "date"):
        others = [text for text in texts if kinds[text] != kind]
        if others and 2 * sum(sample.cells[text] for text in others) <= cells:
            quoted = ", ".join(map(shown, others[:_MAX_QUOTED_CELLS]))
            return Reading(
                warning=f"It stays text, and sorts as text, because among its {kind}s are cells "
                f"such as {quoted}."
            )
    return Reading()
