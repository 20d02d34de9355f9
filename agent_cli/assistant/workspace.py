"""Where the work is done: the tools, and the rules that they run under."""

from pathlib import Path

from agent_cli.assistant.options import Options
from agent_cli.config import cache, file, paths
from agent_cli.config.resolve import Choice
from agent_cli.config.settings import Settings, ToolSettings
from agent_cli.errors import UsageError
from agent_cli.text import suggest
from agent_cli.tooling import plugins, toolset
from agent_cli.tooling.permissions import Consent, Permissions
from agent_cli.tooling.runner import Runner
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.toolset import SourcePool, Toolset


class Workspace:
    def __init__(self, options: Options, consent: Consent) -> None:
        self.config, self.consent, self.choice = file.load(), consent, options.choice
        self._options, self._pool = options, SourcePool(consent.warn)

    async def aclose(self, but: Toolset | None = None) -> None:
        """Stop the sources, but for those of one toolset."""
        await self._pool.close(but)

    async def load(self, settings: Settings, choice: Choice) -> Toolset:
        """Reads the plugins afresh, and starts the sources that are not running."""
        options, wanted, warn = self._options, settings.tools, self.consent.warn
        if not options.configured_tools:
            named = {key: choice.overrides.get(key, []) for key in ("toolbox", "tools", "sources")}
            wanted = ToolSettings(**named)
        self._pool.start(sources := [*self._sources(wanted.sources), *options.sources])
        found, places = toolset.load_toolbox(wanted.toolbox, warn), list(map(Path, wanted.tools))
        if options.configured_tools:
            found += plugins.load_entry_points(warn)
            places[:0] = [paths.tools_dir()] if paths.tools_dir().is_dir() else []
        found += [*toolset.load_plugins(places, warn), *options.functions]
        loaded = Toolset(toolset.by_name(found, warn), await self._pool.opened(sources))
        if options.configured_tools:
            cache.remember_tools(list(loaded.all))
        return loaded

    def runner(self, settings: Settings) -> Runner:
        return Runner(
            permissions=Permissions(self.consent, Path.cwd(), settings.permissions.allow),
            timeout=settings.tools.tool_timeout,
            result_limit=settings.tools.max_result_bytes,
        )

    def _sources(self, wanted: list[str] | None) -> list[SourceConfig]:
        if wanted == []:
            return []
        known = toolset.configured_sources(self.config)
        names = [source.name for source in known]
        for name in wanted or []:
            if name not in names:
                hint = suggest(name, names)
                raise UsageError(f"'{name}' in sources is not in the config. {hint}")
        return [source for source in known if wanted is None or source.name in wanted]
