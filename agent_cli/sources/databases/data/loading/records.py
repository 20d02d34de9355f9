"""Reads JSON and JSON Lines, with a column for every key that any record has."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from json import JSONDecodeError
from pathlib import Path

from agent_cli.files.decoding import NotTextError, decode
from agent_cli.sources.databases.data.loading.grid import Grid, Row
from agent_cli.sources.databases.data.loading.reading import Reading, shown
from agent_cli.sources.databases.data.tables import UnreadableError
from agent_cli.util.json_values import Json, parse_json, to_json

_MAX_NAMED_LINES = 10
_Records = Callable[[], Iterable[object]]


def read_json(path: Path) -> list[Grid]:
    """A list of records, or an object that holds one or more such lists."""
    try:
        document = parse_json(decode(path.read_bytes()).text)
    except NotTextError:
        raise UnreadableError("It is binary, not JSON.") from None
    except (ValueError, RecursionError) as error:
        if isinstance(error, JSONDecodeError) and error.msg == "Extra data":
            return read_json_lines(path)
        raise UnreadableError(f"It is not valid JSON: {error}.") from None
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
            grid.notes.append(f"These keys hold no records, and are left out: {', '.join(others)}.")
    return grids


def read_json_lines(path: Path) -> list[Grid]:
    broken: dict[int, None] = {}

    def records() -> Iterator[object]:
        with path.open("rb") as file:
            head = (
                decode(file.read(1_000)) if file.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff") else None
            )
        with path.open(encoding=head.encoding if head else "utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        yield parse_json(line)
                except (ValueError, RecursionError):
                    broken[number] = None

    try:
        grid = _grid(records)
    except UnicodeError:
        raise UnreadableError("It is not UTF-8, as JSON must be. Save it as UTF-8.") from None
    if broken:
        numbers = ", ".join(map(str, list(broken)[:_MAX_NAMED_LINES]))
        grid.warnings.append(
            f"Lines that are not valid JSON are left out, {len(broken):,} in all: {numbers}."
        )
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
