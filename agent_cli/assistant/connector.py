"""Turns a profile and its overrides into a client: finds the key and starts a local server."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, aclosing, nullcontext, suppress
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent_cli.config.cache import ModelInfo
from agent_cli.config.file import Config
from agent_cli.config.keys import Credentials, KeyFinder
from agent_cli.config.resolve import Overrides, model_rules, resolve
from agent_cli.config.settings import Endpoint, LlmSettings, ModelFacts, PriceTier, Settings
from agent_cli.errors import UsageError
from agent_cli.llm.client import Client, ModelClient
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root
from agent_cli.system.threads import in_thread
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli import local
    from agent_cli.llm.embeddings import Embedder
    from agent_cli.replay.messages import RunContext
    from agent_cli.replay.recording import Recorder, Replay

Reporting = AbstractContextManager["local.Reporter"]
_STARTER_NOTICE = (
    "This is the starter model: small, and often wrong. "
    "Run `agent init` to move to a gateway or a stronger Ollama model."
)


def _no_explanation() -> str:
    return ""


@quick_dataclass
class ResolvedModel:
    """A model's settings and credentials, which are all that a request to it needs."""

    overrides: Overrides
    settings: Settings
    credentials: Credentials = field(default_factory=Credentials)
    explain_outage: Callable[[], str] = _no_explanation
    """Says why the endpoint cannot be reached, or returns "" if that is not known."""

    @property
    def key(self) -> str | None:
        return self.credentials.key


class _NoDownloads:
    """The reporter for a run in which nobody could confirm or cancel a download."""

    def say(self, message: str) -> None:
        pass

    def confirm(self, question: str) -> bool:
        raise UsageError(
            "The local model is not installed. Fetch it with `agent doctor --provider local`."
        )

    def progress(self, label: str, done: int, total: int | None) -> None:
        pass


