"""Stores staged rows as a typed table. DuckDB checks every cell against its column's reading."""

from collections import Counter

import duckdb

from agent_cli.sources.databases.data.loading.columns import Sample, choose_readings
from agent_cli.sources.databases.data.loading.grid import MAX_ROW_BYTES, PADDING, Grid
from agent_cli.sources.databases.data.loading.reading import Reading, shown
from agent_cli.sources.databases.data.loading.staging import IrregularError, Staged
from agent_cli.sources.databases.data.tables import UnreadableError
from agent_cli.sources.databases.statements import literal

_SAMPLE_ROWS = 1_000
_MISFITS_PER_PASS = 100
_MAX_PASSES = 10
_MISFIT = "a cell does not fit its column"


def store(
    connection: duckdb.DuckDBPyConnection, table: str, staged: Staged, grid: Grid
) -> list[Reading]:
    """Create the table, with the columns `c0`, `c1` and so on. Gives how each was read."""
    storer = _Storer(connection, staged, grid)
    try:
        return storer.store(table)
    except duckdb.InvalidInputException as error:
        if staged.has_blocks:
            raise IrregularError from None
        if "line size" in str(error):
            raise UnreadableError(f"It has a row of over {MAX_ROW_BYTES:,} bytes.") from None
        raise


class _Storer:
    def __init__(self, connection: duckdb.DuckDBPyConnection, staged: Staged, grid: Grid) -> None:
        self._connection = connection
        self._comma_separated = grid.comma_separated
        self._cells = _cells_sql(staged)
        self._samples = [
            Sample(heading, hint=grid.hints.get(position, Reading()))
            for position, heading in enumerate(staged.header.headings)
        ]
        self._given_up: dict[int, Reading] = {}

    def store(self, table: str) -> list[Reading]:
        rows = self._connection.execute(f"{self._cells} LIMIT {_SAMPLE_ROWS}").fetchall()
        for position, sample in enumerate(self._samples):
            sample.cells = Counter(row[position] for row in rows if row[position])
        passes = 0
        while True:
            readings = self._choose()
            if self._try_to_create(table, readings):
                return readings
            passes += 1
            self._learn_from_misfits(readings, is_last_try=passes >= _MAX_PASSES)

    def _choose(self) -> list[Reading]:
        readings = choose_readings(self._samples, comma_separated=self._comma_separated)
        return [self._given_up.get(position, each) for position, each in enumerate(readings)]

    def _try_to_create(self, table: str, readings: list[Reading]) -> bool:
        """It stops at the first misfit, so that a file with none is read only once."""
        columns = []
        for position, reading in enumerate(readings):
            value = reading.sql(f"c{position}")
            if reading.can_misfit:
                stop = f"CASE WHEN {_is_filled(position, reading)} THEN error('{_MISFIT}') END"
                value = f"coalesce({value}, {stop})"
            columns.append(f"CAST({value} AS {reading.type}) AS c{position}")
        select = f"SELECT {', '.join(columns)} FROM ({self._cells})"
        try:
            self._connection.execute(f"CREATE OR REPLACE TABLE {table} AS {select}")
        except duckdb.InvalidInputException as error:
            if _MISFIT in str(error):
                return False
            raise
        return True

    def _learn_from_misfits(self, readings: list[Reading], *, is_last_try: bool) -> None:
        checked = [position for position, reading in enumerate(readings) if reading.can_misfit]
        misfits = [
            f"approx_top_k(CASE WHEN {_is_filled(at, readings[at])} AND "
            f"({readings[at].sql(f'c{at}')}) IS NULL THEN c{at} END, {_MISFITS_PER_PASS})"
            for at in checked
        ]
        query = f"SELECT {', '.join(misfits)} FROM ({self._cells})"
        (found,) = self._connection.execute(query).fetchall()
        if not any(found):
            raise UnreadableError("It changed while it was read. Try again.")
        for position, cells in zip(checked, found, strict=True):
            sample = self._samples[position]
            if cells and (is_last_try or all(cell in sample.cells for cell in cells)):
                warning = f"It stays text, because {shown(cells[0])} does not fit its other cells."
                self._given_up[position] = Reading(warning=warning)
            sample.cells.update(cells or [])


def _is_filled(position: int, reading: Reading) -> str:
    if not reading.missing:
        return f"c{position} IS NOT NULL"
    return f"c{position} NOT IN ({', '.join(map(literal, reading.missing))})"


def _cells_sql(staged: Staged) -> str:
    """A query for the cells as text. It leaves DuckDB nothing to guess."""
    names = [f"c{position}" for position in range(len(staged.header.headings))]
    columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
    source = (
        f"read_csv({literal(str(staged.path))}, auto_detect = false, header = false, "
        f"delim = {literal(staged.separator)}, quote = '\"', escape = '\"', new_line = '\\n', "
        f"strict_mode = true, hive_partitioning = false, columns = {{{columns}}})"
    )
    if staged.has_blocks:
        trimmed = ", ".join(f"{_trimmed(name)} AS {name}" for name in names)
        source = f"(SELECT {trimmed} FROM {source})"
    return f"SELECT * FROM {source} WHERE coalesce({', '.join(names)}) IS NOT NULL"


def _trimmed(name: str) -> str:
    """Testing first is much quicker than trimming every cell."""
    tests = [
        f"{test}({name}, {literal(each)})" for each in PADDING for test in ("prefix", "suffix")
    ]
    return f"if({' OR '.join(tests)}, nullif(trim({name}, {literal(PADDING)}), ''), {name})"
