"""Looks up the functions and views of a statement, to refuse one that could change things."""

import re
from collections.abc import Collection

from psycopg import sql

from agent_cli.errors import ToolError
from agent_cli.sources.databases.effects import Definition, EffectsCheck, Names
from agent_cli.sources.databases.postgres.connection import Connection
from agent_cli.sources.databases.statements import POSTGRES, Token, code_tokens

# A function is marked as volatile if it has effects, or just if its answers vary, as these do.
_HARMLESS = re.compile(
    r"random(_normal)?|setseed|array_(sample|shuffle)|system|bernoulli|system_(rows|time)"
    r"|gen_random_(uuid|bytes)|gen_salt|uuidv[47]|uuid_generate_v\w+|clock_timestamp|timeofday"
    r"|pg_sleep(_for|_until)?|currval|lastval|pg_sequence_last_value|current_query"
    r"|pg_(database|tablespace|table|indexes|relation|total_relation)_size"
    r"|pg_(current|last)_wal_\w+|pg_last_xact_replay_timestamp|pg_xact_commit_timestamp"
    r"|pg_is_in_recovery|pg_is_wal_replay_paused|pg_blocking_pids|pg_lock_status"
    r"|pg_partition_(tree|ancestors)|pg_stat_get_\w+|pg_stat_statements(_info)?"
    r"|pgstat(tuple|tuple_approx|index)"
)
# These are not marked as volatile, but they run SQL that is given as text, or read any view.
_RUNS_OTHER_SQL = r"^(crosstab\d?|connectby|xpath_table|(table|schema|database)_to_xml\w*)$"
_ALLOWED_WHEN_READ_ONLY = {
    *("analyze", "analyse", "checkpoint", "cluster", "copy", "do", "load", "lock"),
    *("prepare", "reindex", "reset"),
}
_BEFORE_A_STATEMENT = {";", "begin", "atomic", "then", "else", "loop"}
# Objects below 16384 come with the server. Its views, and those of an extension, only report.
_DEFINITIONS = sql.SQL("""
    SELECT p.proname::text, CASE WHEN l.lanname IN ('sql', 'plpgsql') THEN
        coalesce(nullif(p.prosrc, ''), pg_catalog.pg_get_functiondef(p.oid))
            || E'\\n(' || pg_catalog.pg_get_function_arguments(p.oid) END
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = p.prolang
    WHERE lower(p.proname COLLATE "C") = ANY({functions}::name[]) AND (p.provolatile = 'v'
        OR p.proname ~ {runs_other_sql} OR (l.lanname IN ('sql', 'plpgsql') AND p.oid >= 16384))
    UNION ALL
    SELECT c.relname::text, pg_catalog.pg_get_viewdef(c.oid) FROM pg_catalog.pg_class c
    WHERE lower(c.relname COLLATE "C") = ANY({tables}::name[])
        AND c.relkind = 'v' AND c.oid >= 16384
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend d WHERE d.objid = c.oid
            AND d.classid = 'pg_catalog.pg_class'::regclass AND d.deptype = 'e')
""")


async def refuse_effects(connection: Connection, text: str, trusted: Collection[str]) -> None:
    if _has_escaped_name(code_tokens(text, POSTGRES)):
        raise ToolError('Write names with their own letters, not as U&"…".')
    check = EffectsCheck(text, POSTGRES, forbidden_word=_forbidden_word, trusted=trusted)
    while names := check.next_names():
        check.add(await _look_up(connection, names))


async def _look_up(connection: Connection, names: Names) -> list[Definition]:
    functions = [name for name in names.functions if not _HARMLESS.fullmatch(name)]
    query = _DEFINITIONS.format(
        functions=functions,
        tables=list(names.tables),
        runs_other_sql=_RUNS_OTHER_SQL,
    )
    cursor = await connection.execute(query)
    return [Definition(*row) for row in await cursor.fetchall()] if cursor.description else []


def _forbidden_word(tokens: list[Token]) -> str:
    """A read-only transaction refuses the other statements that write."""
    previous = ";"
    for token in tokens:
        word = token.text.lower()
        starts_one = previous in _BEFORE_A_STATEMENT and word in _ALLOWED_WHEN_READ_ONLY
        if starts_one or word == "execute":
            return word
        previous = word
    return "U&" if _has_escaped_name(tokens) else ""


def _has_escaped_name(tokens: list[Token]) -> bool:
    return any(
        first.name == "u" and second.text == "&" and third.kind == "quoted"
        for first, second, third in zip(tokens, tokens[1:], tokens[2:], strict=False)
    )
