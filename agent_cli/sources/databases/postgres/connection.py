"""Opens a read-only transaction on a PostgreSQL server, and decodes the values that it sends."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow
from psycopg.types.string import TextLoader

from agent_cli.errors import ToolError
from agent_cli.sources.databases.servers import CONNECT_SECONDS
from agent_cli.system.environment import Environment
from agent_cli.util.json_values import parse_json
from agent_cli.util.text import one_line, printable

Connection = psycopg.AsyncConnection[TupleRow]

_ROLLBACK_SECONDS = 1
_MAX_TIMEOUT_MILLISECONDS = 2**31 - 1
_OPEN_TRANSACTION = (TransactionStatus.INTRANS, TransactionStatus.INERROR)
# Values of all other types stay in the server's own text. Python's types would lose some of them,
# such as the date `infinity` or the months of an interval.
_DECODED_TYPES = {"bool", "int2", "int4", "int8", "oid", "float4", "float8", "numeric", "bytea"}
# The transaction's first query also fixes it as read-only: SET TRANSACTION is refused after it.
_BEGIN = """
    BEGIN READ ONLY;
    SET LOCAL statement_timeout = {milliseconds};
    SET LOCAL DateStyle = ISO;
    SET LOCAL standard_conforming_strings = on;
    SELECT 1
"""


def connection_parameters(url: str, environment: Environment) -> dict[str, str]:
    """libpq's parameters for the URL and the PG* variables. ValueError if the URL is malformed."""
    try:
        from_url = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except psycopg.ProgrammingError:
        raise ValueError("libpq cannot parse the URL") from None
    service = from_url.get("service") or environment.variables.get("PGSERVICE")
    if service:
        # A service's settings rank between the URL and the variables, so libpq must merge them.
        parameters = {"service": service} | from_url
    else:
        parameters = _from_variables(environment) | from_url
        if not parameters.get("passfile"):
            parameters["passfile"] = str(environment.home / ".pgpass")
    if not parameters.get("connect_timeout"):
        parameters["connect_timeout"] = str(CONNECT_SECONDS)
    return parameters | {"client_encoding": "UTF8", "fallback_application_name": "agent"}


def _from_variables(environment: Environment) -> dict[str, str]:
    parameters = {}
    for option in psycopg.pq.Conninfo.get_defaults():
        keyword = option.keyword.decode()
        if not option.envvar or keyword == "service":
            continue
        value = environment.variables.get(option.envvar.decode())
        if value:
            parameters[keyword] = value
        elif option.val and option.val != option.compiled:
            # libpq would take this from the process's variables, which may be another assistant's.
            parameters[keyword] = (option.compiled or b"").decode()
    return parameters


@asynccontextmanager
async def read_only_transaction(
    parameters: dict[str, str], timeout: float
) -> AsyncIterator[Connection]:
    """A new connection in a transaction that is never committed.

    No connection is reused, so no setting or lock outlives its call, and a server that was
    restarted needs no special handling.
    """
    try:
        connection = await psycopg.AsyncConnection.connect(
            make_conninfo("", **parameters), autocommit=True, prepare_threshold=None
        )
    except (psycopg.Error, UnicodeError) as error:
        cause = printable(one_line(str(error), 600)).removeprefix("connection failed: ")
        raise ToolError(
            f"Cannot connect to PostgreSQL: {cause.rstrip('.')}. "
            "Check the server, the URL and the password."
        ) from None
    try:
        _register_loaders(connection.adapters)
        milliseconds = min(math.ceil(timeout * 1000), _MAX_TIMEOUT_MILLISECONDS)
        await connection.execute(_BEGIN.format(milliseconds=milliseconds))
        yield connection
    finally:
        await _close(connection)


async def _close(connection: Connection) -> None:
    """PgBouncer drops its own connection to the server if ours ends inside a transaction."""
    try:
        if connection.info.transaction_status in _OPEN_TRANSACTION:
            with suppress(psycopg.Error, TimeoutError):
                async with asyncio.timeout(_ROLLBACK_SECONDS):
                    await connection.execute("ROLLBACK")
    finally:
        await connection.close()


def _register_loaders(adapters: AdaptersMap) -> None:
    """An array's loader uses that of its elements, so arrays need none of their own."""
    for info in adapters.types:
        if info.name not in _DECODED_TYPES:
            adapters.register_loader(info.oid, TextLoader)
    adapters.register_loader("json", _JsonLoader)
    adapters.register_loader("jsonb", _JsonLoader)


class _JsonLoader(Loader):
    """Gives JSON as a value, or as text if Python cannot parse it."""

    def load(self, data: Buffer) -> object:
        text = str(data, "utf-8")
        try:
            return parse_json(text)
        except ValueError:
            return text
