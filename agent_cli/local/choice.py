"""Which server and which model answer. What the user already has comes first."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from agent_cli.config import paths
from agent_cli.errors import UsageError
from agent_cli.local import api, server, starter
from agent_cli.local.address import configured_url
from agent_cli.local.installation import ensure_installed
from agent_cli.local.interface import LocalModel, Reporter
from agent_cli.local.layout import Layout
from agent_cli.text import suggest


def choose(wanted: str | None, reporter: Reporter, servers: ExitStack) -> LocalModel:
    """Find a model, or install the starter. A server started for it is left on `servers`."""
    layout = Layout(paths.data_dir() / "local")
    users_binary = shutil.which("ollama")
    wants_starter = wanted and _same_model(wanted, starter.NAME)
    if not wants_starter and (found := _find_users_model(wanted, users_binary, layout, servers)):
        return found

    binary = ensure_installed(layout, users_binary, reporter)
    url = servers.enter_context(server.running(binary, layout.models, layout.log))
    api.load_in_background(url, starter.NAME)
    return LocalModel(f"{url}/v1", starter.NAME, is_starter=True)


def _find_users_model(
    wanted: str | None, binary: str | None, layout: Layout, servers: ExitStack
) -> LocalModel | None:
    users_url = configured_url()
    if found := _pick(wanted, users_url):
        return found

    store = Path(os.getenv("OLLAMA_MODELS") or Path.home() / ".ollama" / "models")
    if binary and any(store.glob("manifests/*")):
        with ExitStack() as trial:
            url = trial.enter_context(server.running(binary, store, layout.log))
            if found := _pick(wanted, url):
                servers.push(trial.pop_all())
                return found

    if wanted:
        raise UsageError(
            f"The model {wanted!r} needs Ollama, and none answers at {users_url}. Start Ollama "
            f"and run `ollama pull {wanted}`, or name no model to use the starter model."
        )
    return None


def _pick(wanted: str | None, url: str) -> LocalModel | None:
    if (models := api.list_models(url)) is None:
        return None
    if wanted:
        fitting = (model for model in models if _same_model(wanted, model.name))
    else:
        on_this_server = (model for model in models if not model.is_cloud)
        fitting = (model for model in on_this_server if api.calls_tools(url, model.name))
    if chosen := next(fitting, None):
        return LocalModel(f"{url}/v1", chosen.name, is_starter=False)
    if wanted:
        hint = suggest(wanted, (model.name for model in models))
        raise UsageError(
            f"{wanted!r} is not among your Ollama's models. {hint} "
            f"To fetch it, run `ollama pull {wanted}`."
        )
    return None


def _same_model(one: str, other: str) -> bool:
    return one.lower().removesuffix(":latest") == other.lower().removesuffix(":latest")
