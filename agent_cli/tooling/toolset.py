"""Gathers the tools of the toolbox, the plugins and the sources under unique names."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from agent_cli.config import paths
from agent_cli.config.file import SOURCE_KINDS, Config
from agent_cli.errors import AgentError, UsageError, Warn
from agent_cli.text import suggest, tool_name
from agent_cli.tooling import plugins
from agent_cli.tooling.sources import Source, SourceConfig
from agent_cli.tooling.tool import AnyTool

BUNDLED = "toolbox"
_PACKAGE = Path(__file__).parent.parent
# The wheel holds a copy of the checkout's tools/: ordinary plugins, each named as its tool.
_TOOLBOX = _PACKAGE / "toolbox" if (_PACKAGE / "toolbox").is_dir() else _PACKAGE.parent / "tools"


@dataclass(frozen=True)
class Toolset:
    plugins: Mapping[str, AnyTool]
    sources: Mapping[str, Source]

    @property
    def all(self) -> dict[str, AnyTool]:
        """A source's tool gets the source's name in front, if its own is not unique."""
        tools = dict(self.plugins)
        uses = Counter(
            [*tools, *(t.name for source in self.sources.values() for t in source.tools)]
        )
        for name, source in self.sources.items():
            for tool in source.tools:
                if uses[tool.name] > 1:
                    tool = replace(tool, name=f"{name}_{tool.name}")
                tools.setdefault(tool.name, tool)
        return dict(sorted(tools.items()))

    def find(self, name: str) -> AnyTool:
        if not (tool := self.all.get(tool_name(name))):
            raise UsageError(f"There is no tool named '{name}'. {suggest(name, self.all)}")
        return tool


def toolbox_names() -> list[str]:
    return sorted(file.stem for file in _TOOLBOX.glob("[a-z]*.py"))


def load_toolbox(wanted: Sequence[str], warn: Warn) -> list[AnyTool]:
    known = toolbox_names()
    for name in wanted:
        if name not in known:
            raise UsageError(f"The toolbox has no tool named '{name}'. {suggest(name, known)}")
    files = [_TOOLBOX / f"{name}.py" for name in known if name in wanted]
    return plugins.load_files(files, warn, BUNDLED)


def load_plugins(places: Sequence[Path], warn: Warn) -> list[AnyTool]:
    found = []
    for place in dict.fromkeys(place.resolve() for place in places):
        try:
            place.stat()
            files = plugins.plugin_files(place)
        except OSError as error:
            message = f"Cannot read tools from {place}: {error.strerror}. Check the path."
            raise UsageError(message) from None
        found += plugins.load_files(files, warn)
    return found


def by_name(tools: Sequence[AnyTool], warn: Warn) -> dict[str, AnyTool]:
    """A later tool replaces an earlier one."""
    named: dict[str, AnyTool] = {}
    for tool in tools:
        if (other := named.get(tool.name)) and other.source not in (BUNDLED, tool.source):
            warn(f"{tool.name} in {tool.source} replaces the one in {other.source}.")
        named[tool.name] = tool
    return named


def sources_in(config: Config, base: Path) -> list[SourceConfig]:
    tables = ((kind, getattr(config, kind)) for kind in SOURCE_KINDS)
    return [SourceConfig(kind, name, table[name], base) for kind, table in tables for name in table]


def configured_sources(config: Config) -> list[SourceConfig]:
    """Those of config.toml and mcp.json."""
    found = sources_in(config, home := paths.config_dir())
    if (home / "mcp.json").is_file():
        from agent_cli.tooling.sources.mcp import read_servers

        found += [each for each in read_servers(home / "mcp.json") if each.name not in config.mcp]
    return found


class SourcePool:
    """Starts sources side by side, and holds them open."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self._held: list[_HeldSource] = []

    def start(self, configs: Sequence[SourceConfig]) -> None:
        """Those that are not running. They come up while the caller goes on."""
        running = [held.config for held in self._held if not held.failure]
        self._held += [_HeldSource(config) for config in configs if config not in running]

    async def opened(self, configs: Sequence[SourceConfig]) -> dict[str, Source]:
        """A wrong entry is the user's to mend now. Any other failure costs only that source."""
        sources = {}
        for config in configs:
            held = next(held for held in reversed(self._held) if held.config == config)
            await held.settled.wait()
            if held.source:
                name = tool_name(config.label) if config.name in sources else config.name
                sources[name] = held.source
            elif config.required or isinstance(held.failure, UsageError):
                raise UsageError(str(held.failure))
            else:
                self._warn(str(held.failure))
        return sources

    async def close(self, but: Toolset | None = None) -> None:
        kept = [id(source) for source in but.sources.values()] if but else []
        leaving = [held for held in self._held if id(held.source) not in kept]
        self._held = [held for held in self._held if held not in leaving]
        await asyncio.gather(*(held.close() for held in leaving))


class _HeldSource:
    """One task holds the source open, since its library must be left where it was entered."""

    def __init__(self, config: SourceConfig) -> None:
        self.config = config
        self.source: Source | None = None
        self.failure: AgentError | None = None
        self.settled, self._stop = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def close(self) -> None:
        self._stop.set()
        if not self.settled.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self) -> None:
        try:
            kind = import_module(f"agent_cli.tooling.sources.{self.config.kind}")
            async with kind.open_source(self.config) as self.source:
                self.settled.set()
                await self._stop.wait()
        except AgentError as error:
            self.failure = error
        except Exception as error:
            self.failure = AgentError(f"{self.config.label} failed: {error!r}.")
        finally:
            self.settled.set()
