"""Decides which tools and sources a run gets. Nothing is loaded here."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.assistant.options import Options
from agent_cli.assistant.workspace import Workspace
from agent_cli.config.resolve import with_paths_from
from agent_cli.config.settings import ToolSettings
from agent_cli.errors import UsageError
from agent_cli.project import layout
from agent_cli.sources import configured_sources, sources_in
from agent_cli.system import paths
from agent_cli.tooling.source import SourceConfig
from agent_cli.tooling.tool import AnyTool
from agent_cli.tooling.toolbox import TOOLBOX_SETS, expand_sets, toolbox_names
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile

_FOR_A_CHAT = ("fetch_page", "remember")
_FILE_TOOLS = TOOLBOX_SETS["work"]


@quick_dataclass(kw_only=True)
class Selection:
    toolbox: Sequence[str] = ()
    plugins: Sequence[Path] = ()
    named_plugins: Sequence[Path] = ()
    """Those that a flag or an agent's file names, and that therefore must load."""
    functions: Sequence[AnyTool] = ()
    sources: Sequence[SourceConfig] = ()
    known_sources: Sequence[SourceConfig] = ()
    """Every source of the config, whether or not it was asked for."""
    only: Sequence[str] | None = None
    """If given, a tool is left out unless its name matches one of these patterns."""
    has_usual: bool = False
    """Whether it also gets the tools that nobody names: those of packages and of skills."""
    has_companions: bool = False
    """Whether a source brings the bundled tools that go with it."""


def select_tools(
    workspace: Workspace,
    options: Options,
    settings: ToolSettings,
    subagent: "AgentFile | None" = None,
) -> Selection:
    """For a subagent, `options` are its parent's, and `settings` are its own."""
    agent = subagent or options.overrides.agent
    own = with_paths_from(agent.path.parent, agent.values) if agent else {}
    flags = options.overrides.values
    if not options.configured_tools:
        return _named_alone(workspace, options, settings, [], [flags])
    parent = options.overrides.agent if subagent else None
    agents = [each for each in (parent, agent) if each]
    # `only_tools` picks from the usual tools, where the other keys stand in place of them.
    is_closed = agent and "only_tools" not in own and (options.served or agent.names_tools)
    if not is_closed:
        if not subagent and "only_tools" in own.keys() - flags.keys():
            added = expand_sets(flags.get("toolbox", []))
            settings = replace(settings, only_tools=[*own["only_tools"], *added])
        return _usual(workspace, options, settings, agents, [own, flags])
    if not subagent:
        return _named_alone(workspace, options, settings, agents, [own, flags])
    # What a flag adds is for the parent. But a source that it replaces is replaced for all.
    names = {source.name for source in _sources_of(subagent, workspace)} | {*own.get("sources", [])}
    replacing = [source for source in options.sources if source.name in names]
    options = replace(options, sources=replacing, functions=())
    return _named_alone(workspace, options, settings, [subagent], [own])


def _named_alone(
    workspace: Workspace,
    options: Options,
    settings: ToolSettings,
    agents: "Sequence[AgentFile]",
    tables: Sequence[Json],
) -> Selection:
    """Only what the options, these agents' sources and these tables of settings name."""
    wanted = _all_of("sources", tables)
    needs_config = options.configured_tools or wanted
    configured = _replacing(*_configured_sources(workspace)) if needs_config else []
    own = _replacing(*(_sources_of(agent, workspace) for agent in agents))
    _check_names(wanted, [*configured, *own])
    picked = [_required(source) for source in configured if source.name in wanted]
    return Selection(
        toolbox=_all_of("toolbox", tables),
        named_plugins=[workspace.environment.path(each) for each in _all_of("tools", tables)],
        functions=options.functions,
        sources=_replacing(picked, own, options.sources),
        known_sources=[*configured, *own, *options.sources],
        only=settings.only_tools,
    )


def _usual(
    workspace: Workspace,
    options: Options,
    settings: ToolSettings,
    agents: "Sequence[AgentFile]",
    tables: Sequence[Json],
) -> Selection:
    """What the config and the project give, and what is named besides."""
    users, projects = _configured_sources(workspace)
    own = _replacing(*(_sources_of(agent, workspace) for agent in agents))
    known = [*users, *projects, *own, *options.sources]
    if settings.sources is not None:
        _check_names(settings.sources, known)
        users = [source for source in users if source.name in settings.sources]
    wanted = _all_of("sources", tables)
    configured = [
        _required(source) if source.name in wanted else source
        for source in _replacing(users, projects)
    ]
    path = workspace.environment.path
    named = [path(each) for each in _all_of("tools", tables)]
    places = [paths.tools_dir(), *workspace.trusted_paths(layout.TOOLS)]
    plugins = [place for place in places if place.is_dir()]
    plugins += [path(each) for each in settings.tools if path(each) not in named]
    return Selection(
        toolbox=_usual_toolbox(options, settings, _all_of("toolbox", tables)),
        plugins=plugins,
        named_plugins=named,
        functions=options.functions,
        sources=_replacing(configured, own, options.sources),
        known_sources=known,
        only=settings.only_tools,
        has_usual=True,
        has_companions=not (agents or options.served),
    )


def _usual_toolbox(options: Options, settings: ToolSettings, named: Sequence[str]) -> list[str]:
    toolbox = expand_sets(settings.toolbox)
    if options.served:
        toolbox = [name for name in toolbox if name not in _FILE_TOOLS]
    if options.chatting and toolbox:
        toolbox += _FOR_A_CHAT
    if settings.only_tools:  # To name a bundled tool there is to ask for it.
        toolbox += [name for name in toolbox_names() if name in settings.only_tools]
    return [*toolbox, *named]


def _configured_sources(workspace: Workspace) -> tuple[list[SourceConfig], list[SourceConfig]]:
    """The user's sources, and the project's."""
    users = configured_sources(workspace.config, workspace.environment)
    if not (workspace.project and workspace.project_config):
        return users, []
    from agent_cli.assistant.project_files import project_sources

    projects = project_sources(workspace.project, workspace.project_config)
    return users, list({source.label: source for source in projects}.values())


def _sources_of(agent: "AgentFile", workspace: Workspace) -> list[SourceConfig]:
    return list(map(_required, sources_in(agent.sources, agent.path.parent, workspace.environment)))


def _replacing(*layers: Sequence[SourceConfig]) -> list[SourceConfig]:
    """The sources of all the layers. One replaces, whole, those of its name in earlier layers."""
    sources: list[SourceConfig] = []
    for layer in layers:
        names = {source.name for source in layer}
        sources = [*(source for source in sources if source.name not in names), *layer]
    return sources


def _check_names(wanted: Sequence[str], sources: Sequence[SourceConfig]) -> None:
    names = [source.name for source in sources]
    for name in wanted:
        if name not in names:
            raise UsageError(f"'{name}' in sources is not in the config. {suggest(name, names)}")


def _required(source: SourceConfig) -> SourceConfig:
    return replace(source, required=True)


def _all_of(key: str, tables: Sequence[Json]) -> list[str]:
    return [item for table in tables for item in table.get(key) or []]
