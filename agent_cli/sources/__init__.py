"""Sources of tools that a config entry describes.

Each kind is a line of `config.source_kinds`, and a module with one async context manager:

    open_source(config: SourceConfig) -> Source

It is entered and left in one task, concurrently with the others. It raises UsageError for a wrong
entry, and AgentError when the source does not work, which costs only that source's tools.

A kind that runs code also has `code_paths(config)`, which needs no open source. One whose flag
takes no path has `default_name(value)`.
"""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from agent_cli.config.source_kinds import SOURCE_KINDS, SourceTables
from agent_cli.errors import AgentError
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig

if TYPE_CHECKING:  # Each worker of a database imports this package, and needs no pydantic.
    from agent_cli.config.file import Config


def module_of(kind: str) -> ModuleType:
    return import_module(f"{__name__}.{SOURCE_KINDS[kind].module}")


def sources_in(tables: SourceTables, base: Path, environment: Environment) -> list[SourceConfig]:
    """The entries of these tables. Their relative paths start from `base`."""
    return [
        SourceConfig(kind, name, value, base, environment)
        for kind, entries in tables.items()
        for name, value in entries.items()
    ]


def source_at(kind: str, place: str, environment: Environment) -> SourceConfig:
    """The source that a flag gives, named after its file, directory or database."""
    if default_name := getattr(module_of(kind), "default_name", None):
        stem = default_name(place)
    elif environment.path(place).is_dir():
        stem = environment.real_path(place).name
    else:
        stem = Path(place).stem
    name = re.sub(r"[^A-Za-z0-9_]+", "_", stem).strip("_")
    if not name[:1].isalpha():  # It begins the names of tools.
        name = kind
    return SourceConfig(kind, name, place, environment.cwd, environment, required=True)


def configured_sources(config: "Config", environment: Environment) -> list[SourceConfig]:
    """The user's own sources: those of config.toml, and then those of mcp.json."""
    directory = paths.config_dir()
    found = sources_in(config.sources, directory, environment)
    if (directory / "mcp.json").is_file():
        from agent_cli.sources.mcp import read_servers

        servers = read_servers(directory / "mcp.json", environment)
        in_config = config.sources.get("mcp", {})
        found += [server for server in servers if server.name not in in_config]
    return found


def code_paths(config: SourceConfig) -> list[Path]:
    """The files and directories that a source runs or reads as code. Nothing is started.

    The sandbox makes them read-only even while the source is down, since a later run uses them.
    """
    find = getattr(module_of(config.kind), "code_paths", None)
    try:
        found: list[Path] = find(config) if find else []
    except (AgentError, OSError, ValueError):
        return []  # Opening the source reports what is wrong with the entry.
    return [path for path in found if "\0" not in str(path)]
