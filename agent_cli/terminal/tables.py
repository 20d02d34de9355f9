"""Lists of models and of conversations, as both the commands and the chat print them."""

import time
from typing import TYPE_CHECKING

from agent_cli.terminal.formatting import columns

if TYPE_CHECKING:
    from agent_cli.config.cache import ModelInfo
    from agent_cli.storage.catalog import Listing


def model_table(models: "list[ModelInfo]") -> str:
    """A row for each model, with its context window, prices and abilities."""
    rows = [["MODEL", "CONTEXT", "$/M IN / OUT / CACHED", "ABILITIES"]]
    for model in models:
        context = f"{model.context_window:,}" if model.context_window else "-"
        prices = (model.price_input, model.price_output, model.price_cached)
        price = " / ".join(f"{price:g}" for price in prices if price is not None)
        rows.append([model.id, context, price or "-", ", ".join(model.abilities) or "-"])
    return columns(rows)


def conversation_table(found: "list[Listing]") -> str:
    """A row for each conversation, and under it the text that a search matched."""
    rows = []
    for listing in found:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(listing.updated))
        about = f"[{listing.name}] {listing.title}" if listing.name else listing.title
        rows.append([listing.id, when, about])
        if listing.match and listing.match != listing.title:
            rows.append(["", "", f"└ {listing.match}"])
    return columns(rows)
