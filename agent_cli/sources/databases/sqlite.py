"""`[sqlite.NAME]`: a SQLite database that the model can read, and cannot change."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from agent_cli.config.validation import parse_table
from agent_cli.errors import ToolError
from agent_cli.sources.databases.database import Catalog, FileOptions
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.statements import SQLITE, Statement
from agent_cli.sources.databases.tools import database_source
from agent_cli.sources.databases.workers import QueryWorkers
from agent_cli.tooling.source import Source, SourceConfig

_FILE_HEADER = b"SQLite format 3\0"
_WORKER = "agent_cli.sources.databases.sqlite_worker"
_MAX_MEMORY = 2_000_000_000
"""Of the process, which also holds the rows of a saved table."""


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(FileOptions, entry.table("path"), f"[{entry.label}]")
    options.check_limits(entry.label)
    with closing(QueryWorkers(max_memory=_MAX_MEMORY, timeout=options.timeout)) as workers:
        database = SqliteDatabase(entry.path(options.path).absolute(), workers)
        yield await database_source(database, entry, options)


class SqliteDatabase:
    product = "SQLite"
    dialect = SQLITE

    def __init__(self, path: Path, workers: QueryWorkers) -> None:
        self._path = path
        self._workers = workers

    async def check(self) -> None:
        path = self._path
        try:
            if not path.is_file():
                raise ToolError(f"There is no database file at {path}. Check the path.")
            with path.open("rb") as file:
                header = file.read(len(_FILE_HEADER))
        except OSError as error:
            message = f"Cannot read {path}: {error.strerror}. Check its permissions."
            raise ToolError(message) from None
        if header not in (_FILE_HEADER, b""):
            raise ToolError(f"{path} is not a SQLite database, or is encrypted. Name another file.")

    async def catalog(self) -> Catalog:
        return Catalog(dict.fromkeys(await self._definitions(), ""))

    async def definitions(self, names: list[str]) -> list[str]:
        found = await self._definitions()
        return [found[name] for name in names if name in found]

    async def query(self, statement: Statement, limits: RowLimits) -> Rows:
        rows: Rows = await self._workers.call(f"{_WORKER}:query", self._path, statement, limits)
        return rows

    async def _definitions(self) -> dict[str, str]:
        return dict(await self._workers.call(f"{_WORKER}:definitions", self._path))
