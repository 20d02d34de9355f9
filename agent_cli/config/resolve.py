"""Flags over profile over preset."""

import os
import re
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from agent_cli import secrets
from agent_cli.config import known_models, paths
from agent_cli.config.file import Config
from agent_cli.config.settings import Settings, Target
from agent_cli.config.validation import parse_table
from agent_cli.errors import UsageError
from agent_cli.messages import Json
from agent_cli.text import suggest

TARGET_KEYS = frozenset(field.name for field in fields(Target))
_ADDED_TO = ("toolbox", "tools", "allow")
_DEFAULT_PROVIDER = "local"
_BARE_PRESET = {"api_key_env": "AGENT_CLI_API_KEY", "api_key_optional": True}
_KEY_NEEDED = {"api_key_optional": False}


@dataclass(frozen=True)
class Choice:
    """What the user asked for, by flag, by slash command or in a script."""

    profile: str | None = None
    overrides: Json = field(default_factory=dict)

    def changed(self, **overrides: object) -> "Choice":
        return replace(self, overrides=self.overrides | overrides)

    def of_profile(self, name: str) -> "Choice":
        """Another profile, without the overrides that were meant for this one's endpoint."""
        return Choice(name, {k: v for k, v in self.overrides.items() if k not in TARGET_KEYS})

    def pinned(self, config: Config) -> "Choice":
        """Names the default profile, unless a flag has pointed away from it."""
        elsewhere = "provider" in self.overrides or "base_url" in self.overrides
        return self if elsewhere else replace(self, profile=self.profile_name(config))

    def profile_name(self, config: Config) -> str | None:
        return self.profile or os.environ.get("AGENT_CLI_PROFILE") or config.default_profile


def resolve(config: Config, choice: Choice) -> Settings:
    _protect_keys(*config.presets.values(), *config.profiles.values(), _BARE_PRESET)
    parse_table(Settings, choice.overrides, "the options")
    profile = _profile(config, choice)
    added = {key: choice.overrides[key] for key in _ADDED_TO if key in choice.overrides}
    own = profile | {k: v for k, v in choice.overrides.items() if k not in added}
    preset = _preset(config, own)
    own.pop("provider", None)
    general = {key: value for key, value in preset.items() if key != "models"}
    base = Settings(**general | own)
    listed = known_models.facts(base.base_url, base.plain_model)
    table = general | model_rules(preset, base.plain_model) | listed | own
    table |= {key: [*getattr(Settings(**table), key), *more] for key, more in added.items()}
    settings = parse_table(Settings, table, "the settings")
    _protect_keys(table)
    if settings.starts_server and not settings.base_url:
        return settings
    return replace(settings, base_url=checked_url(settings.base_url))


def model_rules(preset: Json, model: str) -> Json:
    """What a provider's preset sets for this model."""
    merged: Json = {}
    for patterns, rule in preset.get("models", {}).items():
        if any(fnmatchcase(model.lower(), pattern) for pattern in patterns.lower().split("|")):
            merged |= rule
    return merged


def as_profile(config: Config, choice: Choice) -> Json:
    """A table that resolves to the same settings as this choice."""
    settings = resolve(config, choice)
    table = _profile(config, choice) | {key: getattr(settings, key) for key in choice.overrides}
    if settings.provider:
        table["provider"] = settings.provider
    return {key: value for key, value in table.items() if value is not None}


def _profile(config: Config, choice: Choice) -> Json:
    if not (name := choice.profile_name(config)):
        return {}
    if name not in config.profiles:
        advice = suggest(name, config.profiles) if config.profiles else "Run `agent init`."
        raise UsageError(f"No profile named '{name}' is in {paths.config_file()}. {advice}")
    profile = dict(config.profiles[name])
    if "tools" in profile:
        profile["tools"] = [
            str(paths.config_dir() / Path(p).expanduser()) for p in profile["tools"]
        ]
    if not _points_elsewhere(config, profile, choice):
        return profile
    # The profile's key must not follow a flag to another host.
    kept = {key: value for key, value in profile.items() if key not in TARGET_KEYS}
    same_provider = choice.overrides.get("provider", profile.get("provider")) == profile.get(
        "provider"
    )
    if same_provider and "model" in profile:
        kept["model"] = profile["model"]
    return kept


def _points_elsewhere(config: Config, profile: Json, choice: Choice) -> bool:
    provider, url = choice.overrides.get("provider"), choice.overrides.get("base_url")
    if provider and str(provider).lower() != str(profile.get("provider")).lower():
        return True
    if not url or choice.profile:
        return False
    own_url = profile.get("base_url") or _preset(config, profile).get("base_url")
    return own_url is None or _origin(url) != _origin(own_url)


def _preset(config: Config, own: Json) -> Json:
    if own.get("base_url") and not own.get("provider"):
        return {} if "api_key_env" in own else _BARE_PRESET
    name, presets = own.get("provider") or _DEFAULT_PROVIDER, config.presets
    if name not in presets and (name := name.lower()) not in presets:
        raise UsageError(f"There is no provider named '{name}'. {suggest(name, presets)}")
    # A variable that the user names is one that they mean to be set.
    return presets[name] | {"provider": name} | (_KEY_NEEDED if "api_key_env" in own else {})


def _protect_keys(*tables: Json) -> None:
    for table in tables:
        secrets.protect_variables(table.get("headers_env", {}).values())
        secrets.protect_variables(filter(None, [table.get("api_key_env")]))


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(checked_url(url).lower())[:2]


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url := url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if re.search(r"//[^/]*@|[?&][\w-]*(key|token|secret)=", url, re.IGNORECASE):
        raise UsageError("base_url holds a password or key. Remove it, and use api_key_env.")
    if not usable or not url.isprintable() or " " in url:
        raise UsageError(f"base_url '{url}' is not an HTTP URL. Write it as https://HOST/v1.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return parts._replace(path=path, fragment="").geturl()
