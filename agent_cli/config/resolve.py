"""Resolves the settings: flags beat the agent, the project, the profile and the preset."""

import re
from collections.abc import Collection
from dataclasses import field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agent_cli.config import cache
from agent_cli.config.file import Config
from agent_cli.config.settings import CHAT_KEYS, DEFAULT_TOOLBOX, ENDPOINT_KEYS, Endpoint, Settings
from agent_cli.config.validation import parse_settings
from agent_cli.errors import UsageError
from agent_cli.system import paths
from agent_cli.util import secrets
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile

_ADDITIVE_KEYS = ("toolbox", "tools", "allow", "ask", "deny", "add_dir", "sandbox_env")
_PATH_KEYS = ("tools", "add_dir")
_CREDENTIAL_KEYS = ("api_key_env", "api_key_command", "headers", "headers_env")
_NOT_FOR_SUBAGENTS = ("system", "append_system", "only_tools", "tool_choice", "check")
_SERVER_KEYS = ("AGENT_CLI_SERVE_KEY", "AGENT_CLI_APPROVE_KEY")
_OLLAMAS_PORT = ":11434"
_GUARD_KEYS = ("mode", "plan", "sandbox")
_DEFAULT_PROVIDER = "local"
_PRESET_FOR_A_BARE_URL = {"api_key_env": "AGENT_CLI_API_KEY", "api_key_optional": True}
_RESERVED_BODY_FIELDS = (
    *("model", "messages", "input", "system", "instructions", "tools", "tool_choice", "stream"),
    *("functions", "function_call", "previous_response_id", "conversation"),
)


@quick_dataclass
class Overrides:
    """What beats the profile."""

    profile: str | None = None
    values: Json = field(default_factory=dict)
    """From flags, slash commands or the arguments of `Agent`."""
    project: Json = field(default_factory=dict)
    """From the project's config."""
    agent: "AgentFile | None" = None
    """It beats the project, and `values` beat it."""
    earlier_roots: tuple[str, ...] = ()
    """The projects in which a resumed conversation has been. Its rules still hold for them."""

    def changed(self, **values: object) -> "Overrides":
        return replace(self, values=self.values | values)

    def of_profile(self, name: str | None) -> "Overrides":
        """A copy for another profile, without what was meant for this one's endpoint."""
        agent = self.agent
        if agent:
            agent = replace(agent, profile=None, values=_without_endpoint(agent.values))
        values = _without_endpoint(self.values)
        project = _without_endpoint(self.project)
        return replace(self, profile=name, values=values, project=project, agent=agent)

    def keeping_guards_of(self, other: "Overrides") -> "Overrides":
        """A copy with the other's choice of the mode and of the sandbox."""
        guards = {key: other.values[key] for key in _GUARD_KEYS if key in other.values}
        return self.changed(**guards)

    def for_subagent(self, agent: "AgentFile") -> "Overrides":
        """A named subagent's overrides: its own settings, and the parent's where it has none."""
        inherited = self
        if agent.profile or _names_an_endpoint(agent.values):
            inherited = self.of_profile(None)
        own = with_paths_from(agent.path.parent, agent.values)
        parent_values = _without(inherited.values, _NOT_FOR_SUBAGENTS)
        # Its values must beat the parent's flags, so they move up, and leave its own layer empty.
        values = parent_values | own | _joined_lists(parent_values, own)
        parent_profile = inherited.agent.profile if inherited.agent else None
        agent = replace(agent, profile=agent.profile or parent_profile, values={})
        # The parent's agent, if it has one, sinks into the project's layer.
        below = _without(inherited.from_files, _NOT_FOR_SUBAGENTS)
        return Overrides(inherited.profile, values, below, agent)

    def profile_name(self, config: Config) -> str | None:
        agent_profile = self.agent.profile if self.agent else None
        return self.profile or agent_profile or config.default_profile

    @property
    def names_an_endpoint(self) -> bool:
        """Whether a flag says where to send, rather than leave that to a profile."""
        return _names_an_endpoint(self.values)

    @property
    def from_files(self) -> Json:
        """The agent's values laid over the project's."""
        if not self.agent:
            return self.project
        agent_values = with_paths_from(self.agent.path.parent, self.agent.values)
        if self.agent.profile and self.profile not in (None, self.agent.profile):
            agent_values = _without_endpoint(
                agent_values
            )  # Its model was meant for its own profile.
        laid = _lay_over(self.project, agent_values, names_a_profile=bool(self.agent.profile))
        return laid | _joined_lists(self.project, agent_values)

    @property
    def above_profile(self) -> Json:
        """The values laid over those from files, without the lists, which `_add_lists` joins."""
        laid = _lay_over(self.from_files, self.values, names_a_profile=bool(self.profile))
        return _without(laid, _ADDITIVE_KEYS)


