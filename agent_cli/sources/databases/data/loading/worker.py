"""Takes a file through the steps of loading."""

import re
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import ParseError

import duckdb

from agent_cli.sources.databases.data import engine
from agent_cli.sources.databases.data.loading.delimited import read_delimited
from agent_cli.sources.databases.data.loading.grid import Grid
from agent_cli.sources.databases.data.loading.header import Header
from agent_cli.sources.databases.data.loading.profile import profile
from agent_cli.sources.databases.data.loading.reading import shown
from agent_cli.sources.databases.data.loading.records import read_json, read_json_lines
from agent_cli.sources.databases.data.loading.staging import IrregularError, Staged, stage
from agent_cli.sources.databases.data.loading.storing import store
from agent_cli.sources.databases.data.loading.totals import Totals
from agent_cli.sources.databases.data.loading.workbooks import read_workbook
from agent_cli.sources.databases.data.tables import (
    FORMATS,
    LoadedFile,
    Table,
    UnreadableError,
    name_some,
    stored_name,
)
from agent_cli.sources.databases.statements import literal, quote_name
from agent_cli.util.text import one_line

_MAX_COLUMNS = 2_000
_PROGRESS_SECONDS = 0.2
_BYTES_OF_A_START = 200
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)", re.IGNORECASE)


def load_file(
    path: Path, suffix: str, database: Path, progress: Callable[[float], None]
) -> LoadedFile:
    """Create the database. Its directory is this call's own, and takes its temporary files too."""
    loaded = LoadedFile()
    try:
        with (
            engine.connect_for_loading(database) as connection,
            _reporting(connection, progress),
        ):
            if FORMATS[suffix] == "parquet":
                loaded.tables.append(_load_parquet(connection, path, database.parent))
                return loaded
            for grid in _read(path, suffix, loaded.notes):
                loader = _GridLoader(connection, stored_name(len(loaded.tables)), grid)
                loaded.tables.append(loader.load(database.with_name("rows.csv")))
    except UnreadableError as error:
        return LoadedFile(problem=str(error))
    except duckdb.OutOfMemoryException:
        raise MemoryError from None
    except (duckdb.InvalidInputException, zipfile.BadZipFile, ParseError) as error:
        cause = one_line(str(error).partition("\n")[0], 200).replace(str(database.parent), "")
        return LoadedFile(problem=f"It is damaged: {cause.rstrip('.')}.")
    if not loaded.tables:
        return LoadedFile(problem=" ".join(["It has no sheet with data.", *loaded.notes]))
    return loaded


@contextmanager
def _reporting(
    connection: duckdb.DuckDBPyConnection, progress: Callable[[float], None]
) -> Iterator[None]:
    """Tell which share of its statement DuckDB has done. The longest one stores the rows."""
    connection.execute("SET enable_progress_bar = true; SET progress_bar_time = 500")
    is_over = threading.Event()

    def report() -> None:
        while not is_over.wait(_PROGRESS_SECONDS):
            progress(max(connection.query_progress(), 0) / 100)

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _read(path: Path, suffix: str, notes: list[str]) -> list[Grid]:
    with path.open("rb") as file:
        start = file.read(_BYTES_OF_A_START)
    # People rename workbooks to .csv, and programs export text as .xls.
    if start.startswith(_WORKBOOK_MARKS):
        return read_workbook(path, notes)
    if _MARKUP.match(start):
        raise UnreadableError("It is HTML or XML. Open it as a spreadsheet, and save it as .xlsx.")
    match FORMATS[suffix]:
        case "workbook" if suffix != ".xls":
            raise UnreadableError("It is no workbook, or is damaged.")
        case "json":
            return read_json(path)
        case "json lines":
            return read_json_lines(path)
    return read_delimited(path)


def _load_parquet(connection: duckdb.DuckDBPyConnection, path: Path, directory: Path) -> Table:
    link = directory / "rows.parquet"  # DuckDB would take `*` or `[` in a name for a pattern.
    link.symlink_to(path)
    source = f"read_parquet({literal(str(link))}, hive_partitioning = false)"
    connection.execute(f"CREATE TABLE {stored_name(0)} AS FROM {source}")
    return Table("", *profile(connection, stored_name(0)))


class _GridLoader:
    def __init__(self, connection: duckdb.DuckDBPyConnection, table: str, grid: Grid) -> None:
        self._connection = connection
        self._table = table
        self._grid = grid

    def load(self, scratch: Path) -> Table:
        try:
            return self._load(stage(self._grid, scratch, with_blocks=True))
        except IrregularError:
            return self._load(stage(self._grid, scratch, with_blocks=False))

    def _load(self, staged: Staged) -> Table:
        connection, table = self._connection, self._table
        if len(staged.header.headings) > _MAX_COLUMNS:
            raise UnreadableError(f"It has over {_MAX_COLUMNS:,} columns.")
        readings = store(connection, table, staged, self._grid)
        if row := staged.total:
            if Totals(connection, table, readings).is_total(row):
                staged.notes.append(f"Left out as the total: {self._grid.unit} {row.number} {row}.")
            else:
                staged.append(row)
                readings = store(connection, table, staged, self._grid)
        names = _unique_names(staged.header.headings)
        last_row = None if staged.total else staged.last_row
        staged.warnings += Totals(connection, table, readings).warnings(names, last_row)

        kept = self._kept_positions(staged.header)
        headings = staged.header.headings
        if renamed := [shown(names[at]) for at in kept if headings[at] not in ("", names[at])]:
            staged.notes.append(f"Headings that clash got a number: {name_some(renamed)}.")
        self._rename({position: names[position] for position in kept})
        rows, columns = profile(connection, table)
        for column, position in zip(columns, kept, strict=True):
            column.note, column.warning = readings[position].note, readings[position].warning
        return Table(self._grid.part, rows, columns, staged.notes, staged.warnings)

    def _kept_positions(self, header: Header) -> list[int]:
        """All but the margins, which have neither a heading nor a value."""
        positions = range(len(header.headings))
        counts = ", ".join("1" if header.has_own_heading(n) else f"count(c{n})" for n in positions)
        query = f"SELECT count(*), {counts} FROM {self._table}"
        ((_, *filled),) = self._connection.execute(query).fetchall()
        return [position for position, count in enumerate(filled) if count] or [0]

    def _rename(self, names: dict[int, str]) -> None:
        """A view takes the table's place, since a heading may itself be `c1`."""
        columns = ", ".join(f"c{at} AS {quote_name(name)}" for at, name in names.items())
        self._connection.execute(f"ALTER TABLE {self._table} RENAME TO {self._table}_cells")
        self._connection.execute(
            f"CREATE VIEW {self._table} AS SELECT {columns} FROM {self._table}_cells"
        )


def _unique_names(headings: list[str]) -> list[str]:
    """The headings, made to differ in more than case, as SQL needs."""
    names: list[str] = []
    taken: set[str] = set()
    written = {heading.lower() for heading in headings}
    for number, heading in enumerate(headings, 1):
        name = first = heading.replace("\0", "") or f"column_{number}"
        copy = 1
        while name.lower() in taken or (name != heading and name.lower() in written):
            copy += 1
            name = f"{first}_{copy}"
        taken.add(name.lower())
        names.append(name)
    return names
