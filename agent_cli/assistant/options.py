"""What a front end asks of an Assistant."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Literal

from agent_cli.config.resolve import Overrides
from agent_cli.core.loop import AnswerFormat
from agent_cli.messages import Message
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.replay.recording import Recorder, Replay


@quick_dataclass(kw_only=True)
class Options:
    environment: Environment
    overrides: Overrides = field(default_factory=Overrides)
    agent: str | None = None
    """The name or the file of a named agent."""
    variables: Mapping[str, object] | None = field(default_factory=dict)
    """The values for the placeholders of the agent's prompt. With None, the prompt is not used."""
    history: Sequence[Message] = ()
    """Messages that a new conversation begins with."""
    chatting: bool = False
    """A person leads the conversation, so the tools that need one are on offer."""
    served: bool = False
    """Strangers send the prompts, so the only tools are those that were meant for them."""
    api_key: str | None = field(default=None, repr=False)
    """The model's key, given as a value."""
    answer_format: AnswerFormat | None = None
    approve_all: bool = False
    use_project: bool = True
    user_hooks: bool = True
    """Run the hooks of the user and of the project."""

    functions: Sequence[AnyTool] = ()
    sources: Sequence[SourceConfig] = ()
    configured_tools: bool = True
    """If False, the only tools are those of the two fields above and those in `overrides`."""
    no_tools: bool = False
    """Leave out even the tools that a resumed conversation had."""
    optional_sources: bool = False
    """Go on without a source that fails, although it is named."""
    fresh_sources: bool = False
    """Really start each source, rather than use the list of tools that it had last time."""

    recording: "Recorder | Replay | None" = None
    """Whoever makes a Recorder also saves it."""

    save: bool = True
    checkpoints: Literal["saved", "saved_if_sandboxed", "temporary", "none"] = "saved"
    name: str | None = None
    resume: str | None = None
    """The id or name of the conversation to resume."""
    latest: bool = False
    """Resume the latest conversation of the project."""
    here: bool = False
    """Limit `latest` to the conversations that began in the working directory."""
    fork: bool = False
    reset: bool = False
    """Resume without the tools, rules and limits that the conversation had."""

    @property
    def recorder(self) -> "Recorder | None":
        if self.recording is None:
            return None
        from agent_cli.replay.recording import Recorder

        return self.recording if isinstance(self.recording, Recorder) else None

    @property
    def is_replay(self) -> bool:
        return self.recording is not None and self.recorder is None
