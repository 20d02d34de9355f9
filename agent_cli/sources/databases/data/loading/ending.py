"""Tells the last rows of data from a total and from the notes below a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from agent_cli.sources.databases.data.loading.columns import kind_of
from agent_cli.sources.databases.data.loading.grid import Row

_TOTAL = (
    r"(?:(?:grand|sub|sous|overall|genel|ara)[- ]?)?(?:totals?|totale|totaal|totalt|totaux|toplam)"
    r"|(?:gesamt|zwischen|end)?summe|insgesamt|gesamt(?:ergebnis)?|zusammen|sum|suma|summa|somme"
    r"|soma|i alt|yhteensä|razem|ogółem|celkem|összesen|итого|всего|σύνολο|合计|合計|总计|總計|総計"
    r"|小计|小計|합계|المجموع"
)
_FOOTNOTE = "(?:[*†^⁰¹²³⁴-⁹].*)?"
TOTAL_LABEL = (
    rf"(?i)(?:{_TOTAL})(?:[ :(,].*)?{_FOOTNOTE}"
    rf"|.*[ (](?:sub-?)?(?:totals?|gesamt|insgesamt)[):]?{_FOOTNOTE}"
)
"""What a total or a subtotal is called. It means the same to Python and to RE2."""

_BARE_TOTAL = re.compile(rf"(?:{_TOTAL})(?: (?:general|général|geral|generale))?\W*", re.I)
_NOTE = re.compile(
    r"[*†‡#©_¹²³`]|[(\[]?\w[)\]] |(sources?|notes?|footnotes?|n\.b|quellen?|fuentes?|fonte|bron"
    r"|kaynak|stand|generated|exported|printed|created|last updated|page \d|end of)\b|\(\d+ rows",
    re.IGNORECASE,
)
_MAX_CELLS_OF_A_NOTE = 2


@dataclass
class Ending:
    data: list[Row]
    total: Row | None
    """A last row that is labelled as a total. It is one only if it equals the sum."""
    notes: list[Row]


def split_ending(tail: Sequence[Row], body: Sequence[Row], width: int) -> Ending:
    """`tail` has the last rows and `body` the first rows of data, without the empty ones."""
    end = _start_of_notes(tail, body, width)
    data, notes = list(tail[:end]), list(tail[end:])
    total = data.pop() if len(data) > 1 and label_of_total(data[-1]) else None
    return Ending(data, total, notes)


def label_of_total(row: Row) -> str:
    """The cell that calls the row a total, if it has one, and numbers too."""
    if not any(kind_of(cell) == "number" for cell in row.cells):
        return ""
    return next((cell for cell in row.cells if re.fullmatch(TOTAL_LABEL, cell)), "")


def is_bare_total(label: str) -> bool:
    """Whether the label is nothing but a word for a total, as no supplier's name would be."""
    return bool(_BARE_TOTAL.fullmatch(label))


def _start_of_notes(tail: Sequence[Row], body: Sequence[Row], width: int) -> int:
    start = len(tail)
    while start > 1 and _may_be_note(tail[start - 1], width):
        start -= 1
    data = [row for row in body if start == len(tail) or row.number < tail[start].number]
    fewest = min((len(row.filled) for row in data), default=width)
    longest = max((len(row.cells[row.filled[0]]) for row in data), default=0)
    kinds = {kind_of(row.cell(0)) for row in data}
    has_gaps = start < 2 or tail[start - 1].number > tail[start - 2].number + 1
    ends_with_notes = any(_NOTE.match(row.cells[row.filled[0]]) for row in tail[start:])
    for index in range(start, len(tail)):
        row, above = tail[index], tail[index - 1]
        first = row.cells[row.filled[0]]
        is_apart = row.number > above.number + 1 or bool(label_of_total(above))
        is_prose = len(first) > longest and len(first.split()) > 2
        is_out_of_place = "text" not in kinds and kind_of(row.cell(0)) == "text"
        is_marked = bool(_NOTE.match(first)) or (is_apart and ends_with_notes and not has_gaps)
        signs = is_apart + is_marked + (is_prose or is_out_of_place)
        # A row of data can be as sparse as a note, so then one sign is not enough.
        if signs >= (1 if len(row.filled) < fewest or is_out_of_place else 2):
            return index
    return len(tail)


def _may_be_note(row: Row, width: int) -> bool:
    filled = row.filled
    if len(filled) == 1:
        return True
    if label_of_total(row):
        return False
    if _NOTE.match(row.cells[filled[0]]) and row.cells[filled[0]].count(":"):
        return True  # Its commas may have split it into any number of cells.
    has_number = kind_of(row.cells[filled[-1]]) == "number"
    is_sparse = len(filled) <= max(_MAX_CELLS_OF_A_NOTE, width // 4) and len(filled) < width
    return is_sparse and (not has_number or len(row.cells) < width)
