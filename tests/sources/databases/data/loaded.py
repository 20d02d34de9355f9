"""Loads a file in this process, which is much quicker than through a source."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb

from agent_cli.sources.databases.data.loading.worker import load_file


@dataclass
class Loaded:
    columns: list
    types: list
    rows: list
    told: str
    """All that the schema says of how it was read."""
    warnings: dict

    def column(self, position=-1):
        return [row[position] for row in self.rows]


def load(content, suffix=".csv"):
    """The first table. Text is saved as UTF-8."""
    with tempfile.TemporaryDirectory() as directory:
        file, database = Path(directory, f"file{suffix}"), Path(directory, "cache.duckdb")
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        about = load_file(file, suffix, database, lambda share: None)
        assert not about.problem, about.problem
        with duckdb.connect(str(database), read_only=True) as connection:
            rows = list(map(list, connection.execute("FROM t0").fetchall()))
    table = about.tables[0]
    of_columns = [f"{each.note} {each.warning}" for each in table.columns]
    return Loaded(
        [each.name for each in table.columns],
        [each.type for each in table.columns],
        rows,
        " ".join([*about.notes, *table.notes, *table.warnings, *of_columns]),
        {each.name: each.warning for each in table.columns} | {"": " ".join(table.warnings)},
    )
