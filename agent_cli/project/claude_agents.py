"""Reads an agent in `.claude/agents` as one of our own."""

import re
from pathlib import Path

from agent_cli.claude_code.rules import Translation
from agent_cli.claude_code.tools import OUR_NAMES
from agent_cli.config.agent_file import AgentFile
from agent_cli.config.validation import parse_settings
from agent_cli.errors import UsageError
from agent_cli.files import front_matter
from agent_cli.permissions.rules import Rule, is_valid_rule, narrowly_misses
from agent_cli.tooling.toolbox import toolbox_names
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line

_KNOWN_KEYS = ("name", "description", "tools", "disallowedTools", "maxTurns", "color")
_BLOCKING_EVENTS = ("PreToolUse", "UserPromptSubmit", "Stop", "SubagentStop")
_LIMITS = ("tools", "disallowedTools", "maxTurns", "permissionMode")
_SUPPORTED_VALUES = (
    ("model", "inherit"),
    ("permissionMode", "default"),
    ("permissionMode", "plan"),
    ("permissionMode", "dontAsk"),
)
_LIST_ITEM = re.compile(r"[^\s,()]+(?:\([^()]*\))?")


@quick_dataclass
class ClaudeAgent:
    agent: AgentFile
    ignored: list[str]
    """Names for what is not supported."""


def parse_claude_agent(text: str, path: Path, root: Path) -> ClaudeAgent:
    """Raises UsageError for an agent that cannot be read, or whose limits cannot be applied."""
    try:
        fields, body = front_matter.split(text)
    except ValueError as error:
        raise UsageError(f"Cannot read the agent {path}: {error}.") from None
    _refuse_lost_guards(fields, path)
    ignored = [
        f"the key {key} of an agent"
        for key, value in fields.items()
        if key not in _KNOWN_KEYS and (key, value) not in _SUPPORTED_VALUES
    ]
    values: Json = {"system": body} if body else {}
    tools = _names(fields.get("tools"))
    names_tools = fields.get("tools") is not None and "*" not in tools
    if names_tools:
        values["only_tools"] = list(dict.fromkeys(filter(None, map(_our_name, tools))))
        ignored += [f"the tool {name} of an agent" for name in tools if not _our_name(name)]
    denied = Translation("deny", root, str(path)).add(_names(fields.get("disallowedTools")))
    if denied.rules:
        values["deny"] = list(dict.fromkeys(map(_as_setting, denied.rules)))
    ignored += denied.ignored
    if "maxTurns" in fields:
        values["max_steps"] = fields["maxTurns"]
    if fields.get("permissionMode") == "plan":
        values["plan"] = True
    elif fields.get("permissionMode") == "dontAsk":
        values["deny_others"] = True
    parse_settings(values, str(path))
    name = re.sub(r"[^\w-]+", "-", str(fields.get("name") or path.stem))
    description = one_line(str(fields.get("description") or ""), 1000)
    agent = AgentFile(
        name=name,
        path=path,
        reference=name,
        description=description,
        values=values,
        names_tools=names_tools,
    )
    return ClaudeAgent(agent, ignored)


def _names(value: object) -> list[str]:
    """The items of a list, or of a text with commas."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return _LIST_ITEM.findall(text)


def _our_name(name: str) -> str | None:
    """None if we lack the tool, or if it is narrowed by a pattern, which `only_tools` cannot be."""
    if re.fullmatch(r"mcp__[\w*-]+", name):
        return name if name.count("__") > 1 else f"{name}__*"
    ours = OUR_NAMES.get(name)
    return ours if ours in toolbox_names() else None


def _as_setting(rule: Rule) -> str:
    """A rule that our settings cannot spell covers its whole tool."""
    return str(rule) if is_valid_rule(str(rule)) else rule.tool


def _refuse_lost_guards(fields: Json, path: Path) -> None:
    """An agent is not used without the limits that its author gave it."""
    for event in _BLOCKING_EVENTS:
        if isinstance(fields.get("hooks"), dict) and event in fields["hooks"]:
            raise UsageError(
                f"{path} has a {event} hook of its own, which cannot be applied. "
                "Move the hook to .claude/settings.json."
            )
    if fields.get("isolation"):
        raise UsageError(
            f"{path} asks for isolation, which cannot be applied. "
            "Remove that key, and start agent in a worktree."
        )
    for key in fields.keys() - set(_KNOWN_KEYS):
        meant = next((name for name in _LIMITS if narrowly_misses(str(key), name)), None)
        if str(key).lower().replace("-", "").replace("_", "") == "allowedtools":
            meant = "tools"
        if meant and meant != key:
            raise UsageError(f"Unknown key '{key}' in {path}. Did you mean {meant}?")
