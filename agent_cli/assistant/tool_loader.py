"""Loads the tools, skills and user hooks that a set of settings asks for."""

import fnmatch
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.workspace import Workspace
from agent_cli.config import cache, paths
from agent_cli.config.resolve import Overrides
from agent_cli.config.settings import Settings, ToolSettings
from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.sources import configured_sources, sources_in
from agent_cli.tooling.source import SourceConfig
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import load_toolbox, toolbox_names
from agent_cli.tooling.toolset import Toolset, by_name
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.project.skills import Skill
    from agent_cli.sources.pool import SourcePool
    from agent_cli.user_hooks.loaded import LoadedHooks


@quick_dataclass(kw_only=True)
class LoadedTools:
    toolset: Toolset
    skills: "dict[str, Skill]"
    hooks: "LoadedHooks | None"
    missing_sources: Sequence[str]
    plugin_paths: Sequence[Path]
    known_sources: Sequence[SourceConfig]
    """Every source of the config, whether it works, is down or was not asked for."""


class ToolLoader:
    """Keeps the sources and the plugins' modules that it has loaded, until `aclose`."""

    def __init__(self, workspace: Workspace, frontend: Frontend) -> None:
        self._workspace = workspace
        self._options = workspace.options
        self._notices = workspace.notices
        self._frontend = frontend
        self._pool: SourcePool | None = None
        self._hooks: LoadedHooks | None = None
        self._has_loaded_hooks = False
        self._cleanup = ExitStack()

    async def aclose(self) -> None:
        with self._cleanup:
            if self._pool:
                await self._pool.close()

    async def load(
        self, settings: Settings, overrides: Overrides, *, fresh: bool = False
    ) -> LoadedTools:
        """Read the plugins anew, and start the sources that are not running, or all if `fresh`."""
        self._workspace.check_trust()
        # Loading them anew would accept a changed script, which only a reload may do.
        if fresh or not self._has_loaded_hooks:
            self._hooks = self._load_hooks(settings)
            self._has_loaded_hooks = True
        wanted = self._wanted(settings, overrides)
        known, chosen = self._source_configs(wanted.sources, overrides.agent)
        fresh = fresh or self._options.fresh_sources or settings.strict
        chosen = [replace(source, fresh=fresh) for source in chosen]
        pool = self._start_sources(chosen)

        places = self._plugin_places(wanted)
        skills = self._find_skills()
        load_plugins = partial(self._load_plugins, wanted, places, skills)
        loaded = await self._frontend.run_blocking(load_plugins)
        plugins = by_name(loaded, self._notices.inform)

        opened = await pool.wait_for(chosen) if pool else None
        failures = opened.failures if opened else {}
        for failure in failures.values():
            self._notices.warn(failure)
        toolset = Toolset(plugins, opened.working if opened else {}, wanted.only_tools)
        self._report_on(toolset, wanted)
        return LoadedTools(
            toolset=toolset,
            skills=skills,
            hooks=self._hooks,
            missing_sources=list(failures),
            plugin_paths=places,
            known_sources=known,
        )

    async def close_other_sources(self, in_use: Toolset) -> None:
        if self._pool:
            await self._pool.close(keep=in_use.sources.values())

    def _wanted(self, settings: Settings, overrides: Overrides) -> ToolSettings:
        if self._options.configured_tools:
            return settings.tools
        named = {key: overrides.values.get(key, []) for key in ("toolbox", "tools", "sources")}
        return ToolSettings(**named, only_tools=settings.tools.only_tools)

    def _report_on(self, toolset: Toolset, wanted: ToolSettings) -> None:
        names = list(toolset.all)
        toolset.pass_on_warnings(self._notices.warn)
        if not self._options.configured_tools:
            return
        for pattern in wanted.only_tools or []:
            if not fnmatch.filter(names, pattern):
                hint = suggest(pattern, [*names, *toolset.left_out])
                self._notices.warn(f"'{pattern}' in only_tools matches no tool. {hint}")
        if self._options.save:
            cache.remember_tools(names)

    def _load_hooks(self, settings: Settings) -> "LoadedHooks | None":
        options = self._options
        if not options.user_hooks:
            return None
        user_file = paths.config_dir() / "hooks.json"
        # The user's hooks may block unsafe calls, so either of these options loads them.
        has_user_file = (options.configured_tools or options.use_project) and os.path.lexists(
            user_file
        )
        project_files = (
            self._workspace.project.trusted_hook_files() if self._workspace.project else []
        )
        if not has_user_file and not project_files:
            return None
        from agent_cli.assistant.user_hooks import read_hook_files
        from agent_cli.user_hooks.loaded import LoadedHooks

        files = read_hook_files(
            user_file if has_user_file else None,
            project_files,
            self._notices,
            remember=options.save,
        )
        return LoadedHooks(
            files,
            self._workspace.environment,
            self._workspace.root,
            self._workspace.call_context(settings).writable,
        )

    def _plugin_places(self, wanted: ToolSettings) -> list[Path]:
        usual = []
        if self._options.configured_tools:
            usual = [paths.tools_dir(), *self._workspace.trusted_paths(layout.TOOLS)]
        existing = [place for place in usual if place.is_dir()]
        return [*existing, *map(self._workspace.environment.path, wanted.tools)]

    def _find_skills(self) -> "dict[str, Skill]":
        if not self._options.use_project:
            return {}
        in_project = self._workspace.trusted_paths(
            layout.CLAUDE_COMMANDS, layout.CLAUDE_SKILLS, layout.SKILLS
        )
        places = [self._workspace.environment.home / layout.SKILLS, *in_project]
        existing = [place for place in places if place.is_dir()]
        if not existing:
            return {}
        from agent_cli.project.skills import find_skills

        return find_skills(existing, self._notices.warn)

    def _load_plugins(
        self, wanted: ToolSettings, places: Sequence[Path], skills: "dict[str, Skill]"
    ) -> list[AnyTool]:
        """The tools that are not a source's. A later one replaces an earlier one of its name."""
        from agent_cli.tooling import plugins
        from agent_cli.tooling.plugin_imports import Namespace

        warn = self._notices.warn
        toolbox = list(wanted.toolbox)
        if self._options.configured_tools:  # To name a bundled tool in only_tools is to ask for it.
            toolbox += set(wanted.only_tools or []).intersection(toolbox_names())
        tools = load_toolbox(toolbox, warn)
        if self._options.configured_tools:
            if skills:
                from agent_cli.project.skills import skill_tool

                tools += filter(None, [skill_tool(skills)])
            tools += plugins.load_entry_points(warn)
        namespace = Namespace()
        self._cleanup.callback(namespace.close)
        return [*tools, *plugins.load_plugins(places, namespace, warn), *self._options.functions]

    def _start_sources(self, configs: Sequence[SourceConfig]) -> "SourcePool | None":
        """They come up while the plugins load."""
        if not configs:
            return None
        from agent_cli.sources.pool import SourcePool

        self._pool = self._pool or SourcePool()
        self._pool.start(configs)
        return self._pool

    def _source_configs(
        self, wanted: list[str] | None, agent: "AgentFile | None"
    ) -> tuple[list[SourceConfig], list[SourceConfig]]:
        """All the known sources, and those to start. A project's replaces the user's."""
        workspace = self._workspace
        user_sources = (
            [] if wanted == [] else configured_sources(workspace.config, workspace.environment)
        )
        more_specific = []
        if workspace.project and workspace.project_config:
            from agent_cli.assistant.project_files import project_sources

            more_specific = project_sources(workspace.project, workspace.project_config)
        if agent:
            more_specific += sources_in(agent.sources, agent.path.parent, workspace.environment)
        # Of two sources with one label, the later one counts.
        by_label = {source.label: source for source in [*user_sources, *more_specific]}
        chosen = list(by_label.values())
        if wanted is not None:
            names = [source.name for source in chosen]
            for name in wanted:
                if name not in names:
                    hint = suggest(name, names)
                    raise UsageError(f"'{name}' in sources is not in the config. {hint}")
            always = more_specific if self._options.configured_tools else []
            chosen = [source for source in chosen if source.name in wanted or source in always]
        given = self._options.sources
        return [*user_sources, *more_specific, *given], [*chosen, *given]
