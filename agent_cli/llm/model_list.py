"""Reads the reply of `/models`."""

import math
from typing import Any

from agent_cli.config.cache import ModelInfo
from agent_cli.messages import Json

_CONTEXT_KEYS = (
    "context_length",
    "context_window",
    "max_context_length",
    "max_input_tokens",
    "max_model_len",
)


def read_models(payload: Any) -> list[ModelInfo]:
    """The chat models, by id. ValueError if the payload is no list of models."""
    rows = payload.get("data", ...) or [] if isinstance(payload, dict) else payload
    if not isinstance(rows, list):
        raise ValueError("no list of models")
    chat_rows = (
        row
        for row in rows
        if isinstance(row, dict)
        and isinstance(row.get("id"), str)
        and _table(row, "capabilities").get("completion_chat", True)
        and "CHAT_COMPLETIONS" in (row.get("supported_operations") or ["CHAT_COMPLETIONS"])
    )
    return sorted(map(_info, chat_rows), key=lambda info: info.id)


def _info(row: Json) -> ModelInfo:
    pricing = _table(row, "pricing")
    can = {k: v for k, v in _table(row, "capabilities").items() if isinstance(v, bool)}
    modalities = row.get("input_modalities") or _table(row, "architecture").get("input_modalities")
    parameters = row.get("supported_parameters") or []
    vision = "image" in modalities if isinstance(modalities, list) else can.get("vision")
    abilities = {
        "tools": "tools" in parameters or can.get("function_calling"),
        "reasoning": "reasoning" in parameters or bool(row.get("reasoning")),
        "vision": vision,
    }
    return ModelInfo(
        id=row["id"].removeprefix("models/"),
        context_window=_count(row, *_CONTEXT_KEYS),
        max_tokens_cap=_count(row, "max_output_tokens"),
        price_input=_per_million(pricing.get("prompt")),
        price_output=_per_million(pricing.get("completion")),
        price_cached=_per_million(pricing.get("input_cache_read")),
        vision=vision,
        abilities=[name for name, has in abilities.items() if has],
    )


def _table(row: Json, key: str) -> Json:
    return value if isinstance(value := row.get(key), dict) else {}


def _count(row: Json, *keys: str) -> int | None:
    return next((n for key in keys if isinstance(n := row.get(key), int) and n > 0), None)


def _per_million(per_token: Any) -> float | None:
    try:
        price = round(float(per_token) * 1e6, 6)
    except (TypeError, ValueError):
        return None
    return price if 0 <= price < math.inf else None
