"""Values for shell completion. None of these makes a request or runs a plugin."""

from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from agent_cli.errors import AgentError

if TYPE_CHECKING:
    from agent_cli.config.file import Config


def profiles() -> list[str]:
    return list(_config().profiles)


def providers() -> list[str]:
    return list(_config().presets)


def models(context: typer.Context) -> list[str]:
    from agent_cli.config import known_models
    from agent_cli.config.resolve import Choice, resolve

    config, given = _config(), context.params
    overrides = {key: given[key] for key in ("provider", "base_url") if given.get(key)}
    with suppress(AgentError):
        settings = resolve(config, Choice(given.get("profile"), overrides))
        rules = config.presets.get(settings.provider or "", {}).get("models", {})
        names = [info.id for info in known_models.recall(settings.base_url)]
        names += [name for rule in rules for name in rule.split("|") if "*" not in name]
        return sorted({settings.model, *names} - {""})
    return []


def toolbox() -> list[str]:
    from agent_cli.tooling import toolbox

    return toolbox.names()


def tools() -> list[str]:
    from agent_cli.config import known_tools

    return sorted({*toolbox(), *known_tools.recall()})


def tool_choices() -> list[str]:
    return ["auto", "none", "required", *tools()]


def reasoning() -> list[str]:
    from agent_cli.config.settings import REASONING_VALUES

    return list(REASONING_VALUES)


def conversations() -> list[str]:
    from agent_cli.assistant.store import shelf

    return [listed.id for listed in shelf.listing(30)]


def _config() -> "Config":
    from agent_cli.config import file

    with suppress(AgentError):
        return file.load()
    return file.Config()
