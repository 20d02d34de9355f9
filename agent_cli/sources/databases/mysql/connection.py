"""Opens a read-only session on a MySQL or MariaDB server. Everything here blocks."""

import getpass
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql import converters
from pymysql.constants import FIELD_TYPE

from agent_cli.errors import ToolError
from agent_cli.sources.databases.servers import CONNECT_SECONDS, GRACE_SECONDS
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line, printable

URL_PARAMETERS = "socket, ssl-mode, ssl-ca, ssl-cert or ssl-key"

_FILES = {
    "socket": "unix_socket",
    "unix-socket": "unix_socket",
    "ssl-ca": "ssl_ca",
    "ssl-cert": "ssl_cert",
    "ssl-key": "ssl_key",
}
_SSL_MODES: dict[str, Json] = {
    "DISABLED": {"ssl_disabled": True},
    "PREFERRED": {},
    "REQUIRED": {"ssl": {"verify_mode": False}},
    "VERIFY_CA": {"ssl_verify_cert": True},
    "VERIFY_IDENTITY": {"ssl_verify_cert": True, "ssl_verify_identity": True},
}
# Any other mode could change how the server splits a statement, which the guards rely on.
_KEPT_MODES = {"ONLY_FULL_GROUP_BY", "PIPES_AS_CONCAT", "NO_UNSIGNED_SUBTRACTION"}
_MAX_SECONDS = 31_536_000
_WHOLE_NUMBERS = ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "YEAR")
# Dates and times stay in the server's own text. Python's types would lose 0000-00-00 and 30:00:00.
_CONVERSIONS: dict[Any, Any] = {
    **converters.encoders,
    **{getattr(FIELD_TYPE, name): int for name in _WHOLE_NUMBERS},
    **dict.fromkeys([FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE], float),
    **dict.fromkeys([FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL], Decimal),
    FIELD_TYPE.BIT: int.from_bytes,
}


def connection_parameters(url: str, entry: SourceConfig) -> Json:
    """PyMySQL's keywords. Raises ValueError if the URL is malformed."""
    parts = urlsplit(url, allow_fragments=False)
    variables = entry.environment.variables
    parameters: Json = {
        "host": parts.hostname or "localhost",
        "port": parts.port or 3306,
        "user": unquote(parts.username or "") or getpass.getuser(),
        "password": unquote(parts.password or "") or variables.get("MYSQL_PWD", ""),
        "database": unquote(parts.path.removeprefix("/")) or None,
    }
    query = {key.lower().replace("_", "-"): value for key, value in parse_qsl(parts.query)}
    mode = query.pop("ssl-mode", "VERIFY_CA" if "ssl-ca" in query else "PREFERRED").upper()
    if mode not in _SSL_MODES or not query.keys() <= _FILES.keys():
        raise ValueError("an unknown parameter")
    files = {_FILES[key]: str(entry.path(value)) for key, value in query.items()}
    return parameters | files | _SSL_MODES[mode]


class Session:
    """A new connection for each call, since any account may make its own session writable."""

    def __init__(self, parameters: Json, timeout: float) -> None:
        self._parameters = parameters
        self._timeout = min(timeout, _MAX_SECONDS - GRACE_SECONDS)
        self._thread_id: int | None = None
        self._is_stopped = False

    @contextmanager
    def opened(self) -> "Iterator[pymysql.Connection]":
        connection = self._connect(self._timeout + GRACE_SECONDS)
        try:
            self._thread_id = connection.thread_id()  # type: ignore[no-untyped-call]
            if self._is_stopped:
                raise ToolError("The call was stopped.")
            self._restrict(connection)
            yield connection
        finally:
            self._thread_id = None
            with suppress(pymysql.Error):
                connection.close()

    def stop(self, what: str = "CONNECTION") -> None:
        """Stop it from another thread. The server would go on with a query whose client is gone."""
        self._is_stopped = True
        if (thread_id := self._thread_id) is None:
            return
        with suppress(pymysql.Error, ToolError), closing(self._connect(GRACE_SECONDS)) as other:
            other.query(f"KILL {what} {thread_id:d}")

    def _connect(self, read_timeout: float) -> "pymysql.Connection":
        # PyMySQL would encode a password as Latin-1.
        parameters = self._parameters | {"password": self._parameters["password"].encode()}
        try:
            return pymysql.connect(
                **parameters,
                charset="utf8mb4",
                conv=_CONVERSIONS,
                autocommit=True,
                connect_timeout=CONNECT_SECONDS,
                read_timeout=read_timeout,
                write_timeout=read_timeout,
                program_name="agent",
            )
        except (pymysql.Error, OSError, RuntimeError) as error:
            cause = printable(one_line(str(error.args[-1] if error.args else error), 600))
            raise ToolError(
                f"Cannot connect to MySQL: {cause.rstrip('.')}. "
                "Check the server, the URL and the password."
            ) from None

    def _restrict(self, connection: "pymysql.Connection") -> None:
        cursor = connection.cursor()
        cursor.execute("SELECT @@sql_mode, @@version")
        ((modes, version),) = cursor.fetchall()
        # With ANSI_QUOTES, a misspelt "name" is an error, and not a string that sums to 0.
        kept = ",".join(["ANSI_QUOTES", *_KEPT_MODES.intersection(modes.split(","))])
        if "mariadb" in version.lower():
            limit = f"max_statement_time = {self._timeout:f}"
        else:
            limit = f"max_execution_time = {min(math.ceil(self._timeout * 1000), 2**32 - 1)}"
        cursor.execute(f"SET SESSION sql_mode = '{kept}', SESSION {limit}")
        # A read-only transaction alone would let DROP and TRUNCATE run, which commit it first.
        cursor.execute("SET SESSION TRANSACTION READ ONLY")
        cursor.execute("START TRANSACTION READ ONLY")
