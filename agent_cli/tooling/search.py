"""Two tools that stand in for the sources' tools, when those are too many or too long to offer."""

import json
import re
import threading
import weakref
from collections.abc import Mapping
from itertools import accumulate

from agent_cli.errors import ToolError
from agent_cli.messages import Json
from agent_cli.schemas import outline
from agent_cli.text import one_line, suggest
from agent_cli.tooling.sources import Source
from agent_cli.tooling.tool import AnyTool, Tool

FIND = "find_tools"
CALL = "call_tool"

_MOST_TOOLS = 64
_MOST_TOKENS = 16_000
_SHARE_OF_CONTEXT = 0.2
_CHARACTERS_PER_TOKEN = 4

# In characters: for one summary, for all of them, and for a tool that is asked for by name.
_SUMMARY_ROOM = 500
_SUMMARIES_ROOM = 4000
_DETAIL_ROOM = 8000
# For the description and for the schema of each of the best matches. The next ones get a line.
_MATCH_ROOMS = (3000, 1200, 800, 800, 800)
_MATCHES = 15
_MOST_QUERY_WORDS = 40

_OUTLINE_NOTE = (
    f"Where `outline` is true, the schema is shortened. For more, call {FIND} with the tool's name "
    "as the query, and for one argument add a `part` such as body.address."
)
_WORD = re.compile(r"[^\W_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def needs_search(sources: Mapping[str, Source], context_window: int | None) -> bool:
    """Whether the sources' tools are too many, or would take too much of every request."""
    tools = [tool for source in sources.values() for tool in source.tools]
    if len(tools) > _MOST_TOOLS:
        return True
    tokens = min(
        _MOST_TOKENS, context_window * _SHARE_OF_CONTEXT if context_window else _MOST_TOKENS
    )
    sizes = (len(json.dumps([tool.name, tool.description, tool.parameters])) for tool in tools)
    return any(size > tokens * _CHARACTERS_PER_TOKEN for size in accumulate(sizes))


def search_tools(sources: Mapping[str, Source]) -> list[AnyTool]:
    finder = _ToolFinder(sources)
    query = "A few English keywords for the action and its object, or a tool's exact name."
    part = "With a tool's name as the query: the argument to show, as in body.address."
    find: AnyTool = Tool(
        name=FIND,
        description=f"Find tools, with their arguments, to run with {CALL}. Search before you say "
        f"that something cannot be done. The tools come from:\n{_coverage(sources)}",
        parameters=_object(query=_string(query), part=_string(part)),
        function=finder.find,
        mutates=False,
        source="search",
    )
    arguments = {"type": "object", "description": "As the tool's schema has them."}
    call: AnyTool = Tool(
        name=CALL,
        description=f"Run a tool that {FIND} has found.",
        parameters=_object(name=_string("The tool's exact name."), arguments=arguments),
        function=finder.refuse_unknown,
        mutates=False,
        source="search",
    )
    return [find, call]


def _object(**properties: Json) -> Json:
    """The first property is required."""
    return {"type": "object", "properties": properties, "required": [next(iter(properties))]}


def _string(description: str) -> Json:
    return {"type": "string", "description": description}


def _coverage(sources: Mapping[str, Source]) -> str:
    room = max(60, min(_SUMMARY_ROOM, _SUMMARIES_ROOM // (len(sources) or 1)))
    return "\n".join(
        f"- {name}: {one_line(source.summary or ', '.join(t.name for t in source.tools), room)}"
        for name, source in sorted(sources.items())
    )


class _ToolFinder:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._index: _ToolIndex | None = None
        self._lock = threading.Lock()  # The calls of one reply run on several threads.

    def find(self, query: str, part: str = "", **_: object) -> Json:
        named = self._by_name().get(query.strip())
        if named and part:
            return _noted({"tools": [_described(named, _DETAIL_ROOM, part)]})
        matches = [tool for tool in self._ranked(query) if tool is not named]
        if named:
            shown, others = [_described(named, _DETAIL_ROOM)], matches[: len(_MATCH_ROOMS)]
        else:
            shown, others = (
                list(map(_described, matches, _MATCH_ROOMS)),
                matches[len(_MATCH_ROOMS) :],
            )
        if not shown:
            return {"tools": [], "note": "No tool matches. Try other words, in English."}
        lines = {tool.name: one_line(tool.description, 100) for tool in others}
        return _noted({"tools": shown} | ({"other_matches": lines} if lines else {}))

    def refuse_unknown(self, name: str, **_: object) -> None:
        """The core runs a known tool itself, under the tool's own name."""
        near = [tool.name for tool in self._ranked(name)]
        hint = suggest(name, near or self._by_name())
        raise ToolError(f"No tool named '{one_line(name, 100)}' is on offer. {hint} Use {FIND}.")

    def _by_name(self) -> dict[str, AnyTool]:
        return {tool.name: tool for source in self._sources.values() for tool in source.tools}

    def _ranked(self, query: str) -> list[AnyTool]:
        entries = [(name, tool) for name, source in self._sources.items() for tool in source.tools]
        with self._lock:
            # A source may have replaced its tools.
            if not self._index or self._index.entries != entries:
                self._index = _ToolIndex(entries)
            return self._index.ranked(query)


def _described(tool: AnyTool, room: int, part: str = "") -> Json:
    try:
        schema, whole = outline(tool.spec.parameters, room, part)
    except LookupError as error:
        raise ToolError(f"{tool.name} has no part '{one_line(part, 100)}'. {error}") from None
    return {
        "name": tool.name,
        **({"part": part} if part else {"description": one_line(tool.description, room // 2)}),
        "parameters": schema,
        **({} if whole else {"outline": True}),
    }


def _noted(found: Json) -> Json:
    shortened = any("outline" in tool for tool in found["tools"])
    return found | ({"note": _OUTLINE_NOTE} if shortened else {})


class _ToolIndex:
    """Ranks tools, each given with its source's name, by the BM25 of SQLite's FTS5."""

    def __init__(self, entries: list[tuple[str, AnyTool]]) -> None:
        import sqlite3

        self.entries = entries
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute(
            "CREATE VIRTUAL TABLE tools USING fts5(name, description, rest, tokenize=porter)"
        )
        rows = (
            [tool.name, tool.description, " ".join([source, *tool.spec.parameters["properties"]])]
            for source, tool in entries
        )
        self._database.executemany(
            "INSERT INTO tools VALUES (?, ?, ?)", ([_split(text) for text in row] for row in rows)
        )

    def ranked(self, query: str) -> list[AnyTool]:
        if not (words := _split(query).split()[:_MOST_QUERY_WORDS]):
            return []
        rows = self._database.execute(
            "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 5, 1, 1) LIMIT ?",
            [" OR ".join(f'"{word}"' for word in words), _MATCHES],
        )
        return [self.entries[row - 1][1] for (row,) in rows]


def _split(text: str) -> str:
    """Only letters and digits are left, so nothing can be taken for FTS5's syntax."""
    return " ".join(_WORD.findall(_CAMEL_HUMP.sub(" ", text))).lower()
