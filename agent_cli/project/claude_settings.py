"""Reads a project's `.claude/settings.json` and `.claude/settings.local.json`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.claude_code.rules import Translation
from agent_cli.errors import UsageError
from agent_cli.files.json_files import parse_object
from agent_cli.permissions.rules import EFFECTS, UNSANDBOXED_SHELL, Effect, Rule, narrowly_misses
from agent_cli.project.files import MAX_CONFIG_CHARACTERS, follow_inside, read_whole, unreadable
from agent_cli.util.json_values import Json

if TYPE_CHECKING:
    from agent_cli.user_hooks.files import HookFile

_KNOWN_KEYS = {
    "": (
        *(
            "$schema",
            "permissions",
            "sandbox",
            "hooks",
            "disableAllHooks",
            "disabledMcpjsonServers",
        ),
        "ignorePatterns",
        *("enabledMcpjsonServers", "enableAllProjectMcpServers"),  # Trust enables the servers.
    ),
    "permissions": (*EFFECTS, "disableBypassPermissionsMode"),
    "sandbox": ("enabled", "allowUnsandboxedCommands", "filesystem"),
    "sandbox.filesystem": ("denyRead", "denyWrite"),
}
_RESTRICTING_MODES = {"plan": {"plan": True}, "dontAsk": {"deny_others": True}}


@dataclass
class ClaudeSettings:
    """What the settings files say together."""

    permissions: list[Rule] = field(default_factory=list)
    written_rules: list[str] = field(default_factory=list)
    """Each rule as it is written, after its effect."""
    values: Json = field(default_factory=dict)
    """The keys of ours that stand for its default mode."""
    sandbox: bool = False
    forbids_yes: bool = False
    hook_files: "list[HookFile]" = field(default_factory=list)
    disabled_servers: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Names for what is not supported."""


def read_settings(root: Path, names: Iterable[str], *, trusted: bool) -> ClaudeSettings:
    """Without trust, only what restricts counts.

    Raises UsageError if something that counts cannot be read. Of two files, the later one wins.
    """
    settings = ClaudeSettings()
    hooks_are_disabled = False
    for name in names:
        path = root / name
        document = _read_document(path, root, trusted=trusted)
        _add_rules(settings, document, root, name, EFFECTS if trusted else ("deny", "ask"))
        _add_sandbox(settings, document, root, name, trusted=trusted)
        if not trusted:
            continue
        if document.get("hooks"):
            from agent_cli.user_hooks.files import parse_hooks

            settings.hook_files.append(parse_hooks(document["hooks"], path))
        hooks_are_disabled = document.get("disableAllHooks", hooks_are_disabled) is True
        settings.disabled_servers += _strings(document, "disabledMcpjsonServers", path)
        settings.ignored += _unsupported_settings(document, path)
    if hooks_are_disabled:
        settings.hook_files = []
    return settings


def _read_document(path: Path, root: Path, *, trusted: bool) -> Json:
    try:
        text = read_whole(follow_inside(path, root), MAX_CONFIG_CHARACTERS)
    except OSError as error:
        raise unreadable(path, str(error.strerror)) from None
    try:
        return parse_object(text)
    except ValueError as error:
        if any(word in text for word in ("deny", "ask", "sandbox", "Mode", "ignorePatterns")):
            raise unreadable(path, str(error)) from None
        if trusted:
            raise UsageError(f"Cannot read {path}: {error}. Fix the file.") from None
        return {}


def _add_rules(
    settings: ClaudeSettings, document: Json, root: Path, name: str, effects: Iterable[Effect]
) -> None:
    path = root / name
    permissions = _table(document, "permissions", path)
    _refuse_misplaced_rules(document, permissions, path)
    for effect in effects:
        texts = _strings(permissions, effect, path)
        if effect == "deny":  # This is how older settings hide files.
            texts += [f"Read({glob})" for glob in _strings(document, "ignorePatterns", path)]
        translation = Translation(effect, root, name).add(texts)
        settings.permissions += translation.rules
        settings.ignored += translation.ignored
        settings.written_rules += [f"{effect} {text}" for text in texts]
    settings.forbids_yes |= bool(permissions.get("disableBypassPermissionsMode"))
    if "defaultMode" in permissions:
        settings.values = _RESTRICTING_MODES.get(str(permissions["defaultMode"]), {})


def _refuse_misplaced_rules(document: Json, permissions: Json, path: Path) -> None:
    for key in document:
        if key in ("deny", "ask", "disallowedTools") or (
            key != "permissions" and narrowly_misses(key, "permissions")
        ):
            raise unreadable(path, f'"{key}" is unknown; rules go inside "permissions"')
    for key in permissions.keys() - set(EFFECTS):
        if key.lower().startswith(("den", "ask")) or narrowly_misses(key, "deny"):
            raise unreadable(path, f'"{key}" is unknown; write "deny" or "ask"')


def _add_sandbox(
    settings: ClaudeSettings, document: Json, root: Path, name: str, *, trusted: bool
) -> None:
    """Ours is at least as tight as that sandbox, so only its switch and its denials matter."""
    path = root / name
    sandbox = _table(document, "sandbox", path)
    if sandbox.get("enabled") or (trusted and "enabled" in sandbox):
        settings.sandbox = bool(sandbox["enabled"])
    if sandbox.get("allowUnsandboxedCommands") is False:
        settings.permissions.append(Rule("deny", UNSANDBOXED_SHELL, origin=name))
    for key, tool in (("denyRead", "Read"), ("denyWrite", "Edit")):
        places = _strings(_table(sandbox, "filesystem", path), key, path)
        # Unlike in a rule, one slash begins an absolute path here.
        texts = [f"{tool}({re.sub('^/+', '//', place)})" for place in places]
        settings.permissions += Translation("deny", root, name).add(texts).rules
        settings.written_rules += [f"deny {text}" for text in texts]


def _unsupported_settings(document: Json, path: Path) -> list[str]:
    names = []
    for place, known in _KNOWN_KEYS.items():
        table = document
        for key in filter(None, place.split(".")):
            table = _table(table, key, path)
        for key, value in table.items():
            if key not in known and not (key == "defaultMode" and str(value) in _RESTRICTING_MODES):
                names.append(f"the setting {f'{place}.{key}'.lstrip('.')}")
    return names


def _table(table: Json, key: str, path: Path) -> Json:
    value = table.get(key) or {}
    if not isinstance(value, dict):
        raise unreadable(path, f'"{key}" must be an object')
    return value


def _strings(table: Json, key: str, path: Path) -> list[str]:
    value = table.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f'Fix "{key}" in {path}: it must be a list of strings.')
    return [item for item in value if item.strip()]
