"""Refuses what a privileged account could do even in a read-only session."""

from collections.abc import Collection
from contextlib import suppress

import pymysql
from pymysql.cursors import Cursor

from agent_cli.errors import ToolError
from agent_cli.sources.databases.effects import Definition, EffectsCheck, Names
from agent_cli.sources.databases.statements import MYSQL, READ_ONLY, Token, code_tokens, tokenize

_REACHES_OUTSIDE = {"outfile", "dumpfile", "load_file", "get_lock"}
_LIFTS_THE_GUARDS = {
    *("execute", "global", "persist", "persist_only", "kill", "shutdown", "statement"),
    *("tx_read_only", "transaction_read_only"),
}
# The server runs what is inside the first two, and the third can set variables.
_EXECUTABLE_COMMENTS = ("/*!", "/*m!", "/*+")
# The body of a view is hidden from an account that may only select from it.
_IN_SQL = """
    SELECT routine_name, nullif(routine_definition, '') FROM information_schema.routines
    WHERE routine_name IN %(functions)s OR lower(routine_name) IN %(functions)s
    UNION ALL
    SELECT table_name, coalesce(view_definition, '') FROM information_schema.views
    WHERE lower(table_name) IN %(tables)s AND table_schema NOT IN ('sys', 'mysql')
"""
_LOADABLE = (
    "SELECT name, NULL FROM mysql.func WHERE lower(name) IN %(functions)s",
    "SELECT udf_name, NULL FROM performance_schema.user_defined_functions "
    "WHERE lower(udf_name) IN %(functions)s",
)


def refuse_effects(cursor: Cursor, sql: str, trusted: Collection[str]) -> None:
    if any(token.text.lower().startswith(_EXECUTABLE_COMMENTS) for token in tokenize(sql, MYSQL)):
        raise ToolError("Remove the comment that starts with /*! or /*+, since it would be run.")
    if word := _find(code_tokens(sql, MYSQL), {*_REACHES_OUTSIDE, "into"}):
        raise ToolError(f"{word.upper()} is not allowed. {READ_ONLY}")
    check = EffectsCheck(sql, MYSQL, forbidden_word=_forbidden_word, trusted=trusted)
    while names := check.next_names():
        check.add(_look_up(cursor, names))


def _look_up(cursor: Cursor, names: Names) -> list[Definition]:
    values = {
        "functions": ["", *(name.lower() for name in names.functions)],
        "tables": ["", *(name.lower() for name in names.tables)],
    }
    cursor.execute(_IN_SQL, values)
    found = list(cursor.fetchall())
    for query in _LOADABLE if names.functions else ():
        # Each server has only one of these lists, and not every account may read it.
        with suppress(pymysql.ProgrammingError, pymysql.OperationalError):
            cursor.execute(query, values)
            found += cursor.fetchall()
    return [Definition(*row) for row in found]


def _forbidden_word(tokens: list[Token]) -> str:
    return _find(tokens, _REACHES_OUTSIDE | _LIFTS_THE_GUARDS)


def _find(tokens: list[Token], words: set[str]) -> str:
    """The first of the words, unquoted or as the name of a function."""
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        is_called = following is not None and following.text == "("
        if token.name in words and (token.kind == "word" or is_called):
            return token.name
    return ""
