"""Loads the hooks and a project's sources, and finds what in its files is not supported."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config.settings import Settings
from agent_cli.errors import Warn
from agent_cli.project import layout
from agent_cli.project.config import ProjectConfig
from agent_cli.project.trust import Project
from agent_cli.sources import sources_in
from agent_cli.system import paths
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.text import one_line, printable

if TYPE_CHECKING:
    from agent_cli.assistant.workspace import Workspace
    from agent_cli.user_hooks.loaded import LoadedHooks

_MAX_NOTICE_CHARACTERS = 600


def load_hooks(workspace: "Workspace", settings: Settings) -> "LoadedHooks | None":
    """The user's hooks and then the project's. Raises UsageError if the user's cannot be read."""
    options = workspace.options
    users_file = paths.config_dir() / "hooks.json"
    # The user's hooks may block unsafe calls, so either of these options loads them.
    wants_users = options.configured_tools or options.use_project
    files = workspace.project.trusted_hook_files() if workspace.project else []
    has_users = wants_users and os.path.lexists(users_file)
    if not options.user_hooks or not (files or has_users):
        return None
    from agent_cli.user_hooks.files import read_hook_file
    from agent_cli.user_hooks.loaded import LoadedHooks

    if has_users:
        files.insert(0, read_hook_file(users_file))
        names = "; ".join(dict.fromkeys(files[0].ignored))
        message = f"Not supported in {users_file}: {names}."
        if names and not _was_shown(message):
            workspace.notices.inform_once(message)
            if options.save:
                _mark_shown(message)
    writable = workspace.call_context(settings).writable
    return LoadedHooks(files, workspace.environment, workspace.root, writable)


def project_sources(project: Project, config: ProjectConfig) -> list[SourceConfig]:
    """The trusted sources: those of `.mcp.json`, and then those of the config, which beat them."""
    servers = []
    if layout.MCP_SERVERS in project.trusted_parts:
        from agent_cli.sources.mcp.settings import PartlySupported

        disabled = config.claude.disabled_servers if config.claude else []
        for server in _mcp_servers(project):
            if isinstance(server.value, PartlySupported):  # That is said once, not on every run.
                server = replace(server, value=server.value.table)
            if server.name not in disabled:
                servers.append(server)
    return [*servers, *sources_in(config.sources, project.root, project.environment)]


def unsupported_in(project: Project, group: str) -> list[str]:
    """Names for what a trust group's files use and we ignore. Raises UsageError if invalid."""
    parts = project.groups[group]
    snapshot = project.snapshot(parts)
    names = [name for file in snapshot.hook_files for name in file.ignored]
    if snapshot.claude:
        names += snapshot.claude.ignored
    if group == "claude":
        names += _unsupported_in_claude_files(project, parts)
    return list(dict.fromkeys(names))


def report_unsupported(project: Project, inform: Warn, *, remember: bool) -> None:
    """Name what is ignored in the trusted files, once for each state that they are in."""
    for group, parts in project.groups.items():
        may_have_any = group == "claude" or layout.HOOKS in parts
        if not may_have_any or not project.trusted_parts.issuperset(parts):
            continue
        if _was_shown(_notice_key(project, group)):
            continue
        if names := unsupported_in(project, group):
            listed = printable(one_line("; ".join(names), _MAX_NOTICE_CHARACTERS))
            inform(f"Not supported in this project's files: {listed}. `agent trust` lists all.")
        if remember:
            mark_unsupported_shown(project, group)


def mark_unsupported_shown(project: Project, group: str) -> None:
    _mark_shown(_notice_key(project, group))


def _notice_key(project: Project, group: str) -> str:
    return project.snapshot(project.groups[group]).fingerprint


def _mcp_servers(project: Project) -> list[SourceConfig]:
    from agent_cli.sources.mcp import read_servers

    variables = {**project.environment.variables, "CLAUDE_PROJECT_DIR": str(project.root)}
    environment = replace(project.environment, variables=variables)
    return read_servers(project.root / layout.MCP_SERVERS, environment)


def _unsupported_in_claude_files(project: Project, parts: Collection[str]) -> Iterator[str]:
    from agent_cli.project.agents import unsupported_in_claude_agents
    from agent_cli.project.skills import find_skills
    from agent_cli.sources.mcp.settings import PartlySupported

    root = project.root
    places = [root / layout.CLAUDE_COMMANDS, root / layout.CLAUDE_SKILLS]
    for skill in find_skills(places, warn=lambda message: None).values():
        yield from skill.ignored
    yield from unsupported_in_claude_agents(root)
    for server in _mcp_servers(project) if layout.MCP_SERVERS in parts else []:
        if isinstance(server.value, PartlySupported):
            yield server.value.warning.rstrip(".")
    for name in layout.UNSUPPORTED_CLAUDE_DIRECTORIES:
        if (root / name).is_dir():
            yield f"the directory {name}"


def _was_shown(key: str) -> bool:
    """Whether the user has had this one-time notice."""
    return _marker(key).exists()


def _mark_shown(key: str) -> None:
    with suppress(OSError):  # Then the notice is only shown again.
        paths.write_privately(_marker(key), "")


def _marker(key: str) -> Path:
    digest = sha256(key.encode(errors="replace")).hexdigest()
    return paths.data_dir() / "shown-notices" / digest[:32]
