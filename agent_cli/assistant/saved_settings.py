"""The settings that a conversation keeps: what is saved, and how it comes back on a resume."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from agent_cli.assistant.agents import load_agent
from agent_cli.assistant.options import Options
from agent_cli.config.file import Config
from agent_cli.config.resolve import Overrides, with_paths_from
from agent_cli.config.settings import Settings
from agent_cli.errors import UsageError
from agent_cli.storage.records import SavedSettings, SavedSource
from agent_cli.system.paths import find_root
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json
from agent_cli.util.option_names import advice, option

# `allow` is in neither: an approval is for one run.
_TOOL_KEYS = ("toolbox", "tools", "only_tools", "sources", "tool_search", "subagents")
_BOUND_KEYS = (
    *("add_dir", "sandbox_network", "sandbox_env"),
    *("max_steps", "max_tokens", "max_total_tokens", "max_cost"),
    *("tool_timeout", "max_result_bytes"),
)
_ADDING_UP = ("toolbox", "tools", "deny", "ask", "add_dir", "sandbox_env")
_KEYS_THAT_MAY_HOLD_SECRETS = ("api_key", "args", "env", "headers")
_PASSWORD = re.compile(
    r"(?P<kept>://[^/:@\s]*):[^/]*(?=@)"  # user:password@host
    r"|[\w-]*(?:password|passwd|pwd|key|token|secret|signature)\s*=\s*(?:'(?:\\.|[^'])*'|[^&\s]*)&?",
    re.IGNORECASE,
)


def to_save(
    options: Options, settings: Settings, config: Config, switched_off: Collection[str]
) -> SavedSettings:
    """What a conversation with these options keeps, apart from its system prompt."""
    overrides = options.overrides
    endpoint = settings.llm.endpoint
    named = overrides.above_profile
    provider = named.get("provider")
    base_url = named.get("base_url")
    profile = overrides.profile if provider or base_url else overrides.profile_name(config)
    chosen = with_paths_from(options.environment.cwd, overrides.values)
    values = {key: chosen[key] for key in (*_TOOL_KEYS, *_BOUND_KEYS) if key in chosen}
    root = str(find_root(options.environment.cwd))
    return SavedSettings(
        profile=profile,
        provider=provider if profile or base_url else endpoint.provider,
        base_url=base_url,
        model=endpoint.model,
        wire=named.get("wire"),
        from_project=bool(base_url) and "base_url" not in overrides.values,
        projects_endpoint=_destination(overrides.project),
        agent=overrides.agent.reference if overrides.agent else None,
        values=values | _guards(overrides, settings),
        sources=tuple(map(_source_to_save, options.sources)),
        switched_off=tuple(sorted(switched_off)),
        configured_tools=options.configured_tools,
        served=options.served,
        roots=tuple(dict.fromkeys([*overrides.earlier_roots, root])),
    )


def restored(options: Options, saved: SavedSettings) -> Options:
    """The options laid over what a conversation has saved."""
    overrides = options.overrides
    if saved.agent and not overrides.agent:
        overrides = replace(overrides, agent=load_agent(saved.agent, options))
    overrides = _with_saved_endpoint(overrides, saved)
    if options.reset:
        return replace(options, overrides=overrides)
    values = dict(overrides.values)
    for key, value in saved.values.items():
        if key in _TOOL_KEYS and options.no_tools:
            continue
        if key in _ADDING_UP:
            values[key] = list(dict.fromkeys([*value, *values.get(key, [])]))
        else:
            values.setdefault(key, value)
    sources = [] if options.no_tools else list(_restored_sources(options, saved))
    return replace(
        options,
        overrides=replace(overrides, values=values, earlier_roots=saved.roots),
        sources=[*sources, *options.sources],
        configured_tools=options.configured_tools and saved.configured_tools,
        served=options.served or saved.served,
    )


def _guards(overrides: Overrides, settings: Settings) -> Json:
    """The guards in force, from wherever they came: a resume may have another profile or project.

    Those of the agent come back with the agent.
    """
    permissions = settings.permissions
    agents_own = overrides.agent.values if overrides.agent else {}
    guards: Json = {}
    for key, rules in (("deny", permissions.deny), ("ask", permissions.ask)):
        with_agent = set(agents_own.get(key, [])) - set(overrides.values.get(key, []))
        if kept := [rule for rule in rules if rule not in with_agent]:
            guards[key] = kept
    if permissions.sandbox:
        guards["sandbox"] = True
    return guards


def _with_saved_endpoint(overrides: Overrides, saved: SavedSettings) -> Overrides:
    """The overrides with the saved endpoint and model, unless they send elsewhere."""
    keys = ("provider", "base_url", "model", "wire")
    kept = {key: getattr(saved, key) for key in keys if getattr(saved, key) is not None}
    destination = _destination(kept)
    if overrides.names_an_endpoint and _destination(overrides.values) != destination:
        return overrides
    agent = overrides.agent
    if agent and agent.reference != saved.agent and agent.chooses_a_model:
        return overrides
    if overrides.profile not in (None, saved.profile):
        return overrides
    if not saved.profile and destination and destination == _destination(overrides.from_files):
        # The project goes on naming the endpoint, since its key would not follow a flag.
        kept = {key: value for key, value in kept.items() if key in ("model", "wire")}
    elif not overrides.names_an_endpoint:
        _check_unasked_endpoint(overrides, saved)
    return replace(overrides, profile=saved.profile, values=kept | overrides.values)


def _check_unasked_endpoint(overrides: Overrides, saved: SavedSettings) -> None:
    """Refuse to go where a project sent it that is not here, or to take this project elsewhere."""
    if saved.from_project:
        raise UsageError(
            f"This conversation went to {saved.base_url} by a project's config, which does not "
            f"count here. Resume it there, or choose a model with {option('profile')}."
        )
    wanted = _destination(overrides.project)
    is_unasked = saved.names_an_endpoint and not overrides.profile
    if is_unasked and wanted not in ("", saved.projects_endpoint):
        raise UsageError(
            f"This project's config sends to {wanted}, and the conversation went elsewhere. Start "
            f"a new one, or say where to send with {option('profile')} or {option('base_url')}."
        )


def _destination(table: Json) -> str:
    """The provider and the URL that a table of settings names, or "" if it names neither."""
    provider = table.get("provider") or ""
    base_url = table.get("base_url") or ""
    return f"{provider.lower()} {base_url.rstrip('/')}".strip()


def _source_to_save(source: SourceConfig) -> SavedSource:
    saved = SavedSource(source.kind, source.name, str(source.base))
    if source.file:
        return replace(saved, file=str(source.file))
    if isinstance(source.value, str):
        return replace(saved, value=_without_password(source.value))
    table = source.value
    if not isinstance(table, dict) or any(map(table.get, _KEYS_THAT_MAY_HOLD_SECRETS)):
        return saved
    return saved if _PASSWORD.search(str(table)) else replace(saved, value=table)


def _without_password(place: str) -> str:
    """A URL or a connection string, without its password or key."""
    return _PASSWORD.sub(lambda found: found["kept"] or "", place).rstrip("?& ")


def _restored_sources(options: Options, saved: SavedSettings) -> Iterator[SourceConfig]:
    given = {source.name for source in options.sources}
    for source in saved.sources:
        if source.name in given:
            continue
        if source.file:
            from agent_cli.sources.mcp import read_servers

            servers = read_servers(Path(source.file), options.environment)
            yield from (replace(s, required=True) for s in servers if s.name == source.name)
        elif source.value is None:
            raise UsageError(
                f"The conversation had the source '{source.name}', which was not saved because it "
                f"may hold a key. Give it again, or {reset_advice()}."
            )
        else:
            base = Path(source.base)
            yield SourceConfig(
                source.kind, source.name, source.value, base, options.environment, required=True
            )


def reset_advice() -> str:
    flag = advice(command="--reset", api="reset=True")
    return f"resume it with {flag}, which drops the settings that it had"
