"""Files as a database: loads those that have changed, and queries their caches."""

import asyncio
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.sources.databases.data import cache
from agent_cli.sources.databases.data.directory import Listing, list_files, name_tables
from agent_cli.sources.databases.data.loader import Loaded, load_files
from agent_cli.sources.databases.data.tables import (
    FORMATS,
    StaleCacheError,
    Table,
    name_some,
    stored_name,
)
from agent_cli.sources.databases.database import Catalog
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.schemas import create_statement
from agent_cli.sources.databases.statements import DUCKDB, Statement, code_tokens, fold, quote_name
from agent_cli.sources.databases.workers import QueryWorkers
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import current_call
from agent_cli.tooling.deadline import outer_deadlines_paused
from agent_cli.util.text import pluralize, printable

_QUERY = "agent_cli.sources.databases.data.engine:query"
_FEW_TABLES = 10
_MAX_NOTES_ON_COLUMNS = 10
_READS_THE_CATALOG = re.compile(r"information_schema|duckdb_\w+|pg_\w+|sqlite_\w+|show|describe")
_TAKES_ALL_COLUMNS = {"columns", "summarize", "pivot", "unpivot"}


@dataclass(frozen=True)
class _NamedTable:
    file: str
    database: Path
    stored_name: str
    table: Table


@dataclass
class _Contents:
    """What one call may see."""

    tables: dict[str, _NamedTable] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class FilesDatabase:
    product = "DuckDB"
    dialect = DUCKDB

    def __init__(self, place: Path, workers: QueryWorkers) -> None:
        self.warn: Callable[[str], None] = lambda text: None
        """Tells the user of a file that cannot be read."""
        self._place = place
        self._workers = workers
        self._loading = asyncio.Lock()
        self._warned_of: set[str] = set()

    async def check(self) -> None:
        if not self._place.exists():
            raise ToolError(f"There is no file or directory at {self._place}. Check the path.")
        if not self._place.is_dir() and self._place.suffix.lower() not in FORMATS:
            raise ToolError(f"{self._place} is not one of {', '.join(FORMATS)}. Save it as one.")

    async def catalog(self) -> Catalog:
        contents = await self._contents()
        words = {
            name: " ".join([each.file, *(column.name for column in each.table.columns)])
            for name, each in contents.tables.items()
        }
        return Catalog(words, [*_name_problems(contents.problems), *contents.notes])

    async def definitions(self, names: list[str]) -> list[str]:
        tables = (await self._contents()).tables
        return [_definition(name, tables[name]) for name in names if name in tables]

    async def query(self, statement: Statement, limits: RowLimits) -> Rows:
        try:
            return await self._query(statement, limits)
        except StaleCacheError as error:  # Another process may have loaded a newer state.
            cache.forget(*error.args)
        try:
            return await self._query(statement, limits)
        except StaleCacheError:
            raise ToolError("A file changed while it was read. Try again.") from None

    async def _query(self, statement: Statement, limits: RowLimits) -> Rows:
        contents = await self._contents()
        tokens = code_tokens(statement.sql, DUCKDB)
        names = {token.name or fold(token.text.strip("'")) for token in tokens}
        used = {name: each for name, each in contents.tables.items() if name in names}
        # Attaching takes time, so a large directory attaches only what a statement names.
        needs_all = not used or any(map(_READS_THE_CATALOG.fullmatch, names))
        attached = contents.tables if needs_all or len(contents.tables) <= _FEW_TABLES else used
        views = {name: (each.database, each.stored_name) for name, each in attached.items()}
        try:
            result: Rows = await self._workers.call(_QUERY, views, statement, limits)
        except ToolError as error:
            causes = _warnings(used, names)
            if "Catalog Error" in str(error):
                causes += [*_name_problems(contents.problems), *contents.notes]
            raise ToolError(" ".join([str(error), *causes])) from None
        result.notes = _warnings(used, names | set(map(fold, result.columns)))
        return result

    async def _contents(self) -> _Contents:
        call = current_call()
        listing = await in_thread(lambda: list_files(self._place, call))
        with outer_deadlines_paused():
            async with self._loading:
                loaded = await load_files(listing.files, call.show_progress)
        contents = _gather(listing, loaded)
        for problem in _name_problems(contents.problems):
            if problem not in self._warned_of:
                self._warned_of.add(problem)
                self.warn(printable(problem))
        return contents


def _gather(listing: Listing, loaded: dict[str, Loaded]) -> _Contents:
    contents = _Contents(problems=dict(listing.problems))
    found, parts = [], []
    for file, (database, about) in loaded.items():
        if about.problem:
            contents.problems[file] = about.problem
        contents.notes += [f"{file}: {note}" for note in about.notes]
        for position, table in enumerate(about.tables):
            found.append(_NamedTable(file, database, stored_name(position), table))
            parts.append((file, table.part if len(about.tables) > 1 else ""))
    names, clashes = name_tables(parts)
    contents.tables = dict(zip(names, found, strict=True))
    contents.notes += clashes
    if listing.withheld:
        count = pluralize(listing.withheld, "file")
        contents.notes.append(f"Left out by the user's rules, or for a secret name: {count}.")
    if listing.others:
        contents.notes.append(f"Left out for their formats: {name_some(listing.others)}.")
    return contents


def _name_problems(problems: dict[str, str]) -> list[str]:
    return [f"{file} could not be read. {problem}" for file, problem in problems.items()]


def _definition(name: str, named: _NamedTable) -> str:
    table = named.table
    origin = f"{named.file}, {quote_name(table.part)}" if table.part else named.file
    items = [
        (
            f"{quote_name(column.name)} {column.type}",
            " ".join(filter(None, [column.warning, column.note, column.values])),
        )
        for column in table.columns
    ]
    comment = f"{pluralize(table.rows, 'row')} from {origin}"
    remarks = [*table.warnings, *table.notes]
    return create_statement(f"TABLE {quote_name(name)}", comment, items, remarks)


def _warnings(tables: dict[str, _NamedTable], names: Iterable[str]) -> list[str]:
    """Those of the tables, and of their columns among the names."""
    names = set(names)
    takes_all = not names.isdisjoint(_TAKES_ALL_COLUMNS)
    notes = []
    by_warning: dict[str, list[str]] = {}
    for name, each in tables.items():
        notes += [f"In {name}: {warning}" for warning in each.table.warnings]
        for column in each.table.columns:
            if column.warning and (takes_all or fold(column.name) in names):
                by_warning.setdefault(column.warning, []).append(quote_name(column.name))
    on_columns = [f"{', '.join(columns)}: {warning}" for warning, columns in by_warning.items()]
    if len(on_columns) > _MAX_NOTES_ON_COLUMNS:
        on_columns[_MAX_NOTES_ON_COLUMNS:] = ["The schema has warnings on more of the columns."]
    return notes + on_columns
