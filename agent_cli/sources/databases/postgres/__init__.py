"""`[postgres.NAME]`: a PostgreSQL database that the model can read, and cannot change.

This module can be imported without psycopg, which is an optional dependency.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from agent_cli.config.validation import parse_table
from agent_cli.errors import UsageError
from agent_cli.sources.databases.servers import (
    ServerOptions,
    default_name,
    how_to_write_a_url,
    read_url,
)
from agent_cli.sources.databases.tools import database_source
from agent_cli.sources.variables import read_secret
from agent_cli.system.threads import in_thread
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.util import secrets
from agent_cli.util.extras import require_extra

__all__ = ["default_name", "open_source"]


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(ServerOptions, entry.table("url"), f"[{entry.label}]")
    options.check_limits(entry.label)
    require_extra("postgres", "psycopg", entry.label)
    await in_thread(lambda: import_module("psycopg"))  # The other sources start meanwhile.

    from agent_cli.sources.databases.postgres.connection import connection_parameters
    from agent_cli.sources.databases.postgres.database import PostgresDatabase

    try:
        url = read_url(options, entry, ["postgresql", "postgres"])
        parameters = connection_parameters(url, entry.environment)
    except ValueError:
        message = how_to_write_a_url(entry.label, "postgresql", "libpq's parameters")
        raise UsageError(message) from None
    if options.password_env:
        parameters["password"] = read_secret(options.password_env, "password_env", entry)
    secrets.protect_variables(["PGPASSWORD"])
    secrets.protect(parameters.get("password", ""))
    secrets.protect(parameters.get("sslpassword", ""))
    yield await database_source(PostgresDatabase(parameters, options), entry, options)
