"""Reads an agent in `.claude/agents` as one of our own."""

import re
from pathlib import Path

from agent_cli.config.agent_file import AgentFile
from agent_cli.config.validation import parse_settings
from agent_cli.errors import UsageError
from agent_cli.files import front_matter
from agent_cli.project.claude_rules import RuleList
from agent_cli.project.claude_tools import OUR_NAMES
from agent_cli.tooling.toolbox import toolbox_names
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line

_KNOWN_KEYS = ("name", "description", "tools", "disallowedTools", "maxTurns", "color")
_SUPPORTED_VALUES = (
    ("model", "inherit"),
    ("permissionMode", "default"),
    ("permissionMode", "plan"),
)
_LIST_ITEM = re.compile(r"[^\s,()]+(?:\([^()]*\))?")
_MCP_TOOL = re.compile(r"mcp__(.+?)__([\w-]+)")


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
    if "PreToolUse" in str(fields.get("hooks")):
        raise UsageError(
            f"{path} has a PreToolUse hook of its own, which cannot be applied. "
            "Move the hook to .claude/settings.json."
        )
    ignored = [
        f"the key {key} of an agent"
        for key, value in fields.items()
        if key not in _KNOWN_KEYS and (key, value) not in _SUPPORTED_VALUES
    ]
    values: Json = {"system": body} if body else {}
    tools = _names(fields.get("tools"))
    if tools and "*" not in tools:
        values["only_tools"] = list(dict.fromkeys(filter(None, map(_our_name, tools))))
        ignored += [f"the tool {name} of an agent" for name in tools if not _our_name(name)]
    if denied := _deny_rules(_names(fields.get("disallowedTools")), path, root):
        values["deny"] = denied
    if "maxTurns" in fields:
        values["max_steps"] = fields["maxTurns"]
    if fields.get("permissionMode") == "plan":
        values["plan"] = True
    parse_settings(values, str(path))
    name = re.sub(r"[^\w-]+", "-", str(fields.get("name") or path.stem))
    description = one_line(str(fields.get("description", "")), 1000)
    agent = AgentFile(name=name, path=path, reference=name, description=description, values=values)
    return ClaudeAgent(agent, ignored)


def _names(value: object) -> list[str]:
    """The items of a list, or of a text with commas."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return _LIST_ITEM.findall(text)


def _our_name(name: str) -> str | None:
    """None if we lack the tool, or if it is narrowed by a pattern, which `only_tools` cannot be."""
    if mcp_tool := _MCP_TOOL.fullmatch(name):
        return mcp_tool[2]
    ours = OUR_NAMES.get(name)
    return ours if ours in toolbox_names() else None


def _deny_rules(names: list[str], path: Path, root: Path) -> list[str]:
    rules = RuleList("deny", root)
    rules.add(names)
    denied = [str(rule) for rule in rules.own]
    for rule in rules.others:
        if ours := _our_name(rule.text.partition("(")[0]):
            denied.append(ours)
        elif rule.text.startswith("mcp__"):
            raise UsageError(
                f"{rule.text} in disallowedTools of {path} cannot be applied. "
                "Name each of the server's tools, as in mcp__SERVER__TOOL."
            )
    return denied
