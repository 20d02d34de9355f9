"""Refuses a query that could change something although its transaction is read-only.

A function can end other sessions, write files or open a connection of its own. So each name in the
query is looked up, and the bodies of the views and functions behind it are read in turn.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from agent_cli.errors import ToolError
from agent_cli.sources.databases.statements import Dialect, Token, code_tokens, fold


class Definition(NamedTuple):
    """A function or a view that the server has under one of the names."""

    name: str
    body: str | None
    """None if it may change things and is not written in SQL that can be read."""


@dataclass(frozen=True)
class Names:
    """As `fold` gives them."""

    functions: frozenset[str]
    tables: frozenset[str]


class EffectsCheck:
    """Give `add` the definitions of `next_names()`, until there are no more names."""

    def __init__(
        self,
        sql: str,
        dialect: Dialect,
        *,
        forbidden_word: Callable[[list[Token]], str],
        trusted: Collection[str],
    ) -> None:
        """`forbidden_word` finds a word by which the body of a function could change things."""
        self._dialect = dialect
        self._forbidden_word = forbidden_word
        trusted = set(map(fold, trusted))
        self._known = Names(frozenset(trusted), frozenset(trusted))
        self._tokens = code_tokens(sql, dialect)

    def next_names(self) -> Names | None:
        tokens, self._tokens = self._tokens, []
        functions = {
            token.name
            for index, token in enumerate(tokens)
            # PostgreSQL also calls a function as `(argument).name`.
            if _text_at(tokens, index + 1) == "(" or _text_at(tokens, index - 1) == "."
        }
        tables = {token.name for token in tokens}
        known = self._known
        self._known = Names(known.functions | functions, known.tables | tables)
        new = Names(
            frozenset(functions - known.functions - {""}), frozenset(tables - known.tables - {""})
        )
        return new if new.functions or new.tables else None

    def add(self, definitions: Iterable[Definition]) -> None:
        """Raises ToolError if one of them may change things."""
        for name, body in definitions:
            if body is None:
                raise _refusal(f"{name}() may change things")
            tokens = code_tokens(body, self._dialect)
            if word := self._forbidden_word(tokens):
                raise _refusal(f"{name} uses {word.upper()}, and so may change things")
            self._tokens += tokens


def _text_at(tokens: list[Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def _refusal(cause: str) -> ToolError:
    return ToolError(
        f"The database is read-only, and {cause}. Do without it. If it only reads, the user can "
        "list it under 'trusted_functions' for this source."
    )
