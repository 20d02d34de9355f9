"""Reads a project's `.claude/settings.json` and `.claude/settings.local.json`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.errors import UsageError
from agent_cli.files.json_files import parse_object
from agent_cli.project.claude_rules import ClaudeRules
from agent_cli.project.files import MAX_CONFIG_CHARACTERS, follow_inside, read_whole, unreadable
from agent_cli.util.json_values import Json

if TYPE_CHECKING:
    from agent_cli.project.hook_files import HookFile

_EFFECTS = ("allow", "ask", "deny")
_KNOWN_KEYS = (
    *("$schema", "permissions", "hooks", "disableAllHooks", "disabledMcpjsonServers"),
    *("enabledMcpjsonServers", "enableAllProjectMcpServers"),  # Trust enables the servers.
)


@dataclass
class ClaudeSettings:
    """What the settings files say together."""

    rules: ClaudeRules
    written_rules: list[str] = field(default_factory=list)
    """Each rule as it is written, after its effect."""
    hook_files: "list[HookFile]" = field(default_factory=list)
    disabled_servers: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Names for what is not supported."""


def read_settings(root: Path, names: Iterable[str], *, trusted: bool) -> ClaudeSettings:
    """Without trust, only the rules that restrict count.

    Raises UsageError if something that counts cannot be read. Of two files, the later one wins.
    """
    settings = ClaudeSettings(ClaudeRules(root))
    hooks_are_disabled = False
    for name in names:
        path = root / name
        document = _read_document(path, root, trusted=trusted)
        _add_rules(settings, document, path, _EFFECTS if trusted else ("ask", "deny"))
        if not trusted:
            continue
        if document.get("hooks"):
            from agent_cli.project.hook_files import parse_hooks

            settings.hook_files.append(parse_hooks(document["hooks"], path))
        hooks_are_disabled = document.get("disableAllHooks", hooks_are_disabled) is True
        settings.disabled_servers += _strings(document, "disabledMcpjsonServers", path)
        settings.ignored += _unsupported_settings(document)
    if hooks_are_disabled:
        settings.hook_files = []
    rules = settings.rules
    settings.ignored += [*rules.deny.ignored, *rules.ask.ignored, *rules.allow.ignored]
    return settings


def _read_document(path: Path, root: Path, *, trusted: bool) -> Json:
    try:
        text = read_whole(follow_inside(path, root), MAX_CONFIG_CHARACTERS)
    except OSError as error:
        raise unreadable(path, str(error.strerror)) from None
    try:
        return parse_object(text)
    except ValueError as error:
        if "deny" in text or "ask" in text:
            raise unreadable(path, str(error)) from None
        if trusted:
            raise UsageError(f"Cannot read {path}: {error}. Fix the file.") from None
        return {}


def _add_rules(
    settings: ClaudeSettings, document: Json, path: Path, effects: Iterable[str]
) -> None:
    permissions = document.get("permissions") or {}
    if not isinstance(permissions, dict):
        raise unreadable(path, '"permissions" must be an object')
    for effect in effects:
        rules = _strings(permissions, effect, path)
        getattr(settings.rules, effect).add(rules)
        settings.written_rules += [f"{effect} {rule}" for rule in rules]


def _unsupported_settings(document: Json) -> list[str]:
    keys = [key for key in document if key not in _KNOWN_KEYS]
    permissions = document.get("permissions") or {}
    keys += [f"permissions.{key}" for key in permissions if key not in _EFFECTS]
    return [f"the setting {key}" for key in keys]


def _strings(table: Json, key: str, path: Path) -> list[str]:
    value = table.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f'Fix "{key}" in {path}: it must be a list of strings.')
    return [item for item in value if item.strip()]
