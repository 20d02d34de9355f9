"""Reads PostgreSQL's catalog, and writes its tables as annotated `CREATE` statements."""

from psycopg.rows import class_row

from agent_cli.sources.databases.postgres.connection import Connection
from agent_cli.sources.databases.schemas import create_statement
from agent_cli.util.quick_dataclass import quick_dataclass

_MAX_REFERENCES = 30
_KINDS = {
    "r": "TABLE",
    "p": "TABLE",
    "v": "VIEW",
    "m": "MATERIALIZED VIEW",
    "f": "FOREIGN TABLE",
}

# A `regclass` is written as a query needs it: quoted, and with its schema unless that is on the
# search path. Partitions are left out, because they are read through their parent.
_TABLES = """
    SELECT c.oid::regclass::text, coalesce(obj_description(c.oid, 'pg_class'), '')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind::text = ANY(%s) AND NOT c.relispartition
        AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY NOT pg_table_is_visible(c.oid), n.nspname, c.relname
"""
_DEFINITIONS = """
    SELECT c.oid::regclass::text AS name, c.relkind::text AS kind,
        obj_description(c.oid, 'pg_class') AS comment,
        ARRAY(
            SELECT ARRAY[
                quote_ident(a.attname) || ' ' || format_type(a.atttypid, a.atttypmod)
                    || CASE WHEN a.attnotnull THEN ' NOT NULL' ELSE '' END,
                concat_ws(
                    ' ',
                    col_description(c.oid, a.attnum),
                    (SELECT 'One of ' || string_agg(quote_literal(enumlabel), ', '
                        ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = a.atttypid)
                )
            ]
            FROM pg_attribute a
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                AND has_column_privilege(c.oid, a.attnum, 'SELECT')
            ORDER BY a.attnum
        ) AS columns,
        ARRAY(
            SELECT pg_get_constraintdef(k.oid, true) FROM pg_constraint k
            WHERE k.conrelid = c.oid AND k.contype IN ('p', 'u', 'f', 'c') AND k.conparentid = 0
            ORDER BY strpos('pufc', k.contype::text), k.conname
        ) AS constraints,
        ARRAY(
            SELECT DISTINCT k.conrelid::regclass::text FROM pg_constraint k
            WHERE k.confrelid = c.oid AND k.conparentid = 0 ORDER BY 1
        ) AS referenced_by
    FROM unnest(%s::text[]) WITH ORDINALITY AS wanted (name, position)
        JOIN pg_class c ON c.oid = to_regclass(wanted.name)
    ORDER BY wanted.position
"""


@quick_dataclass
class _Table:
    name: str
    kind: str
    comment: str | None
    columns: list[list[str]]
    """The definition and the comment of each column."""
    constraints: list[str]
    referenced_by: list[str]


async def list_tables(connection: Connection) -> dict[str, str]:
    """The tables and views that the role can read, each with its comment."""
    cursor = await connection.execute(_TABLES, [list(_KINDS)])
    return dict(await cursor.fetchall())


async def define_tables(connection: Connection, names: list[str]) -> list[str]:
    cursor = connection.cursor(row_factory=class_row(_Table))
    await cursor.execute(_DEFINITIONS, [names])
    return [_create_statement(table) for table in await cursor.fetchall()]


def _create_statement(table: _Table) -> str:
    items = table.columns + [[constraint, ""] for constraint in table.constraints]
    remarks = []
    if table.referenced_by:
        names = ", ".join(table.referenced_by[:_MAX_REFERENCES])
        omitted = len(table.referenced_by) - _MAX_REFERENCES
        more = f" and {omitted:,} more" if omitted > 0 else ""
        remarks.append(f"Referenced by {names}{more}")
    return create_statement(f"{_KINDS[table.kind]} {table.name}", table.comment, items, remarks)
