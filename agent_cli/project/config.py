"""Reads a project's own config. Until the project is trusted, only what restricts counts."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config import file
from agent_cli.config.resolve import with_paths_from
from agent_cli.config.source_kinds import SourceTables
from agent_cli.config.validation import parse_settings
from agent_cli.permissions.rules import Rule, rules_in
from agent_cli.project.files import MAX_CONFIG_CHARACTERS, follow_inside, read_whole, unreadable
from agent_cli.project.layout import CLAUDE_SETTINGS, CONFIG
from agent_cli.project.trust import Project
from agent_cli.util.json_values import Json

if TYPE_CHECKING:
    from agent_cli.project.claude_settings import ClaudeSettings

_RESTRICTING_KEYS = ("deny", "ask", "sandbox")


@dataclass(frozen=True)
class ProjectConfig:
    """What counts of `.agent/config.toml` and of the settings in `.claude`."""

    values: Json = field(default_factory=dict)
    """Keys of a profile."""
    sources: SourceTables = field(default_factory=dict)
    confines: bool = False
    """It wants the sandbox, but cannot say that commands in it need no approval."""
    claude: "ClaudeSettings | None" = None


def load_config(project: Project) -> ProjectConfig:
    """What counts of the project's config now. Raises UsageError if a guard would be lost."""
    project.refuse_lost_guards()
    config = ProjectConfig()
    if CONFIG in project.trusted_parts:
        config = read_config(project.root)
    elif CONFIG in project.parts:
        config = _read_restrictions(project.root)
    claude = _claude_settings(project)
    if not claude:
        return config
    values = claude.values | config.values
    return replace(config, values=values, confines=config.confines or claude.sandbox, claude=claude)


def enclosing_restrictions(outer: Project) -> tuple[list[Rule], bool]:
    """The rules of a project that encloses the one in use, and whether it wants the sandbox."""
    config = _read_restrictions(outer.root) if CONFIG in outer.parts else ProjectConfig()
    rules = rules_in(config.values, str(outer.root / CONFIG))
    confines = config.confines
    if names := [name for name in CLAUDE_SETTINGS if name in outer.parts]:
        from agent_cli.project.claude_settings import read_settings

        claude = read_settings(outer.root, names, trusted=False)
        rules += [
            replace(rule, origin=f"{outer.root}/{rule.origin}") for rule in claude.permissions
        ]
        confines = confines or claude.sandbox
    return [replace(rule, base=outer.root) for rule in rules], confines


def read_config(root: Path) -> ProjectConfig:
    """The whole config, as it counts after trust. Raises UsageError if it is invalid."""
    path = root / CONFIG
    values = file.read_toml(path)
    sources = file.parse_sources(values, path)
    parse_settings(values, str(path))
    rules_in(values, str(path))
    return ProjectConfig(with_paths_from(root, values), sources)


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
    values = {key: restricting[key] for key in ("deny", "ask") if restricting.get(key)}
    rules_in(values, str(path))
    return ProjectConfig(values, confines=wanted.sandbox)
