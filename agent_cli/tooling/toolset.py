"""Gathers the tools of the toolbox, the plugins and the sources under unique names."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from agent_cli.config import known_tools, paths
from agent_cli.config.file import Config
from agent_cli.config.settings import Settings
from agent_cli.errors import UsageError
from agent_cli.text import suggest, tool_name
from agent_cli.tooling import plugins, toolbox
from agent_cli.tooling.open_sources import Source, configured_entries, report_failures
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.tool import AnyTool

_BUNDLED = "toolbox"


class Toolset:
    """A fixed set of tools."""

    def __init__(self, tools: Sequence[AnyTool] = ()) -> None:
        self.all = {tool.name: tool for tool in tools}
        self.switched_off: set[str] = set()

    @property
    def offered(self) -> dict[str, AnyTool]:
        return {name: tool for name, tool in self.all.items() if name not in self.switched_off}

    def find(self, name: str) -> AnyTool:
        if not (tool := self.all.get(tool_name(name))):
            raise UsageError(f"There is no tool named '{name}'. {suggest(name, self.all)}")
        return tool

    async def load(self, settings: Settings) -> None:
        pass

    async def close(self) -> None:
        pass


class ConfiguredToolset(Toolset):
    """The tools that the settings name. Loading again rereads the plugins."""

    def __init__(
        self, config: Config, warn: Callable[[str], None], extra: Sequence[SourceConfig] = ()
    ) -> None:
        super().__init__()
        self._config, self._warn, self._extra = config, warn, extra
        self._sources: list[Source] = []

    async def load(self, settings: Settings) -> None:
        entries = [*configured_entries(self._config, settings.sources), *self._extra]
        working = [s for s in self._sources if s.entry in entries and not s.failure]
        await asyncio.gather(*(s.close() for s in self._sources if s not in working))
        started = [Source(e) for e in entries if e not in [s.entry for s in working]]
        self._sources = working + started
        tools = self._plugins(settings)
        await report_failures(started, self._warn)
        self.all = dict(sorted(self._with_sources(tools).items()))
        known_tools.remember(list(self.all))

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in self._sources))

    def _plugins(self, settings: Settings) -> dict[str, AnyTool]:
        found = plugins.load_files(toolbox.files(settings.toolbox), self._warn, _BUNDLED)
        found += plugins.load_entry_points(self._warn)
        own = [paths.tools_dir()] if paths.tools_dir().is_dir() else []
        for place in dict.fromkeys(p.resolve() for p in [*own, *map(Path, settings.tools)]):
            found += plugins.load_files(_plugin_files(place), self._warn)
        tools: dict[str, AnyTool] = {}
        for tool in found:
            if (other := tools.get(tool.name)) and other.source not in (_BUNDLED, tool.source):
                self._warn(f"{tool.name} in {tool.source} replaces the one in {other.source}.")
            tools[tool.name] = tool
        return tools

    def _with_sources(self, tools: dict[str, AnyTool]) -> dict[str, AnyTool]:
        uses = Counter([*tools, *(tool.name for s in self._sources for tool in s.tools)])
        for source in self._sources:
            for tool in source.tools:
                if uses[tool.name] > 1:
                    tool = replace(tool, name=f"{source.entry.name}_{tool.name}")
                if tools.setdefault(tool.name, tool) is not tool:
                    self._warn(f"{tool.name} of {tool.source} is left out: its name is taken.")
        return tools


def _plugin_files(place: Path) -> list[Path]:
    try:
        place.stat()
        return plugins.plugin_files(place)
    except OSError as error:
        raise UsageError(
            f"Cannot read tools from {place}: {error.strerror}. Check the path."
        ) from None
