"""What every kind of database provides, and how a tool finds one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from agent_cli.errors import ToolError, UsageError
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.statements import Dialect, Statement, bind, require_one_query
from agent_cli.tooling.context import current_call
from agent_cli.tooling.source import Source
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest, tool_name

MAX_QUERIES_AT_ONCE = 4
MAX_CALL_SECONDS = 24 * 60 * 60
"""The limit of a tool. A database times its queries itself, since waiting for a connection or
loading a file is not a slow query."""


@quick_dataclass(kw_only=True)
class DatabaseOptions:
    """The settings that every kind of database has."""

    description: str = ""
    max_rows: int | None = None
    timeout: float = 30

    def check_limits(self, label: str) -> None:
        has_valid_rows = self.max_rows is None or self.max_rows > 0
        if not (has_valid_rows and 0 < self.timeout < math.inf):
            raise UsageError(f"Set 'max_rows' and 'timeout' in [{label}] to numbers above 0.")


@quick_dataclass(kw_only=True)
class FileOptions(DatabaseOptions):
    path: str


@quick_dataclass
class Catalog:
    tables: dict[str, str]
    """The name of each table and view, as a query would write it, with words to find it by."""
    notes: list[str] = field(default_factory=list)
    """What is missing from it, and why."""


class Database(Protocol):
    """A database that can only be read. Its methods raise ToolError."""

    product: str
    """Such as `SQLite`. It tells the model which dialect of SQL to write."""
    dialect: Dialect

    async def check(self) -> None:
        """Fail if it cannot be reached now."""

    async def catalog(self) -> Catalog: ...

    async def definitions(self, names: list[str]) -> list[str]:
        """The `CREATE` statements of these tables."""

    async def query(self, statement: Statement, limits: RowLimits) -> Rows: ...


@dataclass(kw_only=True)
class DatabaseSource(Source):
    name: str
    """As in its entry. A source of another kind may have it too, and then a key differs from it."""
    database: Database
    options: DatabaseOptions

    async def query(self, sql: str, limits: RowLimits, values: Mapping[str, object] = {}) -> Rows:
        """Run one statement, with a value for each of its `:name` parameters."""
        dialect = self.database.dialect
        require_one_query(sql, dialect)
        return await self.database.query(bind(sql, values, dialect), limits)


def find_database(name: str) -> DatabaseSource:
    """The open SQL source of this name, among those of the running call."""
    sources = [each for each in current_call().sources.values() if isinstance(each, DatabaseSource)]
    names = [source.name for source in sources]
    if name not in names:
        raise ToolError(f"No database is named '{name}'. {suggest(name, dict.fromkeys(names))}")
    if names.count(name) > 1:
        raise ToolError(
            f"Several databases are named '{name}', so this tool cannot choose. The user must give "
            "them names of their own in the config."
        )
    return sources[names.index(name)]


def query_tool_of(arguments: Mapping[str, object]) -> str:
    """For a tool that runs the model's SQL on `source`, the tool whose rules bind it too."""
    return tool_name(f"{arguments.get('source')}_query")


def too_slow(timeout: float) -> str:
    return f"The time limit is {timeout:g} s. Try a query that does less work."
