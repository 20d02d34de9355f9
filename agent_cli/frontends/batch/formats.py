"""The two formats of a batch's output file, JSON Lines and CSV, and the stamp in each row."""

import csv
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self, TextIO

from agent_cli.core.loop import AnswerFormat
from agent_cli.events import Result
from agent_cli.frontends.batch.inputs import Inputs, Item, why_not_done
from agent_cli.frontends.batch.records import BOM, unique_names
from agent_cli.sources.databases.export import STARTS_A_FORMULA, escape_formula
from agent_cli.terminal.streams import emit_json
from agent_cli.util.json_values import Json, parse_json, with_decimals
from agent_cli.util.placeholders import as_text
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import fix_surrogates

MAX_ROW_CHARS = 100_000_000
# So much is read of a file before it must look like an output.
MAX_UNRECOGNIZED_CHARS = 1_000_000

_STAMP = re.compile(r"([0-9a-f]{8})-([0-9a-f]{16})(?:-([0-9a-f]{16}))?(?:\.([0-9a-f]{8}))?")
_LINE_ENDS = ("\n", "\r")


def digest(value: object, length: int = 16) -> str:
    """The start of the SHA-256 of a JSON value, in hexadecimal."""
    text = json.dumps(with_decimals(value), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


@quick_dataclass
class Stamp:
    """The digests in a row's `batch` field, written as `JOB-INPUT[-REQUEST][.ANSWER]`."""

    job: str
    """The digest of what all rows share: the prompt's template, the model and so on."""
    input: str
    """The digest of the whole line or record."""
    request: str = ""
    """The digest of the filled prompt and the row's own files. Plain lines need none."""
    answer: str = ""
    """In a row that may be asked again, the digest of the answer, to tell if it was edited."""

    @classmethod
    def parse(cls, value: object) -> Self | None:
        match = _STAMP.fullmatch(str(value))
        return cls(*match.groups("")) if match else None

    def __str__(self) -> str:
        request = f"-{self.request}" if self.request else ""
        answer = f".{self.answer}" if self.answer else ""
        return f"{self.job}-{self.input}{request}{answer}"


class NotARowError(Exception):
    """A line of the file is not what a batch writes."""

    def __init__(self, line: int) -> None:
        self.line = line


class OutputFormat(ABC):
    """How rows are made, written and read. A row is a dict of fields or cells."""

    stamp_key: str
    answer_keys: Sequence[str]
    own_keys: frozenset[str]
    """The keys that a batch writes. The user has added any other."""

    @abstractmethod
    def make_row(self, item: Item, result: Result) -> Json:
        """The row for a result, still without its stamp."""

    @abstractmethod
    def read(self, file: TextIO) -> Iterator[Json]:
        """Yield the rows, except an unfinished last one. Raises NotARowError."""

    @abstractmethod
    def write(self, file: TextIO, row: Json) -> None:
        """Append one row."""

    @abstractmethod
    def write_header(self, file: TextIO) -> None:
        """Begin a new file."""

    @abstractmethod
    def add_columns(self, row: Json) -> bool:
        """Make room for the row's keys, and say whether that changed the header."""

    @abstractmethod
    def has_failed(self, row: Json) -> bool:
        """Whether the row holds an error."""

    @abstractmethod
    def warnings(self, row: Json) -> list[str]:
        """What was left out when the row was answered, each on one line."""

    @abstractmethod
    def input_cells(self, item: Item) -> Json:
        """The part of the item's row that repeats its input."""

    @abstractmethod
    def stored_input_cells(self, row: Json) -> Json:
        """The part of a stored row that repeats its input."""

    @abstractmethod
    def added_input_cells(self, row: Json) -> Json:
        """The cells of columns that the user added to a row, and that the input now has too."""

    @abstractmethod
    def with_input_cells(self, row: Json, cells: Json) -> Json:
        """The row with other input cells."""

    @abstractmethod
    def to_record(self, cells: Json) -> Json:
        """The record that such cells were made from, as far as they show it."""

    def stamp(self, row: Json) -> Stamp:
        stamp = Stamp.parse(row[self.stamp_key])
        assert stamp, "Only stamped rows are read or stored."
        return stamp

    def answers(self, row: Json) -> Json:
        """The row's answer cells that are not empty."""
        return {key: row[key] for key in self.answer_keys if as_text(row.get(key)).strip()}

    def answer_digest(self, row: Json) -> str:
        """A digest that stays the same when an editor changes line ends."""
        answers = self.answers(row)
        return digest({key: as_text(answer).split() for key, answer in answers.items()}, 8)

    def user_cells(self, row: Json) -> Json:
        """What the user has typed into a row that is not done: added cells, and edited answers."""
        cells = {key: cell for key, cell in row.items() if key not in self.own_keys and cell != ""}
        return cells | self.edited_answers(row)

    def edited_answers(self, row: Json) -> Json:
        """The answer cells of a row that is not done, if the user has changed any."""
        written = self.stamp(row).answer
        return self.answers(row) if written and written != self.answer_digest(row) else {}


class JsonLinesFormat(OutputFormat):
    """The result object on each line, with `input` and `batch` added."""

    _ROW_START = '{"input":'

    def __init__(self, answer_format: AnswerFormat | None) -> None:
        self.stamp_key = "batch"
        self.answer_keys = ["answer", "data"] if answer_format else ["answer"]
        self.own_keys = frozenset(["input", "batch", *vars(Result(status="done"))])

    def make_row(self, item: Item, result: Result) -> Json:
        return item.row(result)

    def read(self, file: TextIO) -> Iterator[Json]:
        recognized = False
        number = 0
        while line := file.readline(MAX_UNRECOGNIZED_CHARS):
            number += 1
            if line.isspace():
                continue
            recognized = recognized or self._ROW_START.startswith(line[: len(self._ROW_START)])
            if recognized and not line.endswith(_LINE_ENDS):
                line += file.readline(MAX_ROW_CHARS)
            try:
                row = parse_json(
                    line.encode().decode()
                )  # Encoding refuses bytes that were no UTF-8.
            except ValueError:
                if recognized and not line.endswith(_LINE_ENDS) and not file.read(1):
                    return
                raise NotARowError(number) from None
            if not (isinstance(row, dict) and Stamp.parse(row.get("batch"))):
                raise NotARowError(number)
            recognized = True
            yield row

    def write(self, file: TextIO, row: Json) -> None:
        emit_json(file, row)

    def write_header(self, file: TextIO) -> None:
        pass

    def add_columns(self, row: Json) -> bool:
        return False

    def has_failed(self, row: Json) -> bool:
        return row.get("status") != "done"

    def warnings(self, row: Json) -> list[str]:
        warnings = row.get("warnings")
        return list(map(flatten, warnings)) if isinstance(warnings, list) else []

    def input_cells(self, item: Item) -> Json:
        return _as_record(item.input)

    def stored_input_cells(self, row: Json) -> Json:
        return _as_record(row.get("input"))

    def added_input_cells(self, row: Json) -> Json:
        return {}

    def with_input_cells(self, row: Json, cells: Json) -> Json:
        is_line = isinstance(row.get("input"), str) and list(cells) == ["input"]
        return row | (cells if is_line else {"input": cells})

    def to_record(self, cells: Json) -> Json:
        return cells


class CsvFormat(OutputFormat):
    """The input's columns, the answer or its fields, any warnings, the error and the stamp."""

    def __init__(self, inputs: Inputs, answer_format: AnswerFormat | None) -> None:
        schema = answer_format.schema if answer_format else None
        self._answer_is_data = bool(answer_format)
        self._fields = list((schema or {}).get("properties", ()))
        self._delimiter = ";" if inputs.delimiter == ";" else ","
        self._bom = BOM if inputs.has_bom else ""
        self._added_names = [*map(_to_cell, self._fields or ["answer"]), "error", "batch"]
        names = unique_names([*map(_to_cell, inputs.columns), *self._added_names, "warnings"])
        self.own_keys = frozenset(names)
        self._input_keys = dict(zip(inputs.columns, names, strict=False))
        self._warnings_key = names.pop()  # This column appears only when a row needs it.
        self._added_keys = names[len(inputs.columns) :]
        *self.answer_keys, self._error_key, self.stamp_key = self._added_keys
        self._columns = dict.fromkeys(names)

    def make_row(self, item: Item, result: Result) -> Json:
        if self._fields and isinstance(result.data, dict):
            answers = [result.data.get(field) for field in self._fields]
        else:
            answers = [result.data if self._answer_is_data else result.answer.strip("\r\n")]
        row = self.input_cells(item)
        row.update(zip(self.answer_keys, map(_to_cell, answers), strict=False))
        if result.warnings:
            row[self._warnings_key] = _to_cell("\n".join(map(flatten, result.warnings)))
        row[self._error_key] = _to_cell(why_not_done(result))
        return row

    def read(self, file: TextIO) -> Iterator[Json]:
        first_line = file.readline(MAX_UNRECOGNIZED_CHARS)
        if not first_line:
            return
        # A spreadsheet may have changed the delimiter.
        delimiter = re.search(r'([;\t])"?batch', first_line)
        rows = _read_csv(first_line, file, delimiter[1] if delimiter else ",")
        header = unique_names(map(_to_cell, next(rows).cells or ()))
        if not self._is_own_header(header):
            raise NotARowError(1)
        for parsed in rows:
            row = dict(zip(header, map(_to_cell, parsed.cells or ()), strict=False))
            if parsed.fits(header) and Stamp.parse(row.get(self.stamp_key)):
                yield row
            elif parsed.cells is not None and not any(parsed.cells):
                continue
            elif not parsed.is_unfinished or next(rows, None):
                raise NotARowError(parsed.line)

    def write(self, file: TextIO, row: Json) -> None:
        # The stamp comes last, so a row that has one is whole.
        last = [self._error_key, self.stamp_key]
        keys = [key for key in self._columns if key not in last] + last
        cells = (redact(cell) if isinstance(cell, str) else cell for cell in map(row.get, keys))
        csv.writer(file, delimiter=self._delimiter).writerow(cells)

    def write_header(self, file: TextIO) -> None:
        file.write(self._bom)
        self.write(file, {key: key for key in self._columns})

    def add_columns(self, row: Json) -> bool:
        count = len(self._columns)
        self._columns.update(dict.fromkeys(row))
        return len(self._columns) > count

    def has_failed(self, row: Json) -> bool:
        return bool(row.get(self._error_key))

    def warnings(self, row: Json) -> list[str]:
        lines = _from_cell(row.get(self._warnings_key, "")).splitlines()
        return [flatten(line) for line in lines if line.strip()]

    def input_cells(self, item: Item) -> Json:
        record = _as_record(item.input)
        return {key: _to_cell(record.get(column)) for column, key in self._input_keys.items()}

    def stored_input_cells(self, row: Json) -> Json:
        cells = {}
        for key, cell in row.items():
            if key in self._added_keys:
                break
            cells[key] = cell
        return cells

    def added_input_cells(self, row: Json) -> Json:
        repeated = self.stored_input_cells(row)
        keys = self._input_keys.values()
        return {key: row[key] for key in keys if key in row and key not in repeated}

    def with_input_cells(self, row: Json, cells: Json) -> Json:
        return cells | {key: cell for key, cell in row.items() if key not in cells}

    def to_record(self, cells: Json) -> Json:
        return {_from_cell(key): _from_cell(cell) for key, cell in cells.items()}

    def _is_own_header(self, header: list[str]) -> bool:
        """False also where the input has gained or lost a column named like one of ours."""
        required = {self._error_key, self.stamp_key}
        required.update(set(self._added_keys) - set(self._added_names))
        # An `error_2` that we would not write means that the file's `error` is an input's.
        own = [*self._input_keys.values(), *self._added_keys]
        renumbered = unique_names([*own, *self._added_names])[len(own) :]
        return required.issubset(header) and set(renumbered).isdisjoint(header)


def flatten(warning: object) -> str:
    """A warning on one line, as a row stores and compares it."""
    return " ".join(str(warning).split())


@quick_dataclass
class _ParsedRow:
    line: int
    cells: list[str] | None
    """None if the text is not CSV."""
    text: str

    def fits(self, header: list[str]) -> bool:
        is_utf8 = fix_surrogates(self.text) == self.text
        return self.cells is not None and len(self.cells) <= len(header) and is_utf8

    @property
    def is_unfinished(self) -> bool:
        """Whether it looks like a row whose writer was stopped half way."""
        if self.cells is None:  # An unclosed quote may also have swallowed whole rows.
            return not _STAMP.search(self.text)
        ends_in_a_stamp = bool(self.cells and _STAMP.match(self.cells[-1]))
        has_no_stamp = not _STAMP.search(self.text)
        return not self.text.endswith(_LINE_ENDS) and (has_no_stamp or ends_in_a_stamp)


def _read_csv(first_line: str, file: TextIO, delimiter: str) -> Iterator[_ParsedRow]:
    """Yield the header and the rows. Raises NotARowError for one that is too long."""
    taken: list[str] = []
    room = MAX_UNRECOGNIZED_CHARS
    start = 1

    def lines() -> Iterator[str]:
        nonlocal room
        line = first_line
        while line:
            room -= len(line)
            if room <= 0:
                raise NotARowError(start)
            taken.append(line)
            yield line
            line = file.readline(room)

    csv.field_size_limit(MAX_ROW_CHARS)
    reader = csv.reader(lines(), delimiter=delimiter, strict=True)
    while True:
        cells = None
        with suppress(csv.Error):
            cells = next(reader, None)
        if not taken:
            return
        yield _ParsedRow(start, cells, "".join(taken))
        taken.clear()
        room = MAX_ROW_CHARS
        start = reader.line_num + 1


def _as_record(value: object) -> Json:
    return value if isinstance(value, dict) else {"input": value}


def _to_cell(value: object) -> str:
    return escape_formula(fix_surrogates(as_text(value)))


def _from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and STARTS_A_FORMULA.match(cell[1:]) else cell
