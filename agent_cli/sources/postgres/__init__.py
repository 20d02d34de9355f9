"""`[postgres.NAME]`: a PostgreSQL database that the model can read, and cannot change.

This module can be imported without psycopg, which is an optional dependency.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import field
from importlib import import_module
from urllib.parse import parse_qs, unquote

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, ToolError, UsageError
from agent_cli.sources.databases.tools import DatabaseOptions, database_source
from agent_cli.sources.variables import expand_variables, read_secret
from agent_cli.system.threads import in_thread
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

__all__ = ["default_name", "open_source"]

# A second @, or one after a slash, comes from a password that is not percent-encoded. libpq would
# take a piece of that password for the host or the database, and quote it in an error.
_URL = re.compile(
    r"(?P<start>postgres(ql)?://([^@/?:]*(:(?P<password>[^@/]*))?@)?)"
    r"[^@/?]*(/(?P<database>[^@?]*))?(\?(?P<query>[^@]*))?"
)


@quick_dataclass(kw_only=True)
class PostgresOptions(DatabaseOptions):
    url: str = field(repr=False)
    password_env: str = ""


def default_name(url: str) -> str:
    """The name of the URL's database, fit to start a tool's name. `postgres` if it has none."""
    match = _URL.fullmatch(url.strip())
    if not match:
        return "postgres"
    query = parse_qs(match["query"] or "")
    database = query["dbname"][-1] if "dbname" in query else unquote(match["database"] or "")
    name = re.sub(r"[^A-Za-z0-9_]+", "_", database).strip("_")
    return name if name[:1].isalpha() else "postgres"


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(PostgresOptions, entry.table("url"), f"[{entry.label}]")
    options.check_limits(entry.label)
    await _import_driver(entry.label)

    from agent_cli.sources.postgres.connection import connection_parameters
    from agent_cli.sources.postgres.database import PostgresDatabase

    try:
        parameters = connection_parameters(_read_url(options, entry), entry.environment)
    except ValueError:
        # The URL is never quoted, because it may hold the password.
        raise UsageError(
            f"Fix the URL of {entry.label}: write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
            "with only libpq's parameters after a ?. Inside a part, write @ as %40, / as %2F, "
            "a space as %20 and % as %25."
        ) from None
    if options.password_env:
        parameters["password"] = read_secret(options.password_env, "password_env", entry)
    secrets.protect_variables(["PGPASSWORD"])
    secrets.protect(parameters.get("password", ""))
    secrets.protect(parameters.get("sslpassword", ""))

    database = PostgresDatabase(parameters, options)
    try:
        await database.check_connection()
    except ToolError as error:
        raise AgentError(f"{entry.label}: {error}") from None
    yield database_source(database, entry, options)


async def _import_driver(label: str) -> None:
    try:
        await in_thread(lambda: import_module("psycopg"))
    except ImportError:
        raise UsageError(
            f"{label} needs the extra 'postgres'. Install it from agent's own project directory: "
            'pip install ".[postgres]"'
        ) from None


def _read_url(options: PostgresOptions, entry: SourceConfig) -> str:
    """The URL with its variables filled in. Raises ValueError if it is malformed."""
    url = expand_variables(options.url, entry).strip()
    match = _URL.fullmatch(url)
    if not match:
        raise ValueError("not a PostgreSQL URL")
    if match["password"]:
        secrets.protect(match["password"])
        # A password that is too short to be masked alone is still masked as part of its URL.
        secrets.protect(match["start"])
    return url
