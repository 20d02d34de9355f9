"""`[sqlite.NAME]`: a SQLite database that the model can read, and cannot change."""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, ToolError
from agent_cli.sources.databases.rows import RowLimits
from agent_cli.sources.databases.tools import DatabaseOptions, database_source
from agent_cli.tooling.process import capture
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

_FILE_HEADER = b"SQLite format 3\0"
# The child imports `databases` as a top-level package, so that it loads nothing else of ours.
_START_CHILD = """
import sys
sys.path.append(sys.argv[1])
from databases.sqlite_process import main
main()
"""


@quick_dataclass(kw_only=True)
class SqliteOptions(DatabaseOptions):
    path: str


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(SqliteOptions, entry.table("path"), f"[{entry.label}]")
    options.check_limits(entry.label)
    path = entry.path(options.path).absolute()
    _check_file(path)
    yield database_source(SqliteDatabase(path, options), entry, options)


def _check_file(path: Path) -> None:
    try:
        if not path.is_file():
            raise AgentError(f"There is no database file at {path}. Check the path.")
        with path.open("rb") as file:
            header = file.read(len(_FILE_HEADER))
    except OSError as error:
        raise AgentError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    if header not in (_FILE_HEADER, b""):
        raise AgentError(f"{path} is not a SQLite database, or is encrypted. Name another file.")


class SqliteDatabase:
    """Reads a database file through a new child process for each request."""

    product = "SQLite"

    def __init__(self, path: Path, options: DatabaseOptions) -> None:
        self._path = path
        self._options = options

    async def tables(self) -> dict[str, str]:
        return dict.fromkeys(await self._request("tables"), "")

    async def definitions(self, names: list[str]) -> list[str]:
        return list(await self._request("definitions", names=names))

    async def query(self, sql: str, limits: RowLimits) -> Json:
        return dict(await self._request("query", sql=sql, limits=limits))

    async def _request(self, action: str, **arguments: object) -> Any:
        request = {"action": action, "path": str(self._path), **arguments}
        # -I and -S keep the child from importing what a sandboxed command can write: the working
        # directory, PYTHONPATH, and the .pth files of a virtual environment in the project.
        argv = [sys.executable, "-I", "-S", "-c", _START_CHILD, str(Path(__file__).parent)]
        try:
            child = await capture(argv, stdin=json.dumps(request), timeout=self._options.timeout)
        except ToolError as error:
            cause = str(error).partition("\n")[0]
            raise ToolError(f"{cause} Try a query that does less work.") from None
        if child["exit_code"]:
            message = child["stderr"].strip()
            raise ToolError(message or f"The query ended with exit code {child['exit_code']}.")
        return json.loads(child["stdout"])
