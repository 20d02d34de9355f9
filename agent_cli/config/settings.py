"""Every key that a profile can set, in one small object for each part that reads them.

In a file the keys stand side by side. docs/reference/config.md describes each.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import field, fields, is_dataclass, replace
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from annotated_types import Ge, Gt

from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

Count = Annotated[int, Gt(0)]
Positive = Annotated[float, Gt(0)]
NotNegative = Annotated[float, Ge(0)]
ReasoningLevel = Literal["on", "off", "first", "minimal", "low", "medium", "high", "xhigh", "max"]
REASONING_LEVELS: tuple[str, ...] = get_args(ReasoningLevel)
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ChoiceKind = Literal["none", "required", "named"]
ResponseFormat = Literal["json_schema", "json_object"]
Mode = Literal["ask", "edits", "plan"]
WireName = Literal["chat", "responses", "messages"]

DEFAULT_TOOLBOX = ("calculate", "current_time", "list_files", "read_file", "search_files")


def reasoning_level(typed: str) -> str:
    """`none` is what the API calls off."""
    return "off" if typed.lower() == "none" else typed.lower()


@quick_dataclass(kw_only=True)
class Endpoint:
    """Where requests go, for which model, and where their key comes from."""

    provider: str | None = None
    base_url: str = ""
    wire: WireName = "chat"
    model: str = ""
    model_suffixes: list[str] = field(default_factory=list)
    lists_slugs: bool = False
    """Its list of models has `a-b-1` for the id `a:b@1`, or a name that cannot be derived."""
    successors: list[str] = field(default_factory=list)
    """The models to suggest when this one is retired."""
    api_key_env: str | None = None
    api_key_command: str | list[str] | None = None
    api_key_optional: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    headers_env: dict[str, str] = field(default_factory=dict)
    starts_server: bool = False
    notice: str = ""
    free_model_warning: str = ""

    @property
    def plain_model(self) -> str:
        """The model's id without a suffix that only switches its mode."""
        suffix = next((s for s in self.model_suffixes if self.model.endswith(s)), "")
        return self.model.removesuffix(suffix)

    @property
    def listed_model(self) -> str:
        """The name under which the endpoint's list is likely to have the model."""
        if self.lists_slugs and "@" in self.model:
            return re.sub(r"[^a-z0-9]+", "-", self.plain_model.lower())
        return self.plain_model

    def is_among(self, models: Collection[str]) -> bool:
        """Says whether the model is in the list, with any of its suffixes or none."""
        if self.lists_slugs and self.listed_model != self.plain_model:
            return True  # The list says nothing about an id.
        return any(self.plain_model + suffix in models for suffix in ("", *self.model_suffixes))

    @property
    def author(self) -> str:
        """The provider and model, as stored with a reply. A local server's port may change."""
        return f"{self.provider or urlsplit(self.base_url).hostname}/{self.plain_model}"


@quick_dataclass(kw_only=True)
class PriceTier:
    """The prices that change for a request with more than `above` input tokens."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 - pydantic only reads it.

    above: Annotated[int, Ge(0)]
    price_input: NotNegative | None = None
    price_output: NotNegative | None = None
    price_cached: NotNegative | None = None
    price_cache_write: NotNegative | None = None


@quick_dataclass(kw_only=True)
class ModelFacts:
    """A model's limits and prices. Prices are USD per million tokens. Unknowns are None."""

    context_window: Count | None = None
    max_tokens_floor: Count | None = None
    max_tokens_cap: Count | None = None
    vision: bool | None = None
    price_input: NotNegative | None = None
    price_output: NotNegative | None = None
    price_cached: NotNegative | None = None
    price_cache_write: NotNegative | None = None
    price_tiers: list[PriceTier] = field(default_factory=list)

    def for_request(self, input_tokens: int) -> "ModelFacts":
        """Returns the facts with the prices that apply to a request of this size."""
        prices: dict[str, Any] = {}
        for tier in sorted(self.price_tiers, key=lambda tier: tier.above):
            if input_tokens > tier.above:
                prices |= {name: price for name, price in vars(tier).items() if price is not None}
        prices.pop("above", None)
        return replace(self, **prices) if prices else self


