"""A source of tools, such as an MCP server: its config entry, and what it offers once open."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.system.environment import Environment
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class SourceConfig:
    """`[KIND.NAME]` in the config."""

    kind: str
    name: str
    value: object
    """A table, or a string as the short form."""
    base: Path
    """The directory that relative paths start from."""
    environment: Environment
    required: bool = False
    """Named by a flag, so that going on without it would be a surprise."""
    file: Path | None = field(default=None, compare=False)
    """The file of `--mcp` that it comes from, which a conversation saves in place of its keys."""
    fresh: bool = field(default=False, compare=False)
    """Reach the source now, even if what it offers is known from an earlier run."""

    @property
    def label(self) -> str:
        return f"{self.kind}.{self.name}"

    def table(self, short_key: str) -> object:
        """The value in its long form, in which a string is the value of this key."""
        return {short_key: self.value} if isinstance(self.value, str) else self.value

    def path(self, text: str) -> Path:
        return self.environment.path(text, self.base)


@quick_dataclass
class Prompt:
    """A message that the user can send as a slash command."""

    name: str
    description: str
    usage: str
    """How its arguments are typed, such as `CITY [STATE]`."""
    fill: Callable[[str], Awaitable[str]]
    """From what was typed after the name to the message. Raises AgentError."""


@dataclass(kw_only=True)
class Source:
    """An open source. It may replace its own fields, which are read again before each turn."""

    tools: list[AnyTool]
    summary: str = ""
    """What it covers, for a model that has to find its tools by search."""
    instructions: str = ""
    """What its authors want the model to know."""
    toolbox: tuple[str, ...] = ()
    """The bundled tools that come with it."""
    prompts: list[Prompt] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Warnings for the user. Each is removed from the list when it is shown."""
