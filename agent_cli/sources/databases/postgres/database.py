"""Runs the model's statements on PostgreSQL, and explains the server's errors."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import cast

import psycopg
from psycopg import errors, generators, pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq.abc import PGresult
from psycopg.rows import TupleRow

from agent_cli.errors import ToolError
from agent_cli.sources.databases.database import MAX_QUERIES_AT_ONCE, Catalog, too_slow
from agent_cli.sources.databases.postgres import catalog
from agent_cli.sources.databases.postgres.connection import Connection, read_only_transaction
from agent_cli.sources.databases.postgres.functions import refuse_effects
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.servers import GRACE_SECONDS, MAX_ERROR_CHARACTERS, ServerOptions
from agent_cli.sources.databases.statements import POSTGRES, READ_ONLY, Statement
from agent_cli.util.text import one_line

_UNNAMED_STATEMENT = b""


class PostgresDatabase:
    """Reads a database through a new connection for each request."""

    product = "PostgreSQL"
    dialect = POSTGRES

    def __init__(self, parameters: dict[str, str], options: ServerOptions) -> None:
        self._parameters = parameters
        self._options = options
        self._connections = asyncio.Semaphore(MAX_QUERIES_AT_ONCE)

    async def check(self) -> None:
        async with self._transaction():
            pass

    async def catalog(self) -> Catalog:
        async with self._transaction() as connection:
            return Catalog(await catalog.list_tables(connection))

    async def definitions(self, names: list[str]) -> list[str]:
        async with self._transaction() as connection:
            return await catalog.define_tables(connection, names)

    async def query(self, statement: Statement, limits: RowLimits) -> Rows:
        async with self._transaction() as connection:
            await refuse_effects(connection, statement.sql, self._options.trusted_functions)
            columns, types = await _describe_columns(connection, statement)
            if not columns:  # Such as SELECT INTO.
                raise ToolError(READ_ONLY)
            result = Rows(columns, types, limits)
            cursor = psycopg.AsyncRawCursor(connection)
            stream = cursor.stream(statement.sql.encode(), statement.values or None)
            # Closing the stream early cancels the query, so the other rows are never sent.
            async with aclosing(cast(AsyncGenerator[TupleRow], stream)) as rows:
                async for row in rows:
                    if not result.add(row):
                        break
            return result

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Connection]:
        timeout = self._options.timeout
        try:
            async with (
                self._connections,
                read_only_transaction(self._parameters, timeout) as connection,
                asyncio.timeout(timeout + GRACE_SECONDS),
            ):
                yield connection
        except psycopg.Error as error:
            raise ToolError(_explain(error, timeout)) from None
        except TimeoutError:
            raise ToolError(f"PostgreSQL did not answer. {too_slow(timeout)}") from None


async def _describe_columns(
    connection: Connection, statement: Statement
) -> tuple[list[str], list[str]]:
    """The names and types of the statement's columns, without running it."""
    transformer = Transformer(connection)
    transformer.dump_sequence(statement.values, [PyFormat.AUTO] * len(statement.values))
    connection.pgconn.send_prepare(_UNNAMED_STATEMENT, statement.sql.encode(), transformer.types)
    await _receive_result(connection)
    connection.pgconn.send_describe_prepared(_UNNAMED_STATEMENT)
    description = await _receive_result(connection)
    positions = range(description.nfields)
    names = [(description.fname(position) or b"").decode() for position in positions]
    types = [await _type_name(connection, description.ftype(position)) for position in positions]
    return names, types


async def _type_name(connection: Connection, oid: int) -> str:
    if known := connection.adapters.types.get(oid):
        return known.regtype + ("[]" if oid == known.array_oid else "")
    cursor = await connection.execute("SELECT pg_catalog.format_type(%s::oid, NULL)", [oid])
    return "".join(name for (name,) in await cursor.fetchall())


async def _receive_result(connection: Connection) -> PGresult:
    results: list[PGresult] = await connection.wait(generators.execute(connection.pgconn))
    result = results[0]
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result)
    return result


def _explain(error: psycopg.Error, timeout: float) -> str:
    """The server's message with its details, followed by what to try next."""
    message = one_line(str(error.diag.message_primary or error), MAX_ERROR_CHARACTERS)
    sentences = [f"PostgreSQL: {message.rstrip('.')}."]
    if error.diag.message_detail:
        sentences.append(one_line(error.diag.message_detail, MAX_ERROR_CHARACTERS))
    sentences.append(error.diag.message_hint or _advice(error, timeout))
    return " ".join(sentences)


def _advice(error: psycopg.Error, timeout: float) -> str:
    if "statement pooling" in str(error):
        return "A read-only transaction needs PgBouncer's pool_mode of transaction or session."
    match error:
        case errors.ReadOnlySqlTransaction():
            return READ_ONLY
        case errors.QueryCanceled():
            return too_slow(timeout)
        case errors.InsufficientPrivilege():
            return "The user's role does not allow this."
        case errors.AdminShutdown() | psycopg.OperationalError(sqlstate=None):
            return "The connection was lost. The next call makes a new one."
        case errors.SyntaxError():
            return "Send one statement, in PostgreSQL's dialect."
    return "Check the statement against the schema."
