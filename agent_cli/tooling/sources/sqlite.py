"""`[sqlite.NAME]`: a database that the model can read, and cannot change.

Each query runs this module as a child process. A thread would not do: SQLite cannot be interrupted
inside one slow function, and its memory limit holds for a whole process.
"""

import json
import math
import sqlite3
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, ToolError, UsageError
from agent_cli.messages import Json
from agent_cli.tooling.process import run_command
from agent_cli.tooling.sources import Entry
from agent_cli.tooling.tool import AnyTool, tool

_HEADER = b"SQLite format 3\0"
_HEAP_BYTES = 256_000_000
_RESULT_BYTES = 80_000
_CELL_LENGTH = 2_000
_LOCK_SECONDS = 2
_SCHEMA = """
    SELECT sql FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name
"""
# With any other pragma, an argument sets something.
_DESCRIBING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list"}
_DESCRIBING_PRAGMAS |= {"index_info", "index_xinfo", "index_list"}
_READ_ONLY = "The database is read-only. Use a SELECT statement."
_ADVICE = {
    sqlite3.SQLITE_AUTH: _READ_ONLY,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_BUSY: "Another program is writing to it. Try again shortly.",
    sqlite3.SQLITE_CANTOPEN: "Ask the user whether the file still exists and can be read.",
    sqlite3.SQLITE_CORRUPT: "Tell the user that the file is damaged.",
    sqlite3.SQLITE_NOTADB: "Tell the user that the file is damaged.",
}


@dataclass(frozen=True)
class Options:
    path: str
    description: str = ""
    max_rows: int = 200
    timeout: float = 30


@asynccontextmanager
async def open_tools(entry: Entry) -> AsyncIterator[list[AnyTool]]:
    table = {"path": entry.value} if isinstance(entry.value, str) else entry.value
    options = parse_table(Options, table, f"[{entry.label}]")
    if not (options.max_rows > 0 and 0 < options.timeout < math.inf):
        raise UsageError(f"Set 'max_rows' and 'timeout' in [{entry.label}] to numbers above 0.")
    path = entry.path(options.path).absolute()
    _check_file(path)

    async def ask(sql: str, max_rows: int, cell_length: int) -> Json:
        request = {"path": str(path), "sql": sql, "max_rows": max_rows, "cell_length": cell_length}
        return await _in_child(request, options.timeout)

    def offer(suffix: str, job: str, function: Callable[..., object]) -> AnyTool:
        description = f"{job} the SQLite database '{entry.name}'. {options.description}".strip()
        # The tool's limit lies past the query's, whose error says what to try next.
        define = tool(
            name=f"{entry.name}_{suffix}", description=description, timeout=options.timeout + 5
        )
        return replace(define(function), source=entry.label)

    async def schema() -> Json:
        answer = await ask(_SCHEMA, sys.maxsize, _RESULT_BYTES // 2)
        tables: Json = {"schema": [statement for (statement,) in answer["rows"]]}
        if "note" in answer:
            tables["note"] = "There are more tables. Query sqlite_master for them."
        return tables

    async def query(sql: str) -> Json:
        return await ask(sql, options.max_rows, _CELL_LENGTH)

    yield [
        offer("schema", "Show the tables and columns of", schema),
        offer("query", "Run one read-only SQL statement on", query),
    ]


def _check_file(path: Path) -> None:
    try:
        if not path.is_file():
            raise AgentError(f"There is no database file at {path}. Check the path.")
        with path.open("rb") as file:
            header = file.read(len(_HEADER))
    except OSError as error:
        raise AgentError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    if header not in (_HEADER, b""):
        raise AgentError(f"{path} is no SQLite database, or is encrypted. Name another file.")


async def _in_child(request: Json, timeout: float) -> Json:
    # -P keeps the working directory off the child's import path.
    argv = [sys.executable, "-P", "-m", __name__]
    try:
        child = await run_command(argv, stdin=json.dumps(request), timeout=timeout)
    except ToolError as error:
        cause = str(error).partition("\n")[0]
        raise ToolError(f"{cause} Try a query that does less work.") from None
    if child["exit_code"]:
        raise ToolError(child["stderr"].strip() or f"The query ended with {child['exit_code']}.")
    answer: Json = json.loads(child["stdout"])
    return answer


def _connect(path: str) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, uri=True, timeout=_LOCK_SECONDS, isolation_level=None)
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorize)
    return connection


def _authorize(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    """Refuses what `mode=ro` allows: other files (VACUUM INTO attaches one too) and settings."""
    is_pragma = action == sqlite3.SQLITE_PRAGMA
    sets = is_pragma and argument is not None and str(name).lower() not in _DESCRIBING_PRAGMAS
    return sqlite3.SQLITE_DENY if sets or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


def _select(path: str, sql: str, max_rows: int, cell_length: int) -> Json:
    with closing(_connect(path)) as connection:
        cursor = connection.execute(sql)
        rows: list[list[object]] = []
        answer: Json = {"columns": [column[0] for column in cursor.description or ()], "rows": rows}
        size = 0
        for values in cursor:
            row = [_cell(value, cell_length) for value in values]
            size += len(json.dumps(row, ensure_ascii=False).encode()) + len(", ")
            if len(rows) == max_rows or size > _RESULT_BYTES:
                answer["note"] = (
                    f"Cut after {len(rows)} rows. Filter, aggregate, select fewer columns, "
                    "or continue with LIMIT and OFFSET."
                )
                break
            rows.append(row)
        return answer


def _cell(value: object, length: int) -> object:
    match value:
        case bytes():
            return f"[blob of {len(value):,} bytes]"
        case str() if len(value) > length:
            return f"{value[:length]}[cut from {len(value):,} characters; use substr() for more]"
        case float() if math.isinf(value):
            return str(value)
    return value


def _answer_parent() -> None:
    try:
        print(json.dumps(_select(**json.load(sys.stdin))))
    except MemoryError:
        sys.exit(f"The query needs over {_HEAP_BYTES // 10**6} MB of memory. Ask for less at once.")
    except sqlite3.Error as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        advice = _ADVICE.get(primary_code, "Check the statement against the schema.")
        sys.exit(f"SQLite: {str(error).rstrip('.')}. {advice}")


if __name__ == "__main__":
    _answer_parent()
