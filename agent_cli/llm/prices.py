"""Prices and context sizes from genai-prices, for what neither the profile nor the endpoint gives.

That package is slow to import. So it is asked while a request is on its way, and its answer is
cached on disk.
"""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from agent_cli.config.settings import LlmSettings, PriceTier
from agent_cli.system import paths
from agent_cli.util.json_values import Json

# Our name for each price, and the package's.
_PRICE_NAMES = {
    "price_input": "input_mtok",
    "price_output": "output_mtok",
    "price_cached": "cache_read_mtok",
    "price_cache_write": "cache_write_mtok",
}
_MINUTE = 60
_DAY = 86_400


class PriceList:
    """One model's facts, with the gaps in its settings filled from genai-prices."""

    def __init__(self, settings: LlmSettings) -> None:
        self.facts = settings.facts
        self._configured = settings.facts
        self._provider = settings.quirks.price_list
        self._model = settings.endpoint.plain_model
        self._lookup: asyncio.Future[None] | None = None
        self._expires = 0.0
        name = quote(f"{self._provider} {self._model}", safe="", errors="replace")
        self._file = paths.data_dir() / "prices" / f"{name}.json"
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            self._use(json.loads(self._file.read_bytes()))

    def start_refresh(self) -> None:
        """Starts to look the model up in a thread, if the cached answer has expired."""
        is_running = self._lookup and not self._lookup.done()
        if time.time() >= self._expires and not is_running:
            self._lookup = asyncio.get_running_loop().run_in_executor(None, self._refresh)

    async def wait(self) -> None:
        """Waits for the refresh, if one is running."""
        if self._lookup:
            await asyncio.shield(self._lookup)

    def _refresh(self) -> None:
        entry = _look_up(self._provider, self._model)
        self._use(entry)
        with suppress(OSError):  # It is only a cache.
            paths.write_privately(self._file, json.dumps(entry))

    def _use(self, entry: Json) -> None:
        configured = self._configured
        names = ["context_window"]
        if configured.price_input is None or configured.price_output is None:
            names += _PRICE_NAMES
        gaps = [name for name in names if getattr(configured, name) is None]
        tiers = [
            PriceTier(above=tier["above"], **{name: tier[name] for name in gaps if name in tier})
            for tier in entry["tiers"]
        ]
        found = {name: entry["facts"].get(name) for name in gaps}
        self.facts = replace(configured, **found, price_tiers=configured.price_tiers or tiers)
        self._expires = float(entry["expires"])


def base_facts(provider: str, model: str) -> Json:
    """Returns a model's context size, and its prices for a short request. It blocks."""
    return dict(_look_up(provider, model)["facts"]) if provider else {}


def _look_up(provider: str, model: str) -> Json:
    """Returns a cache entry: the model's `facts`, its price `tiers`, and when it `expires`."""
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import TimeOfDateConstraint

    now = datetime.now(UTC)
    try:
        _, info = get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return {"facts": {}, "tiers": [], "expires": _end_of(_DAY, now)}
    prices = info.get_prices(now)
    facts: Json = {"context_window": info.context_window}
    tiers: dict[int, Json] = {}
    for name, their_name in _PRICE_NAMES.items():
        price: Any = getattr(prices, their_name, None)
        if price is not None:
            facts[name] = float(getattr(price, "base", price))
        for tier in getattr(price, "tiers", []):
            tiers.setdefault(tier.start, {"above": tier.start})[name] = float(tier.price)
    # A price changes at midnight UTC, unless it goes by the time of day.
    variants = info.prices if isinstance(info.prices, list) else []
    by_time_of_day = any(isinstance(each.constraint, TimeOfDateConstraint) for each in variants)
    expires = _end_of(_MINUTE if by_time_of_day else _DAY, now)
    return {"facts": facts, "tiers": list(tiers.values()), "expires": expires}


def _end_of(period: int, now: datetime) -> float:
    return (now.timestamp() // period + 1) * period
