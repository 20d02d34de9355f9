"""Splits SQL into tokens as each database does, to find its names and its parameters."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from agent_cli.errors import ToolError

READ_ONLY = "The database is read-only. Use one SELECT statement."

_QUERY_WORDS = {"select", "with", "values", "table", "explain", "show"}
_LETTER = r"A-Za-z_\x80-\U0010ffff"
_STRING = r"'(?:[^']|'')*+'"
_STRING_WITH_ESCAPES = r"'(?:[^'\\]|''|\\.)*+'"
_DOUBLE_QUOTED = r'"(?:[^"]|"")*+"'
_BACKTICKED = r"`(?:[^`]|``)*+`"
_COMMENT_MARK = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str
    """`comment`, `string`, `quoted`, `word`, `parameter` or `mark`."""
    text: str
    start: int

    @property
    def name(self) -> str:
        """What a word or a quoted name stands for, folded. Empty for any other token."""
        if self.kind == "quoted":
            return fold(self.text[1:-1].replace(self.text[-1] * 2, self.text[-1]))
        return fold(self.text) if self.kind == "word" else ""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """`string`, `quoted`, `line_comment` and `word` are patterns."""

    string: str
    quoted: str
    line_comment: str
    word: str = rf"[{_LETTER}][{_LETTER}0-9$]*"
    nests_comments: bool = False
    placeholder: str
    """How the driver writes a parameter. `{}` is its number."""
    more_query_words: tuple[str, ...] = ()

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(
            rf"(?P<comment>{self.line_comment}|/\*)|(?P<string>{self.string})"
            rf"|(?P<quoted>{self.quoted})|(?P<word>{self.word})"
            r"|(?P<parameter>:[A-Za-z_]\w*)|(?P<mark>::|\S)",
            re.DOTALL | re.ASCII,
        )


# An E'' string goes on in the next string if a line ends between them.
_CONTINUED = rf"(?:(?:[ \t\f\v]|--[^\n\r]*+)*+[\n\r](?:\s|--[^\n\r]*+)*+{_STRING_WITH_ESCAPES})*"
_POSTGRES_STRING = (
    rf"[Ee]{_STRING_WITH_ESCAPES}{_CONTINUED}|{_STRING}"
    rf"|(?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$).*?(?P=tag)"
)
POSTGRES = Dialect(
    string=_POSTGRES_STRING,
    quoted=_DOUBLE_QUOTED,
    line_comment=r"--[^\n\r]*",
    nests_comments=True,
    placeholder="${}",
)
DUCKDB = Dialect(
    string=_POSTGRES_STRING,
    quoted=_DOUBLE_QUOTED,
    line_comment=r"--[^\n\r]*",
    nests_comments=True,
    placeholder="${}",
    more_query_words=("from", "pivot", "unpivot", "describe", "summarize"),
)
SQLITE = Dialect(
    string=_STRING,
    quoted=rf"{_DOUBLE_QUOTED}|{_BACKTICKED}|\[[^\]]*\]",
    line_comment=r"--[^\n]*",
    placeholder="?{}",
    more_query_words=("pragma",),
)
MYSQL = Dialect(
    string=_STRING_WITH_ESCAPES,
    quoted=f"{_DOUBLE_QUOTED}|{_BACKTICKED}",
    line_comment=r"(?:#|--(?=[\x00-\x20\x7f]|\Z))[^\n]*",
    word=rf"[{_LETTER}0-9$]+",
    placeholder="%s",
    more_query_words=("describe", "desc"),
)
"""With the mode ANSI_QUOTES, and without NO_BACKSLASH_ESCAPES."""


class Statement(NamedTuple):
    """SQL as its driver takes it, with the values of its placeholders."""

    sql: str
    values: tuple[object, ...] = ()


def tokenize(sql: str, dialect: Dialect) -> Iterator[Token]:
    position = 0
    while match := dialect.pattern.search(sql, position):
        position = _end_of_comment(sql, match.end(), dialect) if match[0] == "/*" else match.end()
        yield Token(str(match.lastgroup), sql[match.start() : position], match.start())


def code_tokens(sql: str, dialect: Dialect) -> list[Token]:
    return [token for token in tokenize(sql, dialect) if token.kind != "comment"]


def require_one_query(sql: str, dialect: Dialect) -> None:
    """Refuse what is plainly no single query. Each database has its own guards behind this."""
    if "\0" in sql:  # A driver would send only the text before it.
        raise ToolError("The statement holds a NUL character. Remove it.")
    tokens = code_tokens(sql, dialect)
    while tokens and tokens[-1].text == ";":
        tokens.pop()
    if any(token.text == ";" for token in tokens):
        raise ToolError("Send one statement at a time.")
    first = next((token.text.lower() for token in tokens if token.text != "("), "")
    if first not in (*_QUERY_WORDS, *dialect.more_query_words):
        raise ToolError(READ_ONLY)


def bind(sql: str, values: Mapping[str, object], dialect: Dialect) -> Statement:
    """Put the driver's placeholder where the SQL has the `:name` of one of the values."""
    if not values:
        return Statement(sql)
    used = [
        token
        for token in tokenize(sql, dialect)
        if token.kind == "parameter" and token.text[1:] in values
    ]
    if unused := values.keys() - {token.text[1:] for token in used}:
        raise ToolError(
            f"The statement never uses :{min(unused)} outside strings and comments. Fix its file."
        )
    starts = [0, *(token.start + len(token.text) for token in used)]
    ends = [*(token.start for token in used), len(sql)]
    pieces = [sql[start:end] for start, end in zip(starts, ends, strict=True)]
    if "%" in dialect.placeholder:
        pieces = [piece.replace("%", "%%") for piece in pieces]
    bound = pieces[0] + "".join(
        dialect.placeholder.format(number) + piece for number, piece in enumerate(pieces[1:], 1)
    )
    return Statement(bound, tuple(values[token.text[1:]] for token in used))


def fold(name: str) -> str:
    """In lower case as a database has it, which leaves all letters but ASCII's alone."""
    return name.encode(errors="replace").lower().decode()


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """The text as a string in DuckDB's SQL."""
    return "'" + text.replace("'", "''") + "'"


def _end_of_comment(sql: str, position: int, dialect: Dialect) -> int:
    if not dialect.nests_comments:
        end = sql.find("*/", position)
        return len(sql) if end < 0 else end + len("*/")
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)
