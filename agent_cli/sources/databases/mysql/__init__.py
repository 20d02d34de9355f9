"""`[mysql.NAME]`: a MySQL or MariaDB database that the model can read, and cannot change.

This module can be imported without PyMySQL, which is an optional dependency.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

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
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.util import secrets
from agent_cli.util.extras import require_extra

__all__ = ["default_name", "open_source"]


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = parse_table(ServerOptions, entry.table("url"), f"[{entry.label}]")
    options.check_limits(entry.label)
    require_extra("mysql", "pymysql", entry.label)

    from agent_cli.sources.databases.mysql.connection import URL_PARAMETERS, connection_parameters
    from agent_cli.sources.databases.mysql.database import MysqlDatabase

    try:
        parameters = connection_parameters(read_url(options, entry, ["mysql", "mariadb"]), entry)
    except ValueError:
        raise UsageError(how_to_write_a_url(entry.label, "mysql", URL_PARAMETERS)) from None
    if options.password_env:
        parameters["password"] = read_secret(options.password_env, "password_env", entry)
    secrets.protect_variables(["MYSQL_PWD"])
    secrets.protect(parameters["password"])
    yield await database_source(MysqlDatabase(parameters, options), entry, options)
