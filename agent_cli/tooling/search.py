"""`find_tools` and `call_tool`, which stand in for tools that are too many or too long to offer."""

import json
import threading
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, NoReturn

from agent_cli.errors import ToolError
from agent_cli.tooling.source import Source
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_schema import outline
from agent_cli.util.json_values import Json
from agent_cli.util.text import CHARACTERS_PER_TOKEN, one_line, suggest

if TYPE_CHECKING:
    from agent_cli.tooling.search_index import ToolIndex

FIND = "find_tools"
CALL = "call_tool"

MAX_DIRECT_TOOLS = 64
MAX_DIRECT_TOKENS = 16_000
MAX_SHARE_OF_CONTEXT = 0.2

MAX_MATCHES = 15
MAX_SIMILAR = 5
"""How many other tools are named beside one that is asked for by name."""
PAGE_SIZE = 100
"""How many of a group's tools, or how many groups, one result lists."""

# These limits are in characters.
_MAX_SUMMARY = 500
_MAX_GROUP_NAMES = 1200
_MAX_ALL_SUMMARIES = 4000
_MAX_ALL_GROUP_NAMES = 3000
_MIN_SOURCE_LINE = 60
_MAX_LINE = 100
_MAX_NAMED_SCHEMA = 8000
_MAX_MATCH_SCHEMAS = (3000, 1200, 800, 800, 800)
"""For each of the best matches. The matches after them get one line each."""

_OUTLINE_NOTE = (
    f"Where `outline` is true, the schema is shortened. For more, call {FIND} with the tool's name "
    "as the query, and for one argument add a `part` such as body.address."
)
_FIND_PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "query": {
            "type": "string",
            "description": "A few English keywords for the action and its object, "
            "or a tool's exact name.",
        },
        "group": {
            "type": "string",
            "description": "Alone, lists this group's tools. With a query, searches only them.",
        },
        "part": {
            "type": "string",
            "description": "With a tool's name as the query: the argument to show, "
            "as in body.address.",
        },
        "offset": {"type": "integer", "minimum": 0, "description": "Where to continue a list."},
    },
}
_CALL_PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The tool's exact name."},
        "arguments": {"type": "object", "description": "As the tool's schema has them."},
    },
    "required": ["name"],
}


def needs_search(sources: Mapping[str, Source], context_window: int | None) -> bool:
    """Whether the sources' tools are too many, or would take too much of every request."""
    tools = [tool for source in sources.values() for tool in source.tools]
    if len(tools) > MAX_DIRECT_TOOLS:
        return True
    max_tokens: float = MAX_DIRECT_TOKENS
    if context_window:
        max_tokens = min(max_tokens, context_window * MAX_SHARE_OF_CONTEXT)
    sizes = (len(json.dumps([tool.name, tool.description, tool.parameters])) for tool in tools)
    return any(total > max_tokens * CHARACTERS_PER_TOKEN for total in accumulate(sizes))


def search_tools(sources: Mapping[str, Source]) -> list[AnyTool]:
    """The tools `find_tools` and `call_tool` for these sources."""
    finder = _ToolFinder(sources)
    find: AnyTool = Tool(
        name=FIND,
        description=f"Find tools, with their arguments, to run with {CALL}. Search, and list a "
        "likely group, before you say that something cannot be done. With no arguments it lists "
        f"all groups. The tools come from:\n{_overview(sources)}",
        parameters=_FIND_PARAMETERS,
        function=finder.find,
        mutates=False,
        source="search",
    )
    call: AnyTool = Tool(
        name=CALL,
        description=f"Run a tool that {FIND} has found.",
        parameters=_CALL_PARAMETERS,
        function=finder.refuse_unknown,
        forwards=True,
        mutates=False,
        source="search",
    )
    return [find, call]


