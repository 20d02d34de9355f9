"""Finds the named agents: the user's own, and those of a trusted project."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config.agent_file import AgentFile, parse_agent
from agent_cli.errors import UsageError, Warn
from agent_cli.project.files import read_whole
from agent_cli.project.layout import AGENTS, CLAUDE_AGENTS
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.util.text import suggest

if TYPE_CHECKING:
    from agent_cli.project.claude_agents import ClaudeAgent
    from agent_cli.project.trust import Project

MAX_CHARACTERS = 200_000


def find_agent(wanted: str, environment: Environment, project: "Project | None") -> AgentFile:
    """The agent of this name, or in this file. One given by its path needs no trust."""
    if "/" in wanted or wanted.lower().endswith(".md"):
        path = Path(os.path.normpath(environment.path(wanted)))
        return _read(path, str(path))
    files = agent_files(project)
    for name, path in files.items():
        if name.casefold() == wanted.casefold():
            return _read(path, name)
    if project and wanted.casefold() in map(str.casefold, _untrusted_names(project.root)):
        raise UsageError(
            f"The agent '{wanted}' belongs to this project, which is not trusted. "
            "Run `agent trust` to see and allow it."
        )
    advice = suggest(wanted, files) if files else "`agent agents new NAME` starts one."
    raise UsageError(f"There is no agent named '{wanted}'. {advice}")


def read_agents(project: "Project | None", warn: Warn) -> list[AgentFile]:
    """All the agents that can be used, by name. A broken one is a warning."""
    agents = []
    for name, path in agent_files(project).items():
        try:
            agents.append(_read(path, name))
        except UsageError as error:
            warn(f"The agent {name} is left out. {error}")
    return agents


def agent_files(project: "Project | None") -> dict[str, Path]:
    """The file of each agent. A project's replaces the user's of the same name."""
    files = files_in(paths.agents_dir())
    if project and CLAUDE_AGENTS in project.trusted_parts:
        files |= _claude_files(project.root)
    if project and project.agents_dir:
        files |= files_in(project.agents_dir)
    return dict(sorted(files.items()))


def unsupported_in_claude_agents(root: Path) -> list[str]:
    names = []
    for path in _claude_files(root).values():
        with suppress(UsageError):  # A broken agent is reported where it would be used.
            names += _read_claude_agent(path, root).ignored
    return names


def files_in(directory: Path) -> dict[str, Path]:
    """The agents in a directory, by name."""
    files = directory.glob("[!._]*.[Mm][Dd]")
    return {file.stem: file for file in files if file.stem.lower() != "readme"}


def _untrusted_names(root: Path) -> list[str]:
    return [*files_in(root / AGENTS), *(file.stem for file in (root / CLAUDE_AGENTS).rglob("*.md"))]


def _claude_files(root: Path) -> dict[str, Path]:
    """Claude Code's agents may be in subdirectories, and go by the name in their front matter."""
    files = {}
    for path in sorted((root / CLAUDE_AGENTS).glob("**/[!._]*.[Mm][Dd]")):
        name = path.stem
        with suppress(UsageError):
            name = _read_claude_agent(path, root).agent.name
        if name.lower() != "readme":
            files[name] = path
    return files


def _read(path: Path, reference: str) -> AgentFile:
    for directory in path.parents:
        if directory.match(CLAUDE_AGENTS):
            agent = _read_claude_agent(path, directory.parent.parent).agent
            return replace(agent, reference=reference)
    return parse_agent(_read_text(path), path, reference)


def _read_claude_agent(path: Path, root: Path) -> "ClaudeAgent":
    from agent_cli.project.claude_agents import parse_claude_agent

    return parse_claude_agent(_read_text(path), path, root)


def _read_text(path: Path) -> str:
    try:
        return read_whole(path, MAX_CHARACTERS)
    except OSError as error:
        raise UsageError(f"Cannot read the agent {path}: {error.strerror}.") from None
