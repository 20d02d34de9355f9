"""Loads the tools, skills and user hooks that a set of settings asks for."""

import asyncio
import fnmatch
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from agent_cli.assistant.frontend import Frontend
from agent_cli.assistant.options import Options
from agent_cli.assistant.tool_selection import Selection, select_tools
from agent_cli.assistant.workspace import Workspace
from agent_cli.config import cache
from agent_cli.config.resolve import Overrides
from agent_cli.config.settings import Settings
from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.system import paths
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import load_toolbox
from agent_cli.tooling.toolset import Toolset, by_name
from agent_cli.util.text import suggest

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.project.skills import Skill
    from agent_cli.sources.pool import SourcePool
    from agent_cli.tooling.plugins import Namespace
    from agent_cli.user_hooks.loaded import LoadedHooks

_MAX_SECONDS_BETWEEN_RETRIES = 30
_SECONDS_TO_WAIT_FOR_A_RETRY = 1


@dataclass(kw_only=True)
class LoadedTools:
    selection: Selection
    toolset: Toolset
    skills: "dict[str, Skill]"
    hooks: "LoadedHooks | None"
    missing_sources: dict[str, str]
    """Why each source is down, by its name."""

    @property
    def plugin_paths(self) -> list[Path]:
        return [*self.selection.plugins, *self.selection.named_plugins]

    @property
    def known_sources(self) -> Sequence[SourceConfig]:
        return self.selection.known_sources