def _overview(sources: Mapping[str, Source]) -> str:
    """What each source covers and its groups, largest first, for the model's tool list."""
    count = len(sources) or 1
    max_summary = max(_MIN_SOURCE_LINE, min(_MAX_SUMMARY, _MAX_ALL_SUMMARIES // count))
    max_groups = max(_MIN_SOURCE_LINE, min(_MAX_GROUP_NAMES, _MAX_ALL_GROUP_NAMES // count))
    lines = []
    for name, source in sorted(sources.items()):
        summary = source.summary or ", ".join(tool.name for tool in source.tools)
        lines.append(f"- {name}: {one_line(summary, max_summary)}")
        sizes = Counter(tool.group for tool in source.tools if tool.group)
        if sizes:
            groups = ", ".join(group for group, _ in sizes.most_common())
            lines.append(f"  Groups: {one_line(groups, max_groups)}")
    return "\n".join(lines)


class _ToolFinder:
    """Answers the calls of `find_tools` from the sources' tools as they are at that moment."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._index: ToolIndex | None = None
        self._lock = threading.Lock()  # The calls of one reply run on several threads.

    def find(
        self, query: str = "", group: str = "", part: str = "", offset: int = 0, **_: object
    ) -> Json:
        query = query.strip()
        group = group.strip()
        offset = int(offset)  # JSON Schema takes 100.0 for an integer.
        named = self._tools_by_name().get(query)
        if named and part:
            return _result([_describe(named, _MAX_NAMED_SCHEMA, part)], others=[])
        if named:
            similar = [tool for tool in self._ranked(query) if tool is not named]
            return _result([_describe(named, _MAX_NAMED_SCHEMA)], similar[:MAX_SIMILAR])
        if query:
            return self._search(query, group)
        if group:
            return self._list_group(group, offset)
        return self._list_groups(offset, "Give a `group` to list its tools, or a `query`.")

    def refuse_unknown(self, name: str, **_: object) -> NoReturn:
        """The function of `call_tool`. A call of a known tool is redirected before it gets here."""
        similar = [tool.name for tool in self._ranked(name)[:MAX_MATCHES]]
        hint = suggest(name, similar or self._tools_by_name())
        raise ToolError(f"There is no tool named '{one_line(name, _MAX_LINE)}'. {hint} Use {FIND}.")

    def _search(self, query: str, group: str) -> Json:
        matches = self._ranked(query)
        if group:
            members = {tool.name for tool in self._tools_in(group)}
            matches = [tool for tool in matches if tool.name in members]
        if not matches and group:
            return self._list_group(group, 0, "No tool of this group matches, so here are all. ")
        if not matches:
            note = "No tool matches. Try other words, in English, or list a `group`."
            return self._list_groups(0, note)
        best = list(map(_describe, matches, _MAX_MATCH_SCHEMAS))
        return _result(best, matches[len(best) : MAX_MATCHES])

    def _list_group(self, group: str, offset: int, preface: str = "") -> Json:
        tools = self._tools_in(group)
        note = f"{preface}For a tool's arguments, call {FIND} with its name as the query."
        return {
            "tools": [_brief(tool) for tool in tools[offset : offset + PAGE_SIZE]],
            "note": note + _continuation(len(tools), offset, "this `group`"),
        }

    def _list_groups(self, offset: int, note: str) -> Json:
        sizes = Counter(group for group, _ in self._grouped_tools())
        return {
            "tools": [],
            "groups": dict(sizes.most_common()[offset : offset + PAGE_SIZE]),
            "note": note + _continuation(len(sizes), offset, "no `query`"),
        }

    def _tools_in(self, group: str) -> list[AnyTool]:
        """The tools of a group, or else of a source. Letter case is ignored."""
        wanted = group.casefold()
        grouped = self._grouped_tools()
        tools = [tool for name, tool in grouped if wanted in (name.casefold(), _folded_group(tool))]
        if not tools:
            tools = [tool for name, tool in self._entries() if name.casefold() == wanted]
        if not tools:
            hint = suggest(group, (name for name, _ in grouped))
            raise ToolError(f"There is no group named '{one_line(group, _MAX_LINE)}'. {hint}")
        return tools

    def _grouped_tools(self) -> list[tuple[str, AnyTool]]:
        """Each tool with its group's full name. A tool without a group goes under its source."""
        grouped = []
        for source_name, tool in self._entries():
            if not tool.group:
                grouped.append((source_name, tool))
            elif len(self._sources) == 1:
                grouped.append((_group_name(tool), tool))
            else:
                grouped.append((f"{source_name}/{_group_name(tool)}", tool))
        return grouped

    def _entries(self) -> list[tuple[str, AnyTool]]:
        return [(name, tool) for name, source in self._sources.items() for tool in source.tools]

    def _tools_by_name(self) -> dict[str, AnyTool]:
        return {tool.name: tool for _, tool in self._entries()}

    def _ranked(self, query: str) -> list[AnyTool]:
        from agent_cli.tooling.search_index import ToolIndex  # Most runs never search.

        entries = self._entries()
        with self._lock:
            # A source may have replaced its tools.
            if not self._index or self._index.entries != entries:
                self._index = ToolIndex(entries)
            return self._index.ranked(query)


def _group_name(tool: AnyTool) -> str:
    return one_line(tool.group, _MAX_LINE)


def _folded_group(tool: AnyTool) -> str:
    return _group_name(tool).casefold()


def _continuation(total: int, offset: int, other_arguments: str) -> str:
    """A sentence on how to get the rest of a list, if there is more."""
    end = offset + PAGE_SIZE
    if total <= end:
        return ""
    return f" There are {total:,} in all. Continue with {other_arguments} and offset={end}."


def _brief(tool: AnyTool) -> Json:
    from agent_cli.tooling.search_index import purpose

    text = purpose(tool.description) or tool.description
    return {"name": tool.name, "description": one_line(text, _MAX_LINE)}


def _describe(tool: AnyTool, max_characters: int, part: str = "") -> Json:
    """A tool with its schema, or with one part of it. A schema that is too long is outlined."""
    try:
        schema, is_whole = outline(tool.spec.parameters, max_characters, part)
    except LookupError as error:
        raise ToolError(f"{tool.name} has no part '{one_line(part, _MAX_LINE)}'. {error}") from None
    described: Json = {"name": tool.name}
    if part:
        described["part"] = part
    else:
        described["description"] = one_line(tool.description, max_characters // 2)
    described["parameters"] = schema
    if not is_whole:
        described["outline"] = True
    return described


def _result(described: list[Json], others: list[AnyTool]) -> Json:
    result: Json = {"tools": described}
    if others:
        result["other_matches"] = {tool.name: _brief(tool)["description"] for tool in others}
    if any("outline" in tool for tool in described):
        result["note"] = _OUTLINE_NOTE
    return result
