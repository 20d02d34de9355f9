"""Fetches and reads an endpoint's list of models."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, get_args

from agent_cli.config.cache import ModelInfo
from agent_cli.config.settings import ReasoningEffort
from agent_cli.llm.errors import ApiError, ErrorKind
from agent_cli.util.json_values import Json

_PAGE_TIMEOUT = 10
_MAX_PAGES = 100
_CONTEXT_KEYS = (
    "context_length",
    "context_window",
    "max_context_length",
    "max_input_tokens",
    "max_model_len",
)


async def fetch_models(
    base_url: str, get_page: Callable[[Mapping[str, str]], Awaitable[Any]]
) -> list[ModelInfo]:
    """Returns the chat models on all pages of `/models`, sorted by id. Raises an ApiError."""
    models: dict[str, ModelInfo] = {}
    asked: list[dict[str, str]] = []
    query: dict[str, str] | None = {}
    try:
        while query is not None and query not in asked and len(asked) < _MAX_PAGES:
            asked.append(query)
            async with asyncio.timeout(_PAGE_TIMEOUT):
                page = await get_page(query)
            models |= {info.id: info for info in _read_page(page)}
            query = _next_query(page)
    except TimeoutError:
        message = f"{base_url} gave no list of models within {_PAGE_TIMEOUT} s."
        raise ApiError(ErrorKind.TIMEOUT, message, "Check base_url, or try again.") from None
    except (ValueError, TypeError):
        message = f"{base_url} gave no list of models."
        raise ApiError(ErrorKind.INVALID_REQUEST, message, "Check base_url.") from None
    return [models[name] for name in sorted(models)]


def _next_query(page: Any) -> dict[str, str] | None:
    if isinstance(page, dict) and page.get("has_more") and page.get("last_id"):
        return {"after_id": str(page["last_id"])}
    return None


def _read_page(page: Any) -> list[ModelInfo]:
    rows = page
    if isinstance(page, dict) and "data" in page:
        rows = page["data"] or []
    if not isinstance(rows, list):
        raise ValueError("the page is not a list of models")
    return [_read_model(row) for row in rows if _is_chat_model(row)]


def _is_chat_model(row: Any) -> bool:
    if not isinstance(row, dict) or not isinstance(row.get("id"), str):
        return False
    operations = row.get("supported_operations")
    if operations and "CHAT_COMPLETIONS" not in operations:
        return False
    return bool(_object(row, "capabilities").get("completion_chat", True))


def _read_model(row: Json) -> ModelInfo:
    pricing = _object(row, "pricing")
    capabilities = _capabilities(row)
    parameters = row.get("supported_parameters") or []
    modalities = row.get("input_modalities") or _object(row, "architecture").get("input_modalities")
    vision = capabilities.get("vision", capabilities.get("image_input"))
    if isinstance(modalities, list):
        vision = "image" in modalities
    reasons = "reasoning" in parameters or row.get("reasoning") or capabilities.get("thinking")
    abilities = {
        "tools": "tools" in parameters or capabilities.get("function_calling"),
        "reasoning": reasons,
        "vision": vision,
    }
    output_keys = ["max_output_tokens"]
    if "max_input_tokens" in row:  # This is Anthropic. Elsewhere `max_tokens` may be the context.
        output_keys.append("max_tokens")
    return ModelInfo(
        id=row["id"].removeprefix("models/"),
        context_window=_first_count(row, *_CONTEXT_KEYS),
        max_tokens_cap=_first_count(row, *output_keys),
        price_input=_per_million(pricing.get("prompt")),
        price_output=_per_million(pricing.get("completion")),
        price_cached=_per_million(pricing.get("input_cache_read")),
        vision=vision,
        reasoning_efforts=_efforts(row),
        abilities=[name for name, is_present in abilities.items() if is_present],
    )


def _efforts(row: Json) -> list[str] | None:
    listed = _object(row, "reasoning").get("supported_efforts") or []
    return [effort for effort in get_args(ReasoningEffort) if effort in listed] or None


def _capabilities(row: Json) -> dict[str, bool]:
    """Reads capabilities that are given either as `true` or as `{"supported": true}`."""
    capabilities = {}
    for name, value in _object(row, "capabilities").items():
        supported = value.get("supported") if isinstance(value, dict) else value
        if isinstance(supported, bool):
            capabilities[name] = supported
    return capabilities


def _object(row: Json, key: str) -> Json:
    value = row.get(key)
    return value if isinstance(value, dict) else {}


def _first_count(row: Json, *keys: str) -> int | None:
    values = (row.get(key) for key in keys)
    return next((value for value in values if isinstance(value, int) and value > 0), None)


def _per_million(per_token: Any) -> float | None:
    try:
        price = round(float(per_token) * 1e6, 6)
    except (TypeError, ValueError):
        return None
    return price if 0 <= price < math.inf else None
