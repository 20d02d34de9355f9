"""Reads a project's own config. Until the project is trusted, only what restricts counts."""

import tomllib
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config import file
from agent_cli.config.resolve import with_paths_from
from agent_cli.config.validation import parse_settings
from agent_cli.errors import UsageError
from agent_cli.permissions.rules import parse_rule
from agent_cli.project.files import MAX_CONFIG_CHARACTERS, follow_inside, read_whole, unreadable
from agent_cli.project.layout import CLAUDE_SETTINGS, CONFIG
from agent_cli.project.trust import Project
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.project.claude_settings import ClaudeSettings

_RESTRICTING_KEYS = ("deny", "sandbox")


@quick_dataclass
class ProjectConfig:
    """What counts of `.agent/config.toml` and of the settings in `.claude`."""

    values: Json = field(default_factory=dict)
    """Keys of a profile."""
    sources: file.Config = field(default_factory=file.Config)
    untrusted_sandbox: bool = False
    """An untrusted project wants the sandbox. It confines commands, but spares no question."""
    claude: "ClaudeSettings | None" = None


def load_config(project: Project) -> ProjectConfig:
    """What counts of the project's config now."""
    config = ProjectConfig()
    if CONFIG in project.trusted_parts:
        config = read_config(project.root)
    elif CONFIG in project.parts:
        config = _read_restrictions(project.root)
    return replace(config, claude=_claude_settings(project))


def read_config(root: Path) -> ProjectConfig:
    """The whole config, as it counts after trust. Raises UsageError if it is invalid."""
    path = root / CONFIG
    values, sources = file.load_project(path)
    check_rules(values, str(path))
    return ProjectConfig(with_paths_from(root, values), sources)


def check_rules(table: Json, where: str) -> None:
    """Raise a UsageError that names the file, if a rule in the table is malformed."""
    for rule in [*table.get("allow", []), *table.get("deny", [])]:
        try:
            parse_rule(rule)
        except ValueError as error:
            raise UsageError(f"In {where}: {error}") from None


def _claude_settings(project: Project) -> "ClaudeSettings | None":
    names = [name for name in CLAUDE_SETTINGS if name in project.parts]
    if not names:
        return None
    if project.trusted_parts.issuperset(names):
        return project.snapshot(project.groups["claude"]).claude
    from agent_cli.project.claude_settings import read_settings

    return read_settings(project.root, names, trusted=False)


def _read_restrictions(root: Path) -> ProjectConfig:
    """Raises UsageError if the file may hold a restriction that cannot be read."""
    path = root / CONFIG
    try:
        text = read_whole(follow_inside(path, root), MAX_CONFIG_CHARACTERS)
    except OSError as error:
        raise unreadable(path, str(error.strerror)) from None
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        if any(key in text for key in _RESTRICTING_KEYS):
            raise unreadable(path, f"it is not valid TOML ({error})") from None
        return ProjectConfig()
    restricting = {key: table[key] for key in _RESTRICTING_KEYS if key in table}
    wanted = parse_settings(restricting, str(path)).permissions
    values = {"deny": wanted.deny} if wanted.deny else {}
    check_rules(values, str(path))
    return ProjectConfig(values, untrusted_sandbox=wanted.sandbox)
