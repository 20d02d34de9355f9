"""Where a project keeps the files that count only after trust."""

import os
from hashlib import sha256
from pathlib import Path

from agent_cli.system import paths

CONFIG = ".agent/config.toml"
TOOLS = ".agent/tools"
SKILLS = ".agents/skills"
AGENTS = ".agent/agents"
HOOKS = ".agent/hooks.json"

CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
CLAUDE_SKILLS = ".claude/skills"
CLAUDE_COMMANDS = ".claude/commands"
CLAUDE_AGENTS = ".claude/agents"
MCP_SERVERS = ".mcp.json"
UNSUPPORTED_CLAUDE_DIRECTORIES = (".claude/rules", ".claude/output-styles")

TRUST_GROUPS = {
    "agent": (CONFIG, TOOLS, SKILLS, AGENTS, HOOKS),
    "claude": (*CLAUDE_SETTINGS, CLAUDE_SKILLS, CLAUDE_COMMANDS, CLAUDE_AGENTS, MCP_SERVERS),
}
"""A change ends the trust of its own group alone. The keys are stored in trust records."""
NEEDS_TRUST = (*TRUST_GROUPS["agent"], *TRUST_GROUPS["claude"])


def has_own_files(root: Path) -> bool:
    """Whether the project has files that need trust, or had some when it was trusted."""
    return any(has_part(root, part) for part in NEEDS_TRUST) or os.path.lexists(trust_file(root))


def trust_file(root: Path) -> Path:
    return paths.data_dir() / "trust" / sha256(bytes(root)).hexdigest()


def enclosing_roots(root: Path) -> list[Path]:
    """The directories above a project whose own settings may restrict it."""
    parts = (CONFIG, *CLAUDE_SETTINGS)
    return [above for above in root.parents if any(has_part(above, part) for part in parts)]


def has_part(root: Path, part: str) -> bool:
    path = root / part
    # While a sandboxed command runs, an empty directory stands in for a missing `.mcp.json`.
    return os.path.lexists(path) and not (part == MCP_SERVERS and path.is_dir())
