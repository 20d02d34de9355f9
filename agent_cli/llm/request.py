"""A request to a model and its reply, in a form that is the same on every wire."""

from collections.abc import Sequence
from typing import Literal

from agent_cli.config.settings import LlmSettings
from agent_cli.llm.tool_schemas import parameters_for
from agent_cli.messages import AssistantMessage, Message, ToolSpec
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

Finish = Literal["stop", "length", "context_full", "filtered", "paused"]
"""Why a reply ended: normally, at the token limit, at the context's end, by a refusal, or because
the provider paused its own tools' work. A paused reply goes on when it is sent back."""


@quick_dataclass
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    first_step: bool = True
    answer_schema: Json | None = None
    """The answer's JSON Schema. An empty one asks for any object, and None for free text."""
    cache_key: str = ""
    """A key that requests with a common prefix share. It reveals nothing of their text."""
    provider_tools: bool = False
    """Offer the tools that the provider runs itself too, if the settings have any."""


@quick_dataclass
class Reply:
    message: AssistantMessage
    finish: Finish
    model: str
    stop_detail: str = ""
    """The provider's reason for a refusal, if it gives one."""
    sources: tuple[tuple[str, str], ...] = ()
    """The URL and the title of each page that the reply cites."""


def as_sent(spec: ToolSpec, settings: LlmSettings) -> ToolSpec:
    """Returns the tool as this endpoint's model sees it."""
    return ToolSpec(spec.name, spec.description, parameters_for(spec, settings.quirks))
