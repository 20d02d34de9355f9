"""The models that an endpoint serves, with what the presets know besides."""

from dataclasses import replace

from agent_cli.assistant.connector import Connector, Ready
from agent_cli.config.known_models import ModelInfo
from agent_cli.config.resolve import model_rules


async def live_models(connector: Connector, ready: Ready) -> list[ModelInfo]:
    model = connector.model(ready)
    try:
        listed = await model.models()
    finally:
        await model.close()
    preset = connector.config.presets.get(ready.settings.provider or "", {})

    def filled(info: ModelInfo) -> ModelInfo:
        known = model_rules(preset, info.id)
        gaps = {
            key: known[key] for key, value in vars(info).items() if value is None and key in known
        }
        if gaps.get("vision"):
            gaps["abilities"] = [*info.abilities, "vision"]
        return replace(info, **gaps)

    return [filled(info) for info in listed]