def resolve(config: Config, overrides: Overrides) -> Settings:
    """The settings that count. Raises UsageError for an invalid one."""
    _protect_keys(*config.presets.values(), *config.profiles.values(), _PRESET_FOR_A_BARE_URL)
    secrets.protect_variables(_SERVER_KEYS)
    parse_settings(overrides.values, "the options")
    if overrides.profile_name(config) != config.default_profile:
        # A project's key is meant for the default profile's host, or for one that it names itself.
        overrides = _without_projects_key(overrides)
    user_settings = _profile(config, overrides) | overrides.above_profile
    explicit = _without(
        user_settings, ["provider"]
    )  # The preset has the provider's proper spelling.

    # The preset depends on the wire and the model, so those are found first.
    first_pass = _provider_wide(_preset(config, user_settings)) | explicit
    endpoint = parse_settings(first_pass, "the settings").llm.endpoint
    wire = _wire(config, endpoint, user_settings)
    preset = _preset(config, user_settings, wire)

    table = _provider_wide(preset) | model_rules(preset, endpoint.plain_model)
    table |= cache.listed_facts(endpoint.base_url, endpoint.listed_model)
    table |= _token_limits_that_fit(table, explicit.get("context_window"))
    table |= explicit | {"wire": wire}
    _protect_keys(table)
    _check_extra_body(table.get("extra_body", {}))
    if endpoint.base_url or not endpoint.starts_server:
        table["base_url"] = checked_url(endpoint.base_url)
    table = _add_lists(table, overrides.from_files, overrides.values)
    return parse_settings(table, "the settings")


def with_paths_from(base: Path, table: Json) -> Json:
    """A copy of the table, with its relative paths made absolute."""
    table = dict(table)
    for key in _PATH_KEYS:
        if isinstance(table.get(key), list | tuple):
            table[key] = [str(base / paths.expanded(path)) for path in table[key]]
    return table


def model_rules(preset: Json, model: str) -> Json:
    """What a provider's preset sets for this model."""
    merged: Json = {}
    for patterns, rule in preset.get("models", {}).items():
        if any(fnmatchcase(model.lower(), pattern) for pattern in patterns.lower().split("|")):
            merged |= rule
    return merged


def as_profile(config: Config, overrides: Overrides) -> Json:
    """A profile that gives the same settings as these overrides do outside any project."""
    overrides = replace(overrides, project={}, agent=None)
    table = _add_lists(_profile(config, overrides) | overrides.above_profile, overrides.values)
    table["provider"] = resolve(config, overrides).llm.endpoint.provider
    return {key: value for key, value in table.items() if value is not None}


