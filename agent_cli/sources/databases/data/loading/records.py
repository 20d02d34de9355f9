"""Reads JSON and JSON Lines, with a column for every key that any record has."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from json import JSONDecodeError
from pathlib import Path

from agent_cli.sources.databases.data.loading.grid import Grid, Row
from agent_cli.sources.databases.data.loading.reading import Reading, shown
from agent_cli.sources.databases.data.loading.text_files import encoding_of, open_text
from agent_cli.sources.databases.data.tables import UnreadableError, name_some
from agent_cli.util.json_values import Json, parse_json, to_json

_Records = Callable[[], Iterable[object]]


def read_json(path: Path) -> list[Grid]:
    """A list of records, or an object that holds one or more such lists."""
    encoding = encoding_of(path)
    try:
        with open_text(path, encoding) as file:
            document = parse_json(file.read())
    except ValueError as error:
        if isinstance(error, JSONDecodeError) and error.msg == "Extra data":
            return read_json_lines(path)
        raise UnreadableError(f"It is not valid JSON: {error}.") from None
    grids = _grids_in(document)
    for grid in grids:
        grid.notes.insert(0, f"It was read as {encoding}.")
    return grids


def _grids_in(document: object) -> list[Grid]:
    if not isinstance(document, dict):
        return [_grid(lambda: document if isinstance(document, list) else [document])]
    lists = {key: value for key, value in document.items() if _is_list_of_records(value)}
    if not lists:
        return [_grid(lambda: [document])]
    grids = [_grid(records.__iter__, key) for key, records in lists.items()]
    others = [shown(key) for key in document if key not in lists]
    for grid in grids:
        grid.notes.append(f"Its rows are those under the key {shown(grid.part)}.")
        if others:
            grid.notes.append(f"These keys hold no records, and are left out: {name_some(others)}.")
    return grids


def read_json_lines(path: Path) -> list[Grid]:
    encoding = encoding_of(path)
    broken: dict[int, None] = {}

    def records() -> Iterator[object]:
        with open_text(path, encoding) as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        yield parse_json(line)
                except ValueError:
                    broken[number] = None

    grid = _grid(records)
    grid.notes.append(f"It was read as {encoding}.")
    if broken:
        numbers = name_some(list(map(str, broken)))
        grid.warnings.append(f"These lines are not valid JSON, and are left out: {numbers}.")
    return [grid]


def _is_list_of_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _grid(records: _Records, part: str = "") -> Grid:
    types: dict[str, set[type]] = defaultdict(set)
    has_only_digits: dict[str, bool] = {}
    for record in map(_as_object, records()):
        for key, value in record.items():
            types[key].add(type(value))
            if isinstance(value, str) and has_only_digits.get(key, True):
                has_only_digits[key] = value.isdigit()
    if not types:
        raise UnreadableError("It has no records in valid JSON.")
    hints = {key: _hint(found, has_only_digits.get(key, False)) for key, found in types.items()}

    def rows(_: bool) -> Iterator[Row]:
        for number, record in enumerate(map(_as_object, records()), 1):
            yield Row(number, [_text(record.get(key), hint) for key, hint in hints.items()])

    return Grid(part=part, rows=rows, headings=list(hints), hints=dict(enumerate(hints.values())))


def _as_object(record: object) -> Json:
    if isinstance(record, list):
        return {f"column_{number}": value for number, value in enumerate(record, 1)}
    return record if isinstance(record, dict) else {"value": record}


def _hint(types: set[type], has_only_digits: bool) -> Reading:
    if types & {dict, list}:
        return Reading(type="JSON")
    if has_only_digits and types <= {str, type(None)}:  # Its writer took care to quote a code.
        return Reading(type="TEXT")
    return Reading(decimal_mark="." if types & {float, Decimal} else "")


def _text(value: object, hint: Reading) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) and hint.type != "JSON" else to_json(value)
