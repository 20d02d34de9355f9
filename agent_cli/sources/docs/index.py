"""The SQLite database that holds a directory's passages and their vectors, and ranks by words."""

import hashlib
import json
import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from agent_cli.sources.docs.passages import Passage
from agent_cli.sources.docs.terms import TOKENIZER, Language, any_of
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import fix_surrogates

VERSION = 3
"""Raise it when the tables, the passages or the terms change. Indexes are then built again."""

# A name is a BLOB because a file's name need not be valid UTF-8. A vector goes by the digest of its
# text, so that it outlasts a change to the rest of its file.
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE files (
        name BLOB PRIMARY KEY, fingerprint TEXT, language TEXT, problem TEXT, note TEXT
    ) WITHOUT ROWID;
    CREATE TABLE passages (
        id INTEGER PRIMARY KEY, file BLOB, digest TEXT,
        page INTEGER, line_numbers TEXT, heading TEXT, columns TEXT, text TEXT
    );
    CREATE INDEX passages_by_file ON passages (file);
    CREATE INDEX passages_by_digest ON passages (digest, file);
    CREATE TABLE vectors (digest TEXT, model TEXT, vector BLOB, UNIQUE (digest, model));
    CREATE VIRTUAL TABLE terms USING fts5(
        body, other_spellings, context, language, tokenize="{TOKENIZER}"
    );
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_RANKED = """
    SELECT rowid, -bm25(terms, 1.0, 1.0, 0.5, 0) AS score FROM terms(?)
    ORDER BY score DESC, rowid LIMIT ? OFFSET ?
"""
_RANKED_FIRST = 200
"""Sorting all is slower, and is needed only if rules keep most of these from the search."""
_LANGUAGES = "SELECT language FROM files WHERE language != '' GROUP BY 1 ORDER BY count(*) DESC"
_FILE_OF = "SELECT file FROM passages WHERE id = ?"
_PASSAGE = """
    SELECT file, language, note, page, line_numbers, columns, text
    FROM passages JOIN files ON name = file WHERE id = ?
"""
_WITHOUT_VECTOR = """
    SELECT id, file FROM passages INDEXED BY passages_by_digest
    WHERE NOT EXISTS (SELECT 1 FROM vectors WHERE vectors.digest = passages.digest AND model = ?)
"""
_VECTORS = "SELECT digest, file, vector FROM vectors JOIN passages USING (digest) WHERE model = ?"


class IndexVersionError(Exception):
    """The database was written by another version of this program."""


def needs_rebuild(error: Exception) -> bool:
    """Whether building the index again would cure this error."""
    if isinstance(error, IndexVersionError):
        return True
    name: str = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


@quick_dataclass
class Content:
    """What the index keeps of a file."""

    passages: Iterable[Passage] = ()
    language: str = ""
    problem: str = ""
    """Why the file, or a part of it, could not be read."""
    note: str = ""
    """What to know about each of its passages, such as a guess of the encoding."""


@quick_dataclass
class Match:
    file: str
    location: Json
    """The `line` that matches best, the passage's `lines`, and in a PDF the `page`."""
    text: str
    note: str


