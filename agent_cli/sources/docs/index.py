"""The SQLite database that holds a directory's passages and ranks them with FTS5."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from agent_cli.sources.docs.reading import Document
from agent_cli.sources.docs.terms import TOKENIZER, match_expression, searchable
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import fix_surrogates

VERSION = 1
"""Raise it when the tables, the passages or the terms change. Indexes are then built again."""

# A name is a BLOB because a file's name need not be valid UTF-8.
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE files (name BLOB PRIMARY KEY, fingerprint TEXT, problem TEXT) WITHOUT ROWID;
    CREATE TABLE passages (
        id INTEGER PRIMARY KEY, file BLOB, page INTEGER, line_numbers TEXT, text TEXT
    );
    CREATE INDEX passages_by_file ON passages (file);
    CREATE VIRTUAL TABLE terms USING fts5(body, context, tokenize="{TOKENIZER}");
    INSERT INTO terms (terms, rank) VALUES ('rank', 'bm25(1.0, 0.5)');
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_RANKED = """
    SELECT id, file FROM terms(?) JOIN passages ON id = terms.rowid ORDER BY rank
"""
_HIGHLIGHTED = re.compile("\x01([^\x02]*)")
_PASSAGE = """
    SELECT page, line_numbers, text, highlight(terms, 0, char(1), char(2))
    FROM terms(?) JOIN passages ON id = terms.rowid WHERE terms.rowid = ?
"""


class IndexVersionError(Exception):
    """The database was written by another version of this program."""


def needs_rebuild(error: Exception) -> bool:
    """Whether building the index again would cure this error."""
    if isinstance(error, IndexVersionError):
        return True
    name: str = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


@quick_dataclass
class Match:
    file: str
    location: Json
    """The `page` of a PDF. Otherwise the `line` that matches best, and the passage's `lines`."""
    text: str


class Index:
    """An open index. Changes that are not committed are lost when it is closed."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives its journal the same mode.
        self._database = sqlite3.connect(path)
        try:
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                self._database.executescript(_SCHEMA)
            elif version != VERSION:
                raise IndexVersionError
        except BaseException:
            self._database.close()
            raise

    def close(self) -> None:
        self._database.close()

    def commit(self) -> None:
        self._database.commit()

    def fingerprints(self) -> dict[str, str]:
        rows = self._database.execute("SELECT name, fingerprint FROM files")
        return {os.fsdecode(name): fingerprint for name, fingerprint in rows}

    def problems(self) -> dict[str, str]:
        rows = self._database.execute("SELECT name, problem FROM files WHERE problem != ''")
        return {os.fsdecode(name): problem for name, problem in rows}

    def remove(self, name: str) -> None:
        key = [os.fsencode(name)]
        ids = self._database.execute("SELECT id FROM passages WHERE file = ?", key).fetchall()
        self._database.executemany("DELETE FROM terms WHERE rowid = ?", ids)
        self._database.executemany("DELETE FROM passages WHERE id = ?", ids)
        self._database.execute("DELETE FROM files WHERE name = ?", key)

    def store(self, name: str, fingerprint: str, document: Document) -> None:
        """Replace what the index holds of a file."""
        self.remove(name)
        key = os.fsencode(name)
        self._database.execute(
            "INSERT INTO files VALUES (?, ?, ?)", [key, fingerprint, document.problem]
        )
        title = fix_surrogates(name.removesuffix(Path(name).suffix))
        for passage in document.passages:
            line_numbers = json.dumps([number for number, _ in passage.lines])
            text = "\n".join(text for _, text in passage.lines).replace("\0", " ").rstrip()
            inserted = self._database.execute(
                "INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)",
                [key, passage.page, line_numbers, text],
            )
            self._database.execute(
                "INSERT INTO terms (rowid, body, context) VALUES (?, ?, ?)",
                [inserted.lastrowid, searchable(text), searchable(f"{title} {passage.heading}")],
            )

    def search(self, query: str, may_read: Callable[[str], bool]) -> Iterator[Match]:
        """The passages of readable files that have any word of the query, best first."""
        expression = match_expression(query)
        if not expression:
            return
        for passage_id, key in self._database.execute(_RANKED, [expression]):
            name = os.fsdecode(key)
            if may_read(name):
                yield self._match(name, passage_id, expression)

    def _match(self, name: str, passage_id: int, expression: str) -> Match:
        row = self._database.execute(_PASSAGE, [expression, passage_id]).fetchone()
        page, line_numbers, text, marked = row
        if page:
            return Match(name, {"page": page}, text)
        hits = [_marked_words(line) for line in marked.split("\n")]
        numbers = json.loads(line_numbers)[: len(hits)]
        location = {"line": numbers[hits.index(max(hits))]}
        if numbers[0] != numbers[-1]:
            location["lines"] = f"{numbers[0]}-{numbers[-1]}"
        return Match(name, location, text)


def _marked_words(line: str) -> int:
    """How many different words are highlighted. One highlight may span several."""
    return len({word for span in _HIGHLIGHTED.findall(line) for word in span.split()})
