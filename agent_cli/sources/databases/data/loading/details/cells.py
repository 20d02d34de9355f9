"""What a sheet shows beyond its bare values, whichever format its workbook has."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agent_cli.files.documents import marks
from agent_cli.sources.databases.data.loading.grid import Merge

ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}
ERRORS |= {42: "#N/A"}
SCRIPTS = {1: marks.RAISED, 2: marks.LOWERED}
"""Both as Excel's binary formats number them."""

_BUILT_IN_FORMATS = {9: "0%", 10: "0.00%"}
_ZEROS = re.compile(r"00+")
_SCALED = re.compile(r"[0#](,+)(?![0#,])")
_QUOTED = re.compile(r'"[^"]*"|\\.')


@dataclass
class CellDetails:
    """Rows count from 1, and columns from 0."""

    unsaved_formulas: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    hidden_rows: list[str] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)
    """Only for the formats whose merged cells calamine does not give."""
    notes: dict[int, str] = field(default_factory=dict)
    """By column, how its format shows a number as a larger or a smaller one."""
    padded: dict[int, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """By row and column, to how many digits a format such as `00000` fills a number."""
    texts: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """By row and column, the texts that calamine gets wrong. It would give 12³ as 123."""

    def add_number(self, number: int, position: int, code: str) -> None:
        """`code` is the number's format, or empty."""
        if _ZEROS.fullmatch(code):
            self.padded[number][position] = len(code)
        elif code and position not in self.notes:
            self.notes[position] = _note_on(code)

    def add_error(self, number: int, position: int, error: str) -> None:
        self.errors.append(f"{cell_name(number, position)} ({error})")
        self.add_text(number, position, "")

    def add_text(self, number: int, position: int, text: str) -> None:
        self.texts[number][position] = text


def cell_name(number: int, position: int) -> str:
    letters = ""
    while position >= 0:
        letters = chr(ord("A") + position % 26) + letters
        position = position // 26 - 1
    return f"{letters}{number}"


def telling_formats(own: Mapping[int, str], of_styles: Iterable[int]) -> dict[int, str]:
    """The number formats that add zeros in front or show another size, by the style's number."""
    codes = _BUILT_IN_FORMATS | {id: _QUOTED.sub("", code) for id, code in own.items()}
    used = [codes.get(id, "") for id in of_styles]
    return {n: code for n, code in enumerate(used) if _note_on(code) or _ZEROS.fullmatch(code)}


def text_if_raised(runs: Iterable[tuple[str, str | None]]) -> str:
    """Each run is some text, and its mark if it is raised or lowered. Empty if none is."""
    text = "".join(f"{mark}{part}{marks.END}" if mark else part for part, mark in runs)
    return marks.resolved(text) if marks.END in text else ""


def utf16_if_raised(text: bytes, runs: Sequence[tuple[int, ...]], fonts: Mapping[int, str]) -> str:
    """Each run is the character at which it starts, and its font. `fonts` has their marks."""
    starts = [(0, -1), *runs]
    ends = [start for start, _ in runs] + [len(text)]
    return text_if_raised(
        (text[2 * start : 2 * end].decode("utf-16-le", "replace"), fonts.get(font))
        for (start, font), end in zip(starts, ends, strict=True)
        if start < end
    )


def _note_on(code: str) -> str:
    if "%" in code:
        return "What the sheet shows as 10% is 0.1 here."
    scaled = _SCALED.search(code)
    return f"What the sheet shows as 1 is 1{'000' * len(scaled[1])} here." if scaled else ""
