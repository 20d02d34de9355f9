"""Opens a `[data.NAME]` entry."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, UsageError
from agent_cli.files.secret_files import is_secret
from agent_cli.sources.databases.data.database import FilesDatabase
from agent_cli.sources.databases.data.tables import MAX_MEMORY
from agent_cli.sources.databases.database import FileOptions
from agent_cli.sources.databases.tools import database_source
from agent_cli.sources.databases.workers import QueryWorkers
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.util.extras import require_extra


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(FileOptions, entry.table("path"), f"[{entry.label}]")
    options.check_limits(entry.label)
    if not options.path:
        raise UsageError(f"The path of [{entry.label}] is empty. Name a file or a directory.")
    for module in ("duckdb", "python_calamine"):
        require_extra("data", module, entry.label)
    place = entry.path(options.path).absolute()
    if is_secret(place, entry.environment):
        raise AgentError(
            f"{place} is not read, because its path suggests that it holds secrets. "
            "Move or rename it."
        )
    time_zone = {name: value for name, value in entry.environment.variables.items() if name == "TZ"}
    workers = QueryWorkers(max_memory=MAX_MEMORY, timeout=options.timeout, variables=time_zone)
    with closing(workers):
        database = FilesDatabase(place, workers)
        source = await database_source(database, entry, options)
        database.warn = lambda text: source.warnings.append(f"{entry.label}: {text}")
        yield source
