"""Every key that a profile or a provider can set. docs/config.md describes each."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from annotated_types import Ge, Gt

from agent_cli.messages import Json

Count = Annotated[int, Gt(0)]
Positive = Annotated[float, Gt(0)]
Reasoning = Literal["on", "off", "first", "minimal", "low", "medium", "high", "xhigh", "max"]
REASONING_VALUES: tuple[str, ...] = get_args(Reasoning)
ChoiceKind = Literal["none", "required", "named"]
ResponseFormat = Literal["json_schema", "json_object"]

DEFAULT_TOOLBOX = ("calculate", "current_time", "list_files", "read_file", "search_files")


def reasoning_value(typed: str) -> str:
    """`none` is what the API calls off."""
    return "off" if typed.lower() == "none" else typed.lower()


@dataclass(kw_only=True, frozen=True)
class Target:
    """Where to send, and how that place differs. None of it carries over to another provider."""

    provider: str | None = None
    base_url: str = ""
    model: str = ""
    api_key_env: str | None = None
    api_key_command: str | list[str] | None = None
    api_key_optional: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    headers_env: dict[str, str] = field(default_factory=dict)
    extra_body: Json = field(default_factory=dict)
    starts_server: bool = False

    context_window: Count | None = None
    price_input: Annotated[float, Ge(0)] | None = None
    price_output: Annotated[float, Ge(0)] | None = None
    price_cached: Annotated[float, Ge(0)] | None = None
    vision: bool | None = None
    notice: str = ""
    successors: list[str] = field(default_factory=list)
    model_suffixes: list[str] = field(default_factory=list)

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    max_tokens_floor: Count | None = None
    max_tokens_cap: Count | None = None
    takes_temperature: bool = True
    output_excludes_reasoning: bool = False

    reasoning_on: Json = field(default_factory=lambda: {"reasoning_effort": "medium"})
    reasoning_off: Json = field(default_factory=lambda: {"reasoning_effort": "none"})
    reasoning_level: Json = field(default_factory=lambda: {"reasoning_effort": "{level}"})
    reasoning_by_default: bool = False
    reasoning_with_tools: bool = True
    never_echo: list[str] = field(default_factory=list)
    foreign_call_fields: Json = field(default_factory=dict)
    foreign_message_fields: Json = field(default_factory=dict)

    tool_choices: list[ChoiceKind] = field(default_factory=lambda: list(get_args(ChoiceKind)))
    tool_choices_while_reasoning: list[ChoiceKind] | None = None
    placeholder_parameter: bool = False
    response_formats: list[ResponseFormat] = field(
        default_factory=lambda: list(get_args(ResponseFormat))
    )
    response_format_with_tools: bool = True


@dataclass(kw_only=True, frozen=True)
class Settings(Target):
    """A target, and how to work with it."""

    system: str | None = None
    temperature: Annotated[float, Ge(0)] | None = None
    max_tokens: Count | None = None
    reasoning: Reasoning | None = None
    stream: bool = True
    timeout: Positive = 180
    fallback: str | None = None

    max_steps: Count = 50
    max_total_tokens: Count | None = None
    max_cost: Positive | None = None

    tool_choice: str = "auto"
    only_chosen_tool: bool = False
    toolbox: list[str] = field(default_factory=lambda: list(DEFAULT_TOOLBOX))
    tools: list[str] = field(default_factory=list)
    sources: list[str] | None = None
    allow: list[str] = field(default_factory=list)
    subagents: bool = False
    tool_timeout: Positive = 120
    max_result_bytes: Annotated[int, Ge(1000)] = 90_000

    @property
    def plain_model(self) -> str:
        """The model's id without a suffix that only switches its mode."""
        suffix = next((s for s in self.model_suffixes if self.model.endswith(s)), "")
        return self.model.removesuffix(suffix)

    def is_among(self, models: Collection[str]) -> bool:
        return any(self.plain_model + suffix in models for suffix in ("", *self.model_suffixes))

    @property
    def author(self) -> str:
        """Who signs a reply. The port is left out, since a local server's may change."""
        return f"{self.provider or urlsplit(self.base_url).hostname}/{self.plain_model}"

    @property
    def may_reason(self) -> bool:
        return self.reasoning != "off" if self.reasoning else self.reasoning_by_default


@dataclass(kw_only=True, frozen=True)
class ChatSettings:
    """The `[chat]` table."""

    vi: bool = False
    bell_after: Positive | None = None