class ToolLoader:
    """Keeps the sources and the plugins' modules that it has loaded, until `aclose`."""

    def __init__(self, workspace: Workspace, frontend: Frontend) -> None:
        self._workspace = workspace
        self._options = workspace.options
        self._notices = workspace.notices
        self._frontend = frontend
        self._pool: SourcePool | None = None
        self._namespace: Namespace | None = None
        self._hooks: LoadedHooks | None = None
        self._has_loaded_hooks = False
        self._cleanup = ExitStack()
        self._next_retry = 0.0
        self._retry_pause = 1.0

    async def aclose(self) -> None:
        with self._cleanup:
            if self._pool:
                await self._pool.close()

    async def load(
        self,
        settings: Settings,
        options: Options | Overrides,
        *,
        subagent: "AgentFile | None" = None,
        fresh: bool = False,
    ) -> LoadedTools:
        """Load the plugins and start the sources that are not running yet, or all if `fresh`."""
        if isinstance(options, Overrides):
            options = replace(self._options, overrides=options)
        self._workspace.check_trust()
        # Loading them anew would accept a changed script, which only a reload may do.
        if fresh or not self._has_loaded_hooks:
            self._hooks = self._load_hooks(settings)
            self._has_loaded_hooks = True
        if fresh:  # Otherwise a plugin keeps what it has opened.
            self._namespace = None
        selection = select_tools(self._workspace, options, settings.tools, subagent)
        fresh = fresh or options.fresh_sources or settings.strict
        configs = [replace(source, fresh=fresh) for source in selection.sources]
        if options.optional_sources:
            configs = [replace(source, required=False) for source in configs]
        selection = replace(selection, sources=configs)
        pool = self._start_sources(configs)

        skills = self._find_skills()
        loaded = await self._frontend.run_blocking(partial(self._load_plugins, selection, skills))
        plugins = by_name(loaded, self._notices.inform)
        opened = await pool.wait_for(configs) if pool else None
        tools = LoadedTools(
            selection=selection,
            toolset=self._toolset(selection, plugins, opened.working if opened else {}),
            skills=skills,
            hooks=self._hooks,
            missing_sources=opened.failures if opened else {},
        )
        self._report_on(tools, options, subagent or options.overrides.agent)
        return tools

    async def retry_missing(self, tools: LoadedTools) -> None:
        """Give the sources that are down another try, at growing intervals.

        One that is slow to come up holds up no turn. It joins a later one.
        """
        if not (tools.missing_sources and self._pool):
            return
        missing = [each for each in tools.selection.sources if each.name in tools.missing_sources]
        configs = [replace(source, fresh=False) for source in missing]
        seconds = 0
        if time.monotonic() >= self._next_retry:
            self._next_retry = time.monotonic() + self._retry_pause
            self._retry_pause = min(self._retry_pause * 2, _MAX_SECONDS_BETWEEN_RETRIES)
            self._pool.start(configs)
            seconds = _SECONDS_TO_WAIT_FOR_A_RETRY
        for config in configs:
            with suppress(TimeoutError, UsageError):
                async with asyncio.timeout(seconds):
                    opened = await self._pool.wait_for([config])
                if opened.working and config.name in tools.missing_sources:
                    sources = {**tools.toolset.sources, **opened.working}
                    tools.toolset = self._toolset(tools.selection, tools.toolset.plugins, sources)
                    self._notices.withdraw(tools.missing_sources.pop(config.name))
                    self._notices.inform(f"The source {config.name} works now.")

    async def close_other_sources(self, in_use: Toolset) -> None:
        if self._pool:
            await self._pool.close(keep=in_use.sources.values())

    def _toolset(
        self, selection: Selection, plugins: Mapping[str, AnyTool], sources: Mapping[str, Source]
    ) -> Toolset:
        if selection.has_companions:
            names = [name for source in sources.values() for name in source.toolbox]
            companions = {tool.name: tool for tool in load_toolbox(names, self._notices.warn)}
            plugins = {**companions, **plugins}
        return Toolset(plugins, sources, selection.only)

    def _report_on(self, tools: LoadedTools, options: Options, agent: "AgentFile | None") -> None:
        toolset = tools.toolset
        names = list(toolset.all)
        patterns = (tools.selection.only or []) if options.configured_tools else []
        unmatched = [pattern for pattern in patterns if not fnmatch.filter(names, pattern)]
        if agent and unmatched and tools.missing_sources and not options.optional_sources:
            reasons = " ".join(tools.missing_sources.values())
            raise UsageError(f"The agent {agent.name} lacks its tool {unmatched[0]}. {reasons}")
        named = {str(place.resolve()) for place in tools.selection.named_plugins}
        for tool in toolset.plugins.values():
            if tool.source in named and toolset.lacks_source(tool) and not options.optional_sources:
                toolset.find(tool.name)  # It raises, and names the source.
        for failure in tools.missing_sources.values():
            self._notices.warn(failure)
        toolset.pass_on_warnings(self._notices.warn)
        for pattern in unmatched:
            hint = suggest(pattern, [*names, *toolset.left_out])
            self._notices.warn(f"'{pattern}' in only_tools matches no tool. {hint}")
        if options.configured_tools and options.save:
            cache.remember_tools(names)

    def _load_hooks(self, settings: Settings) -> "LoadedHooks | None":
        if not (self._workspace.project or os.path.lexists(paths.config_dir() / "hooks.json")):
            return None
        from agent_cli.assistant.project_files import load_hooks

        return load_hooks(self._workspace, settings)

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

    def _load_plugins(self, selection: Selection, skills: "dict[str, Skill]") -> list[AnyTool]:
        """The tools that are not a source's. A later one replaces an earlier one of its name."""
        from agent_cli.tooling import plugins

        warn = self._notices.warn
        tools = load_toolbox(selection.toolbox, warn)
        if selection.has_usual:
            if skills:
                from agent_cli.project.skills import skill_tool

                tools += filter(None, [skill_tool(skills)])
            tools += plugins.load_entry_points(warn)
        if not (namespace := self._namespace):
            namespace = self._namespace = plugins.Namespace()
            self._cleanup.callback(namespace.close)
        tools += plugins.load_plugins(selection.plugins, namespace, warn, _read_sql)
        tools += plugins.load_plugins(selection.named_plugins, namespace, _refuse, _read_sql)
        return [*tools, *selection.functions]

    def _start_sources(self, configs: Sequence[SourceConfig]) -> "SourcePool | None":
        """They come up while the plugins load."""
        if not configs:
            return None
        from agent_cli.sources.pool import SourcePool

        self._pool = self._pool or SourcePool()
        self._pool.start(configs)
        return self._pool


def _read_sql(path: Path) -> AnyTool | None:
    from agent_cli.sources.databases.sql_files import read_sql_tool

    return read_sql_tool(path)


def _refuse(problem: str) -> NoReturn:
    raise UsageError(problem)