class Index:
    """An open index. Changes that are not committed are lost when it is closed."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives its journal the same mode.
        self._database = sqlite3.connect(path)
        self._language = cache(Language)  # A stemmer is for one thread.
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
        codec = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()  # As in os.fsdecode.
        return {name.decode(*codec): fingerprint for name, fingerprint in rows}

    def problems(self) -> dict[str, str]:
        rows = self._database.execute("SELECT name, problem FROM files WHERE problem != ''")
        return {os.fsdecode(name): problem for name, problem in rows}

    def remove(self, name: str) -> None:
        key = [os.fsencode(name)]
        ids = self._database.execute("SELECT id FROM passages WHERE file = ?", key).fetchall()
        self._database.executemany("DELETE FROM terms WHERE rowid = ?", ids)
        self._database.executemany("DELETE FROM passages WHERE id = ?", ids)
        self._database.execute("DELETE FROM files WHERE name = ?", key)

    def remove_unused_vectors(self) -> None:
        self._database.execute(
            "DELETE FROM vectors WHERE digest NOT IN (SELECT digest FROM passages)"
        )

    def store(self, name: str, fingerprint: str, content: Content) -> None:
        """Replace what the index holds of a file."""
        self.remove(name)
        key = os.fsencode(name)
        problem, note = fix_surrogates(content.problem), fix_surrogates(content.note)
        self._database.execute(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?)",
            [key, fingerprint, content.language, problem, note],
        )
        language = self._language(content.language)
        title = fix_surrogates(name.removesuffix(Path(name).suffix))
        for passage in content.passages:
            numbers = json.dumps([number for number, _ in passage.lines])
            text = "\n".join(text for _, text in passage.lines).rstrip()
            embedded = _text_to_embed(passage.heading, passage.columns, text)
            digest = hashlib.blake2b(embedded.encode(), digest_size=12).hexdigest()
            inserted = self._database.execute(
                "INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                [key, digest, passage.page, numbers, passage.heading, passage.columns, text],
            )
            self._database.execute(
                "INSERT INTO terms (rowid, body, other_spellings, context, language) "
                "VALUES (?, ?, ?, ?, ?)",
                [
                    inserted.lastrowid,
                    language.terms(text),
                    language.other_spellings(text),
                    language.terms(f"{title} {passage.heading} {passage.columns}"),
                    language.code,
                ],
            )

    def ranked_by_words(self, query: str) -> Iterator[tuple[int, str, float]]:
        """The id, the file and the score of each passage with a word of the query, best first."""
        if not (expression := self._match_expression(query)):
            return
        for page in ((_RANKED_FIRST, 0), (-1, _RANKED_FIRST)):
            rows = self._database.execute(_RANKED, [expression, *page])
            for number, score in rows:
                (key,) = self._database.execute(_FILE_OF, [number]).fetchone()
                yield number, os.fsdecode(key), score

    def _match_expression(self, query: str) -> str:
        """The query is stemmed in each language, and each form is for those languages' files."""
        codes: dict[str, list[str]] = {}
        for (code,) in self._database.execute(_LANGUAGES):
            codes.setdefault(self._language(code).match_expression(query), []).append(code)
        scopes = [f"AND language : ({any_of(alike)})" for alike in codes.values()]
        if scopes:  # It is quicker to name the files that the commonest form is not for.
            others = [code for alike in list(codes.values())[1:] for code in alike]
            scopes[0] = f"NOT language : ({any_of(others)})" if others else ""
        forms = zip(codes, scopes, strict=True)
        return " OR ".join(f"-language : ({form}) {scope}" for form, scope in forms if form)

    def match(self, passage_id: int, query: str) -> Match:
        row = self._database.execute(_PASSAGE, [passage_id]).fetchone()
        key, code, note, page, line_numbers, columns, text = row
        language = self._language(code)
        wanted = set(language.query_terms(query))
        hits = [len(wanted.intersection(language.terms(line).split())) for line in text.split("\n")]
        numbers = json.loads(line_numbers)[: len(hits)]
        location = {"page": page} if page else {}
        location["line"] = numbers[hits.index(max(hits))]
        if numbers[0] != numbers[-1]:
            location["lines"] = f"{numbers[0]}-{numbers[-1]}"
        return Match(os.fsdecode(key), location, f"{columns}\n{text}" if columns else text, note)

    def passages_with(self, digest: str) -> list[tuple[int, str]]:
        """The id and the file of each passage with this text."""
        rows = self._database.execute("SELECT id, file FROM passages WHERE digest = ?", [digest])
        return [(number, os.fsdecode(key)) for number, key in rows]

    def without_vector(self, model: str) -> Iterator[tuple[int, str]]:
        """The id and the file of each passage that this model has not embedded."""
        for number, key in self._database.execute(_WITHOUT_VECTOR, [model]):
            yield number, os.fsdecode(key)

    def text_to_embed(self, passage_id: int) -> tuple[str, str]:
        """A passage's digest, and the text that it is of."""
        select = "SELECT digest, heading, columns, text FROM passages WHERE id = ?"
        digest, *parts = self._database.execute(select, [passage_id]).fetchone()
        return digest, _text_to_embed(*parts)

    def store_vectors(self, model: str, vectors: dict[str, bytes]) -> None:
        rows = [(digest, model, vector) for digest, vector in vectors.items()]
        self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    def forget_vectors(self, model: str) -> None:
        self._database.execute("DELETE FROM vectors WHERE model = ?", [model])

    def vectors(self, model: str) -> Iterator[tuple[str, str, bytes]]:
        """The digest, the file and the vector of each passage that this model has embedded."""
        for digest, key, vector in self._database.execute(_VECTORS, [model]):
            yield digest, os.fsdecode(key), vector


def _text_to_embed(heading: str, columns: str, text: str) -> str:
    return "\n".join(part for part in (heading * (heading not in text), columns, text) if part)