class Connector:
    """Resolves models and makes their clients. Closing it releases the local servers it used."""

    def __init__(
        self,
        config: Config,
        environment: Environment,
        inform: Callable[[str], None],
        recording: "Recorder | Replay | None" = None,
        api_key: str | None = None,
    ) -> None:
        """The caller saves a `recording`. `api_key` is for the first endpoint that is prepared."""
        self.config = config
        self._environment = environment
        self._inform = inform
        self._keys = KeyFinder(environment)
        self._api_key = api_key
        self._main_endpoint: Endpoint | None = None
        self._servers = ExitStack()
        self._local_models: dict[str, local.LocalModel] = {}
        self._recorder: Recorder | None = None
        self._replay: Replay | None = None
        if recording is not None:
            self._use_recording(recording)

    def close(self) -> None:
        self._servers.close()

    def prepare(self, overrides: Overrides, reporting: Reporting | None = None) -> ResolvedModel:
        """Resolves the model. It blocks while a key command runs or a local server starts."""
        settings = self._resolve(overrides)
        if self._replay:
            recorded = self._replay.settings_for(
                settings.llm.endpoint.plain_model, model_was_given="model" in overrides.values
            )
            return ResolvedModel(overrides, self._resolve(overrides.changed(**recorded)))
        explain_outage: Callable[[], str] = _no_explanation
        if settings.llm.endpoint.starts_server and not settings.llm.endpoint.base_url:
            served = self._serve(settings, reporting or nullcontext(_NoDownloads()))
            settings = self._resolve(overrides.changed(model=served.model))
            endpoint = replace(settings.llm.endpoint, base_url=served.base_url)
            settings = replace(settings, llm=replace(settings.llm, endpoint=endpoint))
            explain_outage = served.explain_failure
        credentials = self._credentials(settings)
        if notice := settings.llm.endpoint.notice:
            self._inform_once(notice)
        return ResolvedModel(overrides, settings, credentials, explain_outage)

    def client(self, resolved: ResolvedModel) -> Client:
        """Makes a client for the model. Its fallback is prepared only when it is needed."""

        async def connect_fallback() -> ModelClient:
            overrides = self._fallback_overrides(resolved)
            return _model_client(await in_thread(lambda: self.prepare(overrides)))

        if self._replay:
            return Client(self._replay.route(resolved.settings.llm, self._run_context(resolved)))
        record = None
        if self._recorder:
            record = partial(self._recorder.add, context=self._run_context(resolved))
        return Client(
            _model_client(resolved),
            fallback=connect_fallback if resolved.settings.fallback else None,
            record=record,
        )

    def embedder(self, resolved: ResolvedModel) -> "Embedder | None":
        """The embedding model of these settings, if they name one. The caller closes it."""
        model = resolved.settings.embedding_model
        profile = resolved.settings.embedding_profile
        if not model:
            return None
        from agent_cli.llm.embeddings import Embedder

        overrides = resolved.overrides.of_profile(profile).changed(model=model)
        if profile:
            self._resolve(overrides)  # A profile that is missing is refused before any request.

        async def connect() -> ModelClient:
            if profile:
                return _model_client(await in_thread(lambda: self.prepare(overrides)))
            return _model_client(_with_another_model(resolved, model))

        return Embedder(model, connect, self._replay or self._recorder)

    async def models(self, resolved: ResolvedModel) -> list[ModelInfo]:
        """Lists the endpoint's models, with gaps filled from the preset and the price list."""
        from agent_cli.llm.prices import base_facts

        async with aclosing(self.client(resolved)) as client:
            listed = await client.models()
        llm = resolved.settings.llm
        preset = self.config.preset(llm.endpoint.provider or "", llm.endpoint.wire)
        models = []
        for info in listed:
            known = base_facts(llm.quirks.price_list, info.id) | model_rules(preset, info.id)
            info = _fill_gaps(info, known)
            if llm.endpoint.free_model_warning and info.price_input == info.price_output == 0:
                info = replace(info, abilities=[*info.abilities, "may log"])
            models.append(info)
        return models

    def _resolve(self, overrides: Overrides) -> Settings:
        settings = resolve(self.config, overrides)
        if not self._has_stale_tiers(settings.llm):
            return settings
        facts = replace(settings.llm.facts, price_tiers=[])
        return replace(settings, llm=replace(settings.llm, facts=facts))

    def _has_stale_tiers(self, llm: LlmSettings) -> bool:
        """Says whether the price tiers come from a preset whose base prices were overridden."""
        if not llm.facts.price_tiers:
            return False
        preset = self.config.preset(llm.endpoint.provider or "", llm.endpoint.wire)
        rules = model_rules(preset, llm.endpoint.plain_model)
        if llm.facts.price_tiers != [PriceTier(**tier) for tier in rules.get("price_tiers", [])]:
            return False
        names = ("price_input", "price_output")
        return any(name in rules and rules[name] != getattr(llm.facts, name) for name in names)

    def _run_context(self, resolved: ResolvedModel) -> "RunContext":
        from agent_cli.replay.messages import RunContext

        is_default = resolved.settings.prompt.system is None
        return RunContext(
            self._environment.cwd,
            default_prompt=is_default,
            clears_results=resolved.settings.loop.clear_results,
        )

    def _use_recording(self, recording: "Recorder | Replay") -> None:
        from agent_cli.replay.recording import Replay

        if isinstance(recording, Replay):
            self._replay = recording
        else:
            self._recorder = recording

    def _credentials(self, settings: Settings) -> Credentials:
        endpoint = settings.llm.endpoint
        self._main_endpoint = self._main_endpoint or endpoint
        if self._api_key is not None and _uses_same_key(endpoint, self._main_endpoint):
            return self._keys.with_key(endpoint, self._api_key, "api_key")
        writable = self._writable_directories(settings) if endpoint.api_key_command else []
        return self._keys.find(endpoint, writable)

    def _writable_directories(self, settings: Settings) -> list[Path]:
        """Lists the directories where a sandboxed command, in any run, could leave a program."""
        environment = self._environment
        added = map(environment.real_path, settings.permissions.add_dir)
        directories = [environment.cwd, find_root(environment.cwd), *added]
        # The sandbox refuses a directory that holds the home directory.
        home = environment.home.resolve()
        return [directory for directory in directories if not home.is_relative_to(directory)]

    def _fallback_overrides(self, resolved: ResolvedModel) -> Overrides:
        name = str(resolved.settings.fallback)
        if name in self.config.profiles:
            return resolved.overrides.of_profile(name)
        return resolved.overrides.changed(model=name)

    def _serve(self, settings: Settings, reporting: Reporting) -> "local.LocalModel":
        from agent_cli import local

        model = settings.llm.endpoint.model
        if model not in self._local_models:
            with reporting as reporter:
                server = local.serve(
                    model or None,
                    reporter,
                    settings.local_idle_minutes,
                    environment=self._environment,
                    writable=self._writable_directories(settings),
                )
                served = self._servers.enter_context(server)
            self._local_models[model] = served
            self._local_models[served.model] = served
            if served.is_starter:
                self._inform(_STARTER_NOTICE)
        return self._local_models[model]

    def _inform_once(self, notice: str) -> None:
        """Shows a provider's notice, unless an earlier run has shown it."""
        marker = paths.data_dir() / "told" / f"{zlib.crc32(notice.encode()):08x}"
        with suppress(OSError):
            if marker.exists():
                return
            paths.write_privately(marker, notice)
        self._inform(notice)


def _with_another_model(resolved: ResolvedModel, model: str) -> ResolvedModel:
    """The same endpoint and key, without the first model's prices and limits."""
    llm = resolved.settings.llm
    llm = replace(llm, endpoint=replace(llm.endpoint, model=model), facts=ModelFacts())
    return replace(resolved, settings=replace(resolved.settings, llm=llm))


def _uses_same_key(endpoint: Endpoint, other: Endpoint) -> bool:
    return (
        endpoint.base_url == other.base_url
        and endpoint.api_key_env == other.api_key_env
        and endpoint.api_key_command == other.api_key_command
    )


def _fill_gaps(info: ModelInfo, known: Json) -> ModelInfo:
    gaps = {key: known[key] for key, value in vars(info).items() if value is None and key in known}
    if gaps.get("vision"):
        gaps["abilities"] = [*info.abilities, "vision"]
    return replace(info, **gaps)


def _model_client(resolved: ResolvedModel) -> ModelClient:
    from agent_cli.llm.connection import HttpSender  # It imports openai, which is slow.

    llm = resolved.settings.llm
    return ModelClient(llm, HttpSender(llm, resolved.credentials), resolved.explain_outage)
