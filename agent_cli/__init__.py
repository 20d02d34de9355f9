"""The public API: these names. Every other module is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_cli import events
    from agent_cli.api import Agent
    from agent_cli.errors import AgentError, ToolError
    from agent_cli.files.images import Image
    from agent_cli.tooling.context import working_directory
    from agent_cli.tooling.process import run_command
    from agent_cli.tooling.results import File, ToolResult
    from agent_cli.tooling.tool import tool

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "AgentError",
    "File",
    "Image",
    "ToolError",
    "ToolResult",
    "events",
    "run_command",
    "tool",
    "working_directory",
]

# Resolved on first use, so that `agent --help` pays for none of them.
_HOMES = {
    "Agent": "api",
    "AgentError": "errors",
    "File": "tooling.results",
    "ToolResult": "tooling.results",
    "Image": "files.images",
    "ToolError": "errors",
    "run_command": "tooling.process",
    "tool": "tooling.tool",
    "working_directory": "tooling.context",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "events":
            return import_module("agent_cli.events")
        if name not in _HOMES:
            raise AttributeError(f"module 'agent_cli' has no attribute {name!r}")
        return getattr(import_module(f"agent_cli.{_HOMES[name]}"), name)
