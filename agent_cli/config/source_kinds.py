"""The registry of the kinds of source, from which their tables and their flags are made."""

from typing import NamedTuple

from agent_cli.errors import UsageError
from agent_cli.util.json_values import Json

SourceTables = dict[str, Json]
"""The entries of each kind, by their names, as in `[sqlite] shop = "shop.db"`."""


class SourceKind(NamedTuple):
    module: str
    """Below `agent_cli.sources`, which says what such a module provides."""
    value: str = ""
    """What its flag takes, as --help shows it. Empty if it has no flag."""
    help: str = ""
    has_names: bool = True
    """False if the kind's table is itself the one entry."""


SOURCE_KINDS = {
    "commands": SourceKind("commands"),
    "data": SourceKind(
        "databases.data.source", "PATH", "Query spreadsheets, CSV and Parquet in SQL."
    ),
    "docs": SourceKind("docs", "DIR", "Add a search of the documents in this directory."),
    "mcp": SourceKind("mcp"),
    "mysql": SourceKind("databases.mysql", "URL", "Add a MySQL or MariaDB database, to read."),
    "openapi": SourceKind("openapi", "FILE|URL", "Add the operations of an API."),
    "postgres": SourceKind("databases.postgres", "URL", "Add a PostgreSQL database, to read."),
    "sqlite": SourceKind("databases.sqlite", "FILE", "Add a SQLite database, to read."),
    "web_search": SourceKind("web_search", has_names=False),
}


def take_sources(table: Json, where: str) -> SourceTables:
    """Remove the tables of sources from a table of settings, and return them."""
    tables: SourceTables = {}
    for name, kind in SOURCE_KINDS.items():
        entries = table.pop(name, {})
        if not isinstance(entries, dict) or not all(isinstance(key, str) for key in entries):
            raise UsageError(f"'{name}' in {where} must be a table, such as [{name}].")
        if entries:
            tables[name] = entries if kind.has_names else {name: entries}
    return tables


def refuse_stored_keys(tables: SourceTables, where: str) -> None:
    """Only the Python API may give a source its key as a value."""
    for kind, entries in tables.items():
        for name, entry in entries.items():
            if isinstance(entry, dict) and "api_key" in entry:
                label = f"{kind}.{name}" if SOURCE_KINDS[kind].has_names else kind
                raise UsageError(
                    f"[{label}] of {where} holds a key. Remove 'api_key', and name a variable "
                    "with api_key_env."
                )
