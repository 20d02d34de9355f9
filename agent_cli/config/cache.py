"""Caches lists of models and tools, so that start-up needs no request and completion no plugin."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.system import paths
from agent_cli.util.json_values import Json


@dataclass(kw_only=True)
class ModelInfo:
    """A model as its endpoint lists it. Prices are USD per million tokens. Unknowns are None."""

    id: str
    context_window: int | None = None
    max_tokens_cap: int | None = None
    price_input: float | None = None
    price_output: float | None = None
    price_cached: float | None = None
    vision: bool | None = None
    reasoning_efforts: list[str] | None = None
    abilities: list[str] = field(default_factory=list)


def remember_models(base_url: str, models: list[ModelInfo]) -> None:
    with suppress(OSError):  # It is only a cache.
        paths.write_privately(_models_file(base_url), json.dumps([vars(model) for model in models]))


def known_models(base_url: str) -> list[ModelInfo]:
    try:
        return [ModelInfo(**row) for row in json.loads(_models_file(base_url).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def listed_facts(base_url: str, model: str) -> Json:
    """Returns the settings that the cached list gives for this model."""
    listed = next((vars(info) for info in known_models(base_url) if info.id == model), {})
    known = {key: value for key, value in listed.items() if value is not None}
    return {key: value for key, value in known.items() if key not in ("id", "abilities")}


def known_tools() -> list[str]:
    try:
        return (paths.data_dir() / "tool-names").read_text("ascii", "ignore").split()
    except OSError:
        return []


def remember_tools(names: list[str]) -> None:
    if names != known_tools():
        with suppress(OSError):
            paths.write_privately(paths.data_dir() / "tool-names", "\n".join(names))


def _models_file(base_url: str) -> Path:
    checksum = zlib.crc32(base_url.strip().rstrip("/").encode(errors="replace"))
    return paths.data_dir() / "models" / f"{checksum:08x}.json"
