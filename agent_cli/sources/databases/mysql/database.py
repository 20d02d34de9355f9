"""Runs the model's statements on MySQL or MariaDB, and explains the server's errors."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.cursors import SSCursor

from agent_cli.errors import ToolError
from agent_cli.sources.databases.database import MAX_QUERIES_AT_ONCE, Catalog, too_slow
from agent_cli.sources.databases.mysql import catalog
from agent_cli.sources.databases.mysql.connection import Session
from agent_cli.sources.databases.mysql.functions import refuse_effects
from agent_cli.sources.databases.rows import RowLimits, Rows
from agent_cli.sources.databases.servers import (
    CONNECT_SECONDS,
    GRACE_SECONDS,
    MAX_ERROR_CHARACTERS,
    ServerOptions,
)
from agent_cli.sources.databases.statements import MYSQL, READ_ONLY, Statement
from agent_cli.system.threads import in_thread
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

T = TypeVar("T")

_MAX_WARNINGS = 3
_TIMED_OUT = (1969, 3024)
_NOT_ALLOWED = "The user's account does not allow this."
_LOST = "The connection was lost. The next call makes a new one."
_ADVICE = {
    1054: "Check the statement against the schema. Text goes in single quotes.",
    1064: "Send one statement, in MySQL's dialect.",
    1792: READ_ONLY,
    **dict.fromkeys([1044, 1142, 1143, 1227, 1370], _NOT_ALLOWED),
    **dict.fromkeys([1927, 2006, 2013], _LOST),
}
_TYPES = {
    **{getattr(FIELD_TYPE, name): name for name in dir(FIELD_TYPE) if name.isupper()},
    FIELD_TYPE.TINY: "TINYINT",
    FIELD_TYPE.SHORT: "SMALLINT",
    FIELD_TYPE.INT24: "MEDIUMINT",
    FIELD_TYPE.LONG: "INT",
    FIELD_TYPE.LONGLONG: "BIGINT",
    FIELD_TYPE.NEWDECIMAL: "DECIMAL",
    FIELD_TYPE.ENUM: "ENUM",
    FIELD_TYPE.STRING: "CHAR",
    FIELD_TYPE.VAR_STRING: "VARCHAR",
    **{getattr(FIELD_TYPE, f"{size}BLOB"): "TEXT" for size in ("", "TINY_", "MEDIUM_", "LONG_")},
}


class MysqlDatabase:
    product = "MySQL"
    dialect = MYSQL

    def __init__(self, parameters: Json, options: ServerOptions) -> None:
        self._parameters = parameters
        self._options = options
        self._connections = asyncio.Semaphore(MAX_QUERIES_AT_ONCE)

    async def check(self) -> None:
        version = await self._in_session(lambda connection, _: connection.get_server_info())
        self.product = "MariaDB" if "mariadb" in version.lower() else "MySQL"

    async def catalog(self) -> Catalog:
        return Catalog(await self._in_session(lambda each, _: catalog.list_tables(each.cursor())))

    async def definitions(self, names: list[str]) -> list[str]:
        return await self._in_session(lambda each, _: catalog.define_tables(each.cursor(), names))

    async def query(self, statement: Statement, limits: RowLimits) -> Rows:
        def read(connection: "pymysql.Connection", session: Session) -> Rows:
            sql = connection.cursor().mogrify(statement.sql, statement.values or None)
            refuse_effects(connection.cursor(), sql, self._options.trusted_functions)
            return _read_rows(connection, session, sql, limits)

        return await self._in_session(read)

    async def _in_session(self, work: "Callable[[pymysql.Connection, Session], T]") -> T:
        timeout = self._options.timeout
        session = Session(self._parameters, timeout)

        def run() -> T:
            with session.opened() as connection:
                return work(connection, session)

        try:
            async with (
                self._connections,
                asyncio.timeout(CONNECT_SECONDS + timeout + GRACE_SECONDS),
            ):
                return await in_thread(run)
        except pymysql.Error as error:
            raise ToolError(f"{self.product}: {_explain(error, timeout)}") from None
        except TimeoutError:
            await in_thread(session.stop)
            raise ToolError(f"{self.product} did not answer. {too_slow(timeout)}") from None
        except asyncio.CancelledError:
            await in_thread(session.stop)
            raise


def _read_rows(
    connection: "pymysql.Connection", session: Session, sql: str, limits: RowLimits
) -> Rows:
    earlier_warnings = _warnings(connection)  # A query that reads no table keeps them.
    cursor = connection.cursor(SSCursor)
    try:
        cursor.execute(sql)
        if not cursor.description:
            raise ToolError(READ_ONLY)
        names = [column[0] for column in cursor.description]
        result = Rows(names, [_TYPES.get(column[1], "") for column in cursor.description], limits)
        result.add_all(iter(cursor.fetchone, None))
        if result.is_cut:  # The protocol has no other way to decline the remaining rows.
            session.stop("QUERY")
            return result
    finally:
        with suppress(pymysql.Error):
            cursor.close()
    # MySQL only warns where it takes text for 0, or cuts what GROUP_CONCAT gives.
    new = [each for each in _warnings(connection) if each not in earlier_warnings]
    result.notes = [f"The server warns: {text}." for text in new[:_MAX_WARNINGS]]
    return result


def _warnings(connection: "pymysql.Connection") -> list[str]:
    cursor = connection.cursor()
    cursor.execute("SHOW WARNINGS")
    return [text.rstrip(".") for level, _, text in cursor.fetchall() if level != "Note"]


def _explain(error: pymysql.Error, timeout: float) -> str:
    code, message = error.args if len(error.args) == 2 else (0, str(error))
    advice = _ADVICE.get(code, "Check the statement against the schema.")
    if code in _TIMED_OUT or "timed out" in message:
        advice = too_slow(timeout)
    return f"{one_line(message, MAX_ERROR_CHARACTERS).rstrip('.')}. {advice}"
