"""Gathers the tools of the toolbox, the plugins and the sources under unique names."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from agent_cli.errors import UsageError, Warn
from agent_cli.system import paths
from agent_cli.tooling.source import Source
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import BUNDLED, RUN_CODE, is_installed, load_toolbox
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest, tool_name

FIND_TOOLS = "find_tools"
CALL_TOOL = "call_tool"
ASK_USER = "ask_user"
SPAWN_SUBAGENT = "spawn_subagent"


@quick_dataclass
class ActiveTools:
    """The tools of one turn."""

    tools: Mapping[str, AnyTool]
    """All that the model may call."""
    hidden: frozenset[str] = frozenset()
    """Those that are left out of the request, and that the model has to find by search."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    renew: "Callable[[], ActiveTools] | None" = field(default=None, compare=False)

    def current(self) -> "ActiveTools":
        """These tools as they are now. A call may have made a source change its own."""
        return self.renew() if self.renew else self

    def with_tools(self, *added: AnyTool) -> "ActiveTools":
        return ActiveTools(
            {**self.tools, **{tool.name: tool for tool in added}},
            self.hidden,
            self.sources,
            lambda: self.current().with_tools(*added),
        )


class Toolset:
    """All the loaded tools. A source may change its own at any time."""

    def __init__(
        self,
        plugins: Mapping[str, AnyTool],
        sources: Mapping[str, Source],
        only: Sequence[str] | None = None,
    ) -> None:
        """With `only`, a tool is left out unless its name matches one of these patterns."""
        self.left_out: set[str] = set()
        """The names that `only` excludes."""
        self._only = only
        self.plugins = plugins
        self.sources = sources
        self._source_tools: list[AnyTool] = []
        # The user's own directory serves every run, and one with no source is about other things.
        self._warnings = [
            _explain_missing_source(tool)
            for tool in plugins.values()
            if sources and self.lacks_source(tool) and not _is_the_users(tool)
        ]
        # A search index is costly, so it is kept until a source changes its tools.
        self._active: dict[object, ActiveTools] = {}

    @property
    def all(self) -> Mapping[str, AnyTool]:
        return self.active(use_search=False).tools

    def active(
        self,
        off: Collection[str] = (),
        *,
        use_search: bool | None,
        window: int | None = None,
        max_tools: int | None = None,
    ) -> ActiveTools:
        """The tools that are not `off`. If `use_search` is None, their size and number decide."""
        source_tools = [tool for source in self.sources.values() for tool in source.tools]
        if source_tools != self._source_tools:
            self._source_tools = source_tools
            self._active.clear()
        off = frozenset(off)
        key = (off, use_search, window, max_tools)
        if key not in self._active:
            active = self._gather(off, use_search, window)
            if use_search is None and max_tools and len(active.tools) > max_tools:
                active = self._gather(off, True, window)
            # Once a turn has search, it keeps it, so that its requests list the same tools.
            searches = bool(active.hidden) or use_search
            renew = partial(
                self.active, off, use_search=searches, window=window, max_tools=max_tools
            )
            self._active[key] = replace(active, renew=renew)
        return self._active[key]

    def find(self, name: str) -> AnyTool:
        tool = self.all.get(tool_name(name))
        if not tool and (plugin := self.plugins.get(tool_name(name))) and self.lacks_source(plugin):
            raise UsageError(_explain_missing_source(plugin))
        if not tool:
            raise UsageError(f"There is no tool named '{name}'. {suggest(name, self.all)}")
        return tool

    def lacks_source(self, tool: AnyTool) -> bool:
        return bool(tool.needs_source) and tool.needs_source not in self.sources

    def pass_on_warnings(self, warn: Warn) -> None:
        for warnings in (self._warnings, *(source.warnings for source in self.sources.values())):
            while warnings:
                warn(warnings.pop(0))

    def _gather(
        self, off: Collection[str], use_search: bool | None, window: int | None
    ) -> ActiveTools:
        sources = self._with_unique_names(off)
        from_sources = {tool.name: tool for source in sources.values() for tool in source.tools}
        from_plugins = {name: tool for name, tool in self.plugins.items() if self._is_on(tool, off)}
        tools = from_sources | from_plugins
        hidden = frozenset[str]()
        if from_sources and use_search is not False:
            from agent_cli.tooling import search

            if use_search or search.needs_search(sources, window):
                searching = {tool.name: tool for tool in search.search_tools(sources)}
                tools |= searching
                if RUN_CODE not in tools and is_installed(RUN_CODE):
                    bundled = load_toolbox([RUN_CODE], self._warnings.append)
                    tools |= {tool.name: tool for tool in bundled if self._is_on(tool, off)}
                hidden = frozenset(from_sources.keys() - searching)
        return ActiveTools(dict(sorted(tools.items())), hidden, self.sources)

    def _is_on(self, tool: AnyTool, off: Collection[str]) -> bool:
        if self.lacks_source(tool):
            return False
        if tool.name not in off and tool.comes_with in self.plugins:
            return self._is_on(self.plugins[tool.comes_with], off)
        if self._only is not None:
            names = [tool.name, *tool.qualified_names]
            if not any(fnmatchcase(name, pattern) for name in names for pattern in self._only):
                self.left_out.add(tool.name)
                return False
        return tool.name not in off

    def _with_unique_names(self, off: Collection[str]) -> dict[str, Source]:
        """A copy of the sources. A tool whose name is not unique gets its source's in front."""
        uses = Counter([*self.plugins, *(tool.name for tool in self._source_tools)])
        taken = set(self.plugins)
        sources = {}
        for name, source in self.sources.items():
            sources[name] = replace(source, tools=[])
            for tool in source.tools:
                qualified = tool_name(f"{name}_{tool.name}")
                if uses[tool.name] > 1:
                    tool = replace(tool, name=qualified, renamed_from=tool.name, alias=tool.name)
                else:  # It may have had the longer name in a run in which another source was up.
                    tool = replace(tool, alias=qualified)
                if tool.name in taken:
                    source.warnings.append(f"{tool.name} of {name} is left out: its name is taken.")
                elif self._is_on(tool, off):
                    sources[name].tools.append(tool)
                taken.add(tool.name)
        return sources


def _is_the_users(tool: AnyTool) -> bool:
    return Path(tool.source).resolve().is_relative_to(paths.tools_dir().resolve())


def _explain_missing_source(tool: AnyTool) -> str:
    return (
        f"{tool.name} in {tool.source} needs the source '{tool.needs_source}', and is left out. "
        "Give that source with a flag such as --data, or in the config."
    )


def by_name(tools: Sequence[AnyTool], inform: Warn) -> dict[str, AnyTool]:
    """The tools by their names. A later one replaces an earlier one of the same name."""
    named: dict[str, AnyTool] = {}
    for tool in tools:
        earlier = named.get(tool.name)
        if earlier and earlier.source not in (BUNDLED, tool.source):
            inform(f"{tool.name} in {tool.source} replaces the one in {earlier.source}.")
        named[tool.name] = tool
    return named
