"""Reads token counts under each provider's names, and computes their cost."""

from dataclasses import replace
from typing import Any

from agent_cli.config.settings import ModelFacts, Quirks
from agent_cli.events import Usage
from agent_cli.util.json_values import Json

_CACHE_READ_FIELDS = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "num_cached_tokens",
    "cache_read_input_tokens",
)
_CACHE_WRITE_FIELDS = (
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
)
_REASONING_FIELDS = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "reasoning_tokens",
)
_TICKS_PER_DOLLAR = 1e10
_CACHE_WRITE_FACTOR = 1.25  # Times the price of input, at Anthropic.


def read_usage(reported: Json, quirks: Quirks) -> Usage:
    """Normalises a provider's counts: input includes the cache, and output includes reasoning."""
    input_tokens = _input_tokens(reported)
    output_tokens = _count(reported, "completion_tokens", "output_tokens")
    reasoning_tokens = _count(reported, *_REASONING_FIELDS)
    total = _count(reported, "total_tokens")
    if total and input_tokens is not None and output_tokens is not None:
        # Gemini may count its thinking in the total alone.
        unlisted = total - input_tokens - output_tokens
        if unlisted > 0:
            output_tokens += unlisted
            reasoning_tokens = reasoning_tokens or unlisted
    elif quirks.output_excludes_reasoning and output_tokens is not None:
        output_tokens += reasoning_tokens or 0
    return Usage(
        input_tokens=input_tokens,
        cached_tokens=_count(reported, *_CACHE_READ_FIELDS),
        output_tokens=output_tokens,
        reasoning_tokens=reasoning_tokens,
        cost=_reported_cost(reported),
        cache_write_tokens=_count(reported, *_CACHE_WRITE_FIELDS),
    )


def with_cost(usage: Usage, facts: ModelFacts) -> Usage:
    """Adds the cost, if the provider reported none and the prices are known."""
    if usage.cost is not None or usage.input_tokens is None or usage.output_tokens is None:
        return usage
    prices = facts.for_request(usage.input_tokens)
    if prices.price_input is None or (prices.price_output is None and usage.output_tokens):
        return usage
    read_price = prices.price_cached
    if read_price is None:
        read_price = prices.price_input
    write_price = prices.price_cache_write
    if write_price is None:
        write_price = prices.price_input * _CACHE_WRITE_FACTOR
    read = usage.cached_tokens or 0
    written = usage.cache_write_tokens or 0
    uncached = max(0, usage.input_tokens - read - written)
    microdollars = (
        uncached * prices.price_input
        + read * read_price
        + written * write_price
        + usage.output_tokens * (prices.price_output or 0)
    )
    return replace(usage, cost=microdollars / 1e6)


def _input_tokens(reported: Json) -> int | None:
    if (tokens := _count(reported, "prompt_tokens")) is not None:
        return tokens
    if (tokens := _count(reported, "input_tokens")) is None:
        return None
    # Anthropic leaves these two out of `input_tokens`.
    read = _count(reported, "cache_read_input_tokens") or 0
    written = _count(reported, "cache_creation_input_tokens") or 0
    return tokens + read + written


def _reported_cost(reported: Json) -> float | None:
    if (ticks := _number(reported, "cost_in_usd_ticks")) is not None:
        return ticks / _TICKS_PER_DOLLAR
    cost = _number(reported, "cost")
    if not reported.get("is_byok"):
        return cost
    # With the user's own upstream key, `cost` is only the gateway's fee.
    upstream = _number(reported, "cost_details.upstream_inference_cost")
    return None if upstream is None else upstream + (cost or 0)


def _count(reported: Json, *paths: str) -> int | None:
    """Returns the largest count, since a provider may fill one field and leave another at zero."""
    numbers = (_number(reported, path) for path in paths)
    return max((int(number) for number in numbers if number is not None), default=None)


def _number(reported: Json, path: str) -> float | None:
    value: Any = reported
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int | float) and 0 <= value < 2**63 else None
