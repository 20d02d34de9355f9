"""Token counts under each provider's names, and their cost."""

from dataclasses import replace
from typing import Any

from agent_cli.config.settings import ModelFacts, Quirks
from agent_cli.events import Usage
from agent_cli.messages import Json

_CACHED = (
    "prompt_tokens_details.cached_tokens",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "num_cached_tokens",
)


def read_usage(reported: Json, quirks: Quirks) -> Usage:
    output = _count(reported, "completion_tokens")
    reasoning = _count(reported, "completion_tokens_details.reasoning_tokens", "reasoning_tokens")
    if quirks.output_excludes_reasoning and output is not None:
        output += reasoning or 0
    return Usage(
        input_tokens=_count(reported, "prompt_tokens"),
        cached_tokens=_count(reported, *_CACHED),
        output_tokens=output,
        reasoning_tokens=reasoning,
        cost=_number(reported, "cost"),
    )


def priced(usage: Usage, facts: ModelFacts) -> Usage:
    """With a cost, if the provider named none and the prices are known."""
    if usage.cost is not None or facts.price_input is None or facts.price_output is None:
        return usage
    if usage.input_tokens is None or usage.output_tokens is None:
        return usage
    cached = usage.cached_tokens or 0
    per_million = (
        (usage.input_tokens - cached) * facts.price_input
        + cached * (facts.price_input if facts.price_cached is None else facts.price_cached)
        + usage.output_tokens * facts.price_output
    )
    return replace(usage, cost=per_million / 1e6)


def _count(reported: Json, *paths: str) -> int | None:
    """The largest, since a provider may fill one name and leave a zero under another."""
    numbers = (_number(reported, path) for path in paths)
    return max((int(number) for number in numbers if number is not None), default=None)


def _number(reported: Json, path: str) -> float | None:
    value: Any = reported
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int | float) and 0 <= value < 2**63 else None
