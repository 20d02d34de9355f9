"""Splits a document's text into passages."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from agent_cli.files.documents import Document
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import fix_surrogates

MAX_PASSAGE_CHARACTERS = 1200
MIN_PASSAGE_CHARACTERS = 600
"""A passage of this length ends with its paragraph. A shorter one ends only at a heading."""

_MAX_HEADING_CHARACTERS = 200
_HEADING = re.compile(r"#{1,6} ")
_TABLE_RULE = re.compile(r"\|?( *:?-+:? *\|)+( *:?-+:?)?")
_PAGE_MARK = re.compile(r"\[(?:Page|Slide) \d+ of \d+\]")
_DELIMITED_SUFFIXES = (".csv", ".tsv")
_ROWS_THAT_MAY_BE_A_TITLE = 10
_BREAKS = (". ", "。", " ")
"""Where a line that is too long for one passage is split, best first."""

Line = tuple[int, str]
"""A line's number and its text."""


@quick_dataclass
class Passage:
    lines: list[Line]
    heading: str
    """The last heading before it or in it."""
    columns: str
    """The first row of the table in whose middle it begins, or ""."""
    page: int | None


def passages_of(document: Document, name: str) -> Iterator[Passage]:
    lines = list(enumerate(fix_surrogates(document.text).replace("\0", " ").split("\n"), 1))
    if name.lower().endswith(_DELIMITED_SUFFIXES):
        columns = _columns_of_delimited(lines)
    else:
        columns = _columns_of_markdown(lines)
    for page, on_page in groupby(lines, key=lambda line: document.page_of(line[0])):
        content = [line for line in on_page if not (page and _PAGE_MARK.fullmatch(line[1]))]
        for grouped, heading in _split(content):
            first_row = columns.get(grouped[0][0], "")
            yield Passage(grouped, heading, first_row[:MAX_PASSAGE_CHARACTERS], page)


def _columns_of_markdown(lines: list[Line]) -> dict[int, str]:
    """For each line in the body of a table, the table's first row."""
    columns = {}
    first_row = previous = ""
    for number, text in lines:
        if "|" not in text:
            first_row = ""
        elif not first_row and _TABLE_RULE.fullmatch(text.strip()):
            first_row = previous
        if first_row:
            columns[number] = first_row
        previous = text
    return columns


def _columns_of_delimited(lines: list[Line]) -> dict[int, str]:
    """For each line of a CSV file, its headings: the first row that is about as full as any."""
    top = lines[:_ROWS_THAT_MAY_BE_A_TITLE]
    cells = [len(re.findall(r"[^,;\t]+", text)) for _, text in top]
    position = next((index for index, count in enumerate(cells) if count * 2 > max(cells)), 0)
    return {number: top[position][1] for number, _ in lines[position + 1 :]}


def _split(lines: Iterable[Line]) -> Iterator[tuple[list[Line], str]]:
    """Group lines, each group with its heading. One ends at a heading or a blank line if it can."""
    current: list[Line] = []
    length = 0
    heading = ""
    has_body = False
    in_code_block = False
    for number, text in _short_lines(lines):
        if text.startswith("```"):
            in_code_block = not in_code_block
        is_heading = not in_code_block and bool(_HEADING.match(text))
        ends_in_mid_word = bool(current) and current[-1][1].endswith("-")
        longest = MAX_PASSAGE_CHARACTERS * (2 if ends_in_mid_word else 1)
        ends_here = (
            length + len(text) > longest
            or (is_heading and has_body)
            or (not text and length >= MIN_PASSAGE_CHARACTERS)
        )
        if current and ends_here:
            yield current, heading
            current = []
            length = 0
            has_body = False
        if is_heading:
            heading = text[:_MAX_HEADING_CHARACTERS]
        elif text:
            has_body = True
        if text or current:
            current.append((number, text))
            length += len(text) + 1
    if current:
        yield current, heading


def _short_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines, with each that is too long for a passage in pieces of the same number."""
    for number, text in lines:
        text = text.rstrip()
        start = 0
        while len(text) - start > MAX_PASSAGE_CHARACTERS:
            end = _break_position(text, start)
            yield number, text[start:end].rstrip()
            start = end
        yield number, text[start:]


def _break_position(text: str, start: int) -> int:
    limit = start + MAX_PASSAGE_CHARACTERS
    for separator in _BREAKS:
        position = text.rfind(separator, start + MIN_PASSAGE_CHARACTERS, limit)
        if position >= 0:
            return position + len(separator)
    return limit