@quick_dataclass(kw_only=True)
class Quirks:
    """How this endpoint and model differ from the standard of their wire."""

    extra_body: Json = field(default_factory=dict)
    provider_tools: list[Json] = field(default_factory=list)
    """Tools that the provider runs itself, such as its web search. They are sent as they are."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    takes_temperature: bool = True
    output_excludes_reasoning: bool = False
    cuts_long_prompts: bool = False
    """It drops what does not fit its context, and answers from the rest."""
    price_list: str = ""
    cache_marks: bool | None = None
    cache_key_field: str = ""
    cache_key_header: str = ""

    reasoning_on: Json | None = None
    reasoning_off: Json | None = None
    reasoning_level: Json | None = None
    reasoning_efforts: list[ReasoningEffort] | None = None
    thinking_budget: bool = False
    reasoning_by_default: bool = False
    reasoning_with_tools: bool = True
    never_echo: list[str] = field(default_factory=list)
    """Fields of a reply that must not be sent back."""
    foreign_call_fields: Json = field(default_factory=dict)
    """Added to a call that another model made, in place of the signature that it lacks."""
    foreign_message_fields: Json = field(default_factory=dict)
    """Added to a message with calls that lacks them, in place of its reasoning."""

    tool_choices: list[ChoiceKind] = field(default_factory=lambda: list(get_args(ChoiceKind)))
    tool_choices_while_reasoning: list[ChoiceKind] | None = None
    max_tools: Count | None = None
    placeholder_parameter: bool = False
    response_formats: list[ResponseFormat] = field(
        default_factory=lambda: list(get_args(ResponseFormat))
    )
    response_format_with_tools: bool = True


@quick_dataclass(kw_only=True)
class RequestSettings:
    """What the user wants of each reply."""

    temperature: NotNegative | None = None
    max_tokens: Count | None = None
    reasoning: ReasoningLevel | None = None
    stream: bool = True
    timeout: Positive = 180


@quick_dataclass(kw_only=True)
class LlmSettings:
    endpoint: Endpoint
    facts: ModelFacts
    quirks: Quirks
    request: RequestSettings

    @property
    def may_reason(self) -> bool:
        wanted = self.request.reasoning
        return wanted != "off" if wanted else self.quirks.reasoning_by_default


@quick_dataclass(kw_only=True)
class LoopSettings:
    max_steps: Count = 50
    max_total_tokens: Count | None = None
    max_cost: Positive | None = None
    tool_choice: str = "auto"
    only_chosen_tool: bool = False
    subagents: bool = False
    check: str | None = None
    check_timeout: Positive = 600
    clear_results: bool = True


@quick_dataclass(kw_only=True)
class PromptSettings:
    system: str | None = None
    append_system: str = ""
    short_prompt: bool = False


@quick_dataclass(kw_only=True)
class ToolSettings:
    toolbox: list[str] = field(default_factory=lambda: list(DEFAULT_TOOLBOX))
    tools: list[str] = field(default_factory=list)
    only_tools: list[str] | None = None
    sources: list[str] | None = None
    tool_search: bool | None = None
    tool_timeout: Positive = 120
    max_result_bytes: Annotated[int, Ge(1000)] = 90_000


@quick_dataclass(kw_only=True)
class PermissionSettings:
    allow: list[str] = field(default_factory=list)
    ask: list[str] = field(default_factory=list)
    deny: list[str] = field(default_factory=list)
    deny_others: bool = False
    wait_for_approval: bool = False
    approval_hours: Positive = 168
    add_dir: list[str] = field(default_factory=list)
    sandbox: bool = False
    sandbox_network: bool = False
    sandbox_env: list[str] = field(default_factory=list)
    mode: Mode = "ask"
    plan: bool = False


@quick_dataclass(kw_only=True)
class Settings:
    llm: LlmSettings
    loop: LoopSettings
    prompt: PromptSettings
    tools: ToolSettings
    permissions: PermissionSettings
    fallback: str | None = None
    embedding_model: str | None = None
    embedding_profile: str | None = None
    local_idle_minutes: NotNegative = 10
    strict: bool = False
    trace: bool = False


@quick_dataclass(kw_only=True)
class ChatSettings:
    """The `[chat]` table."""

    vi: bool = False
    show_reasoning: bool = True
    bell_after: Positive | None = None


def _owners(shape: Any) -> Iterator[tuple[str, Any]]:
    for each in fields(shape):
        yield from _owners(each.type) if is_dataclass(each.type) else [(each.name, shape)]


OWNER_OF_KEY = dict(_owners(Settings))
ENDPOINT_KEYS = {k for k, owner in OWNER_OF_KEY.items() if owner in (Endpoint, ModelFacts, Quirks)}
"""None of these carries over to another provider."""
CHAT_KEYS = {
    *("extra_body", "max_tokens_field", "reasoning_on", "reasoning_off", "reasoning_level"),
    *("reasoning_with_tools", "never_echo", "foreign_call_fields", "foreign_message_fields"),
}
"""Where no wire is named, these were written with Chat Completions in mind."""