def checked_url(url: str) -> str:
    """The base URL without a trailing slash or path of a wire. Raises UsageError."""
    url = url.strip()
    if re.search(r"//[^/]*@|[?&][\w-]*(key|token|secret)=", url, re.IGNORECASE):
        raise UsageError("base_url holds a password or key. Remove it, and use api_key_env.")
    if not _is_http_url(url):
        raise UsageError(f"base_url '{url}' is not an HTTP URL. Write it as https://HOST/v1.")
    parts = urlsplit(url)
    path = re.sub("/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    return parts._replace(path=path, fragment="").geturl()


def _is_http_url(url: str) -> bool:
    if not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _token_limits_that_fit(preset: Json, own_window: int | None) -> Json:
    """A preset's limits on the reply leave half of a small context to the prompt."""
    window = own_window or preset.get("context_window")
    if not window:
        return {}
    keys = preset.keys() & {"max_tokens", "max_tokens_floor"}
    return {key: min(preset[key], max(1, window // 2)) for key in keys}


def _without_projects_key(overrides: Overrides) -> Overrides:
    return replace(overrides, project=_without(overrides.project, _CREDENTIAL_KEYS))


def _check_extra_body(extra_body: Json) -> None:
    for name in _RESERVED_BODY_FIELDS:
        if name in extra_body:
            raise UsageError(
                f"extra_body cannot set '{name}', which agent fills in itself. Remove it."
            )


def _provider_wide(preset: Json) -> Json:
    """What a preset sets for every model and wire."""
    return _without(preset, ["models", "wires"])


def _wire(config: Config, endpoint: Endpoint, user_settings: Json) -> str:
    """The preset's wire, unless the user names one or sets what suits only Chat Completions."""
    provider = config.providers.get(endpoint.provider or "", {})
    written = provider | model_rules(provider, endpoint.plain_model) | user_settings
    implies_chat = written.keys() & {"base_url", *CHAT_KEYS}
    return str(written.get("wire", "chat" if implies_chat else endpoint.wire))


def _lay_over(below: Json, above: Json, *, names_a_profile: bool) -> Json:
    """Merge two layers, so that the key of one cannot go to the host of the other."""
    if _names_an_endpoint(below) and (names_a_profile or _names_an_endpoint(above)):
        below = _without_endpoint(below)
    elif _names_an_endpoint(above):
        below = _without(below, _CREDENTIAL_KEYS)
    return below | above


def _joined_lists(below: Json, above: Json) -> Json:
    """The lists that add up, for the keys that both layers have."""
    shared = below.keys() & above.keys() & set(_ADDITIVE_KEYS)
    return {key: [*below[key], *above[key]] for key in shared}


def _add_lists(table: Json, *layers: Json) -> Json:
    """A copy of the table, with the layers' rules, tools and directories added to its own."""
    table = dict(table)
    for layer in layers:
        for key in layer.keys() & _ADDITIVE_KEYS:
            below = table.get(key, DEFAULT_TOOLBOX if key == "toolbox" else ())
            table[key] = list(dict.fromkeys([*below, *layer[key]]))
    return table


def _without(table: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in table.items() if key not in keys}


def _without_endpoint(table: Json) -> Json:
    kept = _without(table, ENDPOINT_KEYS)
    if table.get("provider_tools") == []:  # To offer none is meant for every provider.
        kept["provider_tools"] = []
    return kept


def _names_an_endpoint(table: Json) -> bool:
    return "provider" in table or "base_url" in table


def _profile(config: Config, overrides: Overrides) -> Json:
    name = overrides.profile_name(config)
    if not name:
        return {}
    if name not in config.profiles:
        advice = suggest(name, config.profiles) if config.profiles else "Run `agent init`."
        raise UsageError(f"No profile named '{name}' is in {paths.config_file()}. {advice}")
    profile = with_paths_from(paths.config_dir(), config.profiles[name])
    if not _points_elsewhere(config, profile, overrides):
        return profile
    # The profile's key must not follow a flag to another host.
    kept = _without_endpoint(profile)
    provider = profile.get("provider")
    if overrides.above_profile.get("provider", provider) == provider and "model" in profile:
        kept["model"] = profile["model"]
    return kept


def _points_elsewhere(config: Config, profile: Json, overrides: Overrides) -> bool:
    """Whether the overrides send to another provider or host than the profile does."""
    provider = overrides.above_profile.get("provider")
    if provider and str(provider).lower() != str(profile.get("provider")).lower():
        return True
    url = overrides.above_profile.get("base_url")
    if not url or overrides.profile:  # A profile that a flag names keeps its key for any URL.
        return False
    profile_url = profile.get("base_url") or _preset(config, profile).get("base_url")
    return profile_url is None or _origin(url) != _origin(profile_url)


def _preset(config: Config, user_settings: Json, wire: str = "chat") -> Json:
    """The preset of the provider that the user's settings name."""
    if user_settings.get("base_url") and not user_settings.get("provider"):
        key = {} if "api_key_env" in user_settings else _PRESET_FOR_A_BARE_URL
        return key | {"cuts_long_prompts": _OLLAMAS_PORT in user_settings["base_url"]}
    name = user_settings.get("provider") or _DEFAULT_PROVIDER
    presets = config.presets
    if name not in presets:
        name = name.lower()
    if name not in presets:
        raise UsageError(f"There is no provider named '{name}'. {suggest(name, presets)}")
    preset = config.preset(name, wire) | {"provider": name}
    if "api_key_env" in user_settings:  # A variable that the user names is meant to be set.
        preset["api_key_optional"] = False
    return preset


def _protect_keys(*tables: Json) -> None:
    for table in tables:
        secrets.protect_variables(table.get("headers_env", {}).values())
        if table.get("api_key_env"):
            secrets.protect_variables([table["api_key_env"]])


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(checked_url(url).lower())[:2]
