"""The tables that a command and the chat both show."""

import time

from agent_cli.assistant.store.shelf import Listed
from agent_cli.config.known_models import ModelInfo
from agent_cli.frontends.wording import columns
from agent_cli.messages import Json


def conversations(found: list[Listed]) -> str:
    def when(listed: Listed) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(listed.updated))

    return columns([[listed.id, when(listed), listed.title] for listed in found])


def model_as_json(info: ModelInfo) -> Json:
    row = {key: value for key, value in vars(info).items() if key != "vision"}
    row["max_output_tokens"] = row.pop("max_tokens_cap")
    return row


def models(found: list[ModelInfo]) -> str:
    def row(info: ModelInfo) -> list[str]:
        prices = (info.price_input, info.price_output, info.price_cached)
        context = f"{info.context_window:,}" if info.context_window else "-"
        price = " / ".join(f"{price:g}" for price in prices if price is not None) or "-"
        return [info.id, context, price, ", ".join(info.abilities) or "-"]

    return columns([["MODEL", "CONTEXT", "$/M IN / OUT / CACHED", "ABILITIES"], *map(row, found)])
