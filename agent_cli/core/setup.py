"""What a turn works with, and how it can be made to stop."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent_cli.config.settings import Settings
from agent_cli.core.answer_format import AnswerFormat
from agent_cli.errors import AgentError
from agent_cli.events import Status
from agent_cli.llm.model import Model
from agent_cli.tooling.runner import Runner
from agent_cli.tooling.tool import AnyTool


@dataclass(frozen=True, kw_only=True)
class Setup:
    settings: Settings
    model: Model
    tools: Mapping[str, AnyTool]
    runner: Runner
    answer_format: AnswerFormat | None = None


class StopError(AgentError):
    """Ends a turn without an answer."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status: Status = status
