"""`agent init`, which asks for what the flags leave out and saves it, and `agent config`."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import typer

from agent_cli import local
from agent_cli.assistant.connector import Connector
from agent_cli.config import file
from agent_cli.config.file import Config
from agent_cli.config.keys import VARIABLE_NAME
from agent_cli.config.resolve import Overrides, checked_url, resolve
from agent_cli.errors import AgentError, UsageError
from agent_cli.project.trust import Project
from agent_cli.sources.web_search import SERVICES
from agent_cli.system import paths, signals
from agent_cli.system.environment import Environment
from agent_cli.terminal.editor import edit_file
from agent_cli.terminal.setup_reporter import SetupReporter
from agent_cli.terminal.streams import Streams
from agent_cli.util.json_values import Json
from agent_cli.util.text import printable, suggest

_OTHER = "another endpoint"
_DRAFT = Overrides("draft")
_MAX_LISTED = 30
_FIRST_CONFIG = """\
# Your settings for `agent`. They win over those that `agent init` and /save put in
# config.auto.toml. To use a line below, take away its #.

# default_profile = "work"

# [profiles.work]
# provider = "openai"
# toolbox = ["work"]
# allow = ["run_shell(git status *)"]

# [web_search]
# kind = "brave"

# [commands]
# count_lines = "wc -l {path}"
"""


def create_profile(flags: Overrides, environment: Environment) -> None:
    """Save a profile from the flags and the user's answers, and make it the default."""
    can_ask = os.isatty(0)
    table = dict(flags.values)
    config = replace(file.load(), profiles={"draft": table})
    if not flags.names_an_endpoint:
        if not can_ask:
            raise UsageError("There is no terminal to ask on. Add --provider or --base-url.")
        table |= _ask_provider(list(config.presets))
    endpoint = resolve(config, _DRAFT).llm.endpoint
    if "model" not in table and not endpoint.starts_server:
        if can_ask:
            table["model"] = _ask_model(_listed_models(config, environment), endpoint.model)
        elif endpoint.model:
            table["model"] = endpoint.model
        else:
            raise UsageError("That endpoint has no default model. Add --model.")
    name = flags.profile or endpoint.provider or "default"
    if can_ask and not flags.profile:
        name = typer.prompt("Name of the profile", default=name).strip()
    _save(name, table)
    variable = endpoint.api_key_env
    if variable and not endpoint.api_key_optional and not environment.variables.get(variable):
        print(f"Put your key in the environment: export {variable}=...")
    if can_ask and "web_search" not in config.sources:
        _offer_web_search(environment)
    print("Check it with `agent doctor`, then start a chat with `agent`.")
    if can_ask and endpoint.starts_server:
        _offer_the_better_starter(environment)


def _save(name: str, table: Json) -> None:
    verb = "Replaced" if name in file.load().profiles else "Saved"
    path = file.save_profile(name, table, make_default=True)
    print(f"{verb} the profile '{name}' in {path}.")
    default = file.load().default_profile
    if default != name:
        print(f"config.toml keeps '{default}' as the default, so add --profile {name}.")


def edit_config() -> None:
    """Open the user's config, which may be broken or missing, and then check it."""
    path = paths.config_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as new:
            new.write(_FIRST_CONFIG)
    except OSError as error:
        raise UsageError(f"Cannot create {path}: {error.strerror}. Check the directory.") from None
    edit_file(path, Environment.of_process())
    file.load()


def start_project(environment: Environment) -> None:
    project = Project(environment)
    made = [str(path.relative_to(project.root)) for path in project.create()]
    print(printable(f"Made {', '.join(made)} in {project.root}." if made else "It is all there."))
    print("Edit .agent/config.toml, then run `agent trust`. Commit these to share them.")


def _offer_web_search(environment: Environment) -> None:
    print(
        "The model can search the web through your own SearXNG, or with a key of Brave or Tavily."
    )
    kinds = ["none", *SERVICES]
    while (kind := _pick(f"Web search ({', '.join(kinds)})", kinds, "none").lower()) not in kinds:
        print(suggest(kind, kinds))
    if kind == "none":
        return
    service = SERVICES[kind]
    table = {"kind": kind} if service.host else {"kind": kind, "url": _ask_url("Its URL")}
    print(f"Saved [web_search] in {file.save_web_search(table)}.")
    if service.key_variable and not environment.variables.get(service.key_variable):
        print(f"Put its key in the environment: export {service.key_variable}=...")


def _offer_the_better_starter(environment: Environment) -> None:
    if local.can_upgrade():
        print("You have the older starter model. A better one chains calls, and can reason.")
        if typer.confirm("See what it takes to fetch it?"):
            with SetupReporter(Streams()) as reporter:
                local.upgrade(reporter, environment=environment)


def _ask_provider(providers: list[str]) -> Json:
    options = [*providers, _OTHER]
    _show_numbered(options)
    print("`local` finds or fetches a model by itself. `ollama` is a server that you run.")
    while (provider := _pick("Provider", options, "").lower()) not in options:
        print(suggest(provider, options))
    if provider != _OTHER:
        return {"provider": provider}
    table = {"base_url": _ask_url("Base URL, such as https://HOST/v1")}
    question = "Name of the variable that holds its key (not the key), if it needs one"
    while variable := typer.prompt(question, default="", show_default=False).strip():
        if VARIABLE_NAME.fullmatch(variable):
            return table | {"api_key_env": variable}
        print("Write a variable's name in capitals, such as WORK_API_KEY.")
    return table


def _ask_url(question: str) -> str:
    while True:
        try:
            return checked_url(typer.prompt(question))
        except UsageError as error:
            print(error)


def _listed_models(config: Config, environment: Environment) -> list[str]:
    """The endpoint's models, or none if it cannot be asked."""
    with suppress(AgentError), closing(Connector(config, environment, print)) as connector:
        return [info.id for info in signals.run(connector.models(connector.prepare(_DRAFT)))]
    return []


def _ask_model(listed: list[str], default: str) -> str:
    shown = listed[:_MAX_LISTED]
    _show_numbered(shown)
    if len(listed) > len(shown):
        print(f"… and {len(listed) - len(shown)} more, which `agent models` lists.")
    model = _pick("Model", shown, default)
    if listed and model not in (*listed, default):
        print(printable(f"The endpoint does not list {model}. {suggest(model, listed)}"))
        model = _pick("Model", shown, model)
    return model


def _show_numbered(options: Sequence[str]) -> None:
    for number, option in enumerate(options, 1):
        print(f"{number:3}  {printable(option)}")


def _pick(question: str, options: Sequence[str], default: str) -> str:
    typed = str(typer.prompt(question, default=default or None)).strip()
    if typed.isdecimal() and 0 < int(typed) <= len(options):
        return options[int(typed) - 1]
    return typed
