"""The APIs that endpoints speak, a module for each."""

from importlib import import_module

from agent_cli.config.settings import LlmSettings
from agent_cli.llm.wires.wire import Wire


def wire_for(settings: LlmSettings, refused: frozenset[str] = frozenset()) -> Wire:
    name = settings.endpoint.wire
    kind: type[Wire] = getattr(import_module(f"{__name__}.{name}"), f"{name.title()}Wire")
    return kind(settings, refused)
