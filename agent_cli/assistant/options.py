"""What a front end asks of an Assistant."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_cli.config.resolve import Choice
from agent_cli.core.answer_format import AnswerFormat
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.tool import AnyTool


@dataclass(frozen=True, kw_only=True)
class Options:
    choice: Choice = field(default_factory=Choice)
    answer_format: AnswerFormat | None = None

    functions: Sequence[AnyTool] = ()
    sources: Sequence[SourceConfig] = ()
    configured_tools: bool = True
    """If False, the only tools are these two, and those that the choice's overrides name."""

    save: bool = True
    resume: str | None = None
    latest: bool = False
    """Go on with the latest conversation."""
