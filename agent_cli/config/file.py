"""Reads the user's config.toml, and reads and writes config.auto.toml."""

import tomllib
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cache
from pathlib import Path

from agent_cli.config.settings import CHAT_KEYS, ChatSettings
from agent_cli.config.source_kinds import (
    SOURCE_KINDS,
    SourceTables,
    refuse_stored_keys,
    take_sources,
)
from agent_cli.config.validation import parse_settings, parse_table
from agent_cli.errors import UsageError
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest

_SAVED_HEADER = "# Written by agent. Comments here are not kept.\n\n"


@quick_dataclass
class Config:
    """The user's config. A profile stays a table, since only the keys that it sets override."""

    default_profile: str | None = None
    profiles: dict[str, Json] = field(default_factory=dict)
    providers: dict[str, Json] = field(default_factory=dict)
    chat: Json = field(default_factory=dict)
    sources: SourceTables = field(default_factory=dict)
    saved_rules: dict[str, list[str]] = field(default_factory=dict)
    """The rules that the user saved when asked for approval, by the project's root."""

    @property
    def presets(self) -> dict[str, Json]:
        """The bundled providers, with the user's changes and additions."""
        bundled = _bundled_presets()
        return {
            name: _merged(bundled.get(name, {}), self.providers.get(name, {}))
            for name in bundled | self.providers
        }

    def preset(self, name: str, wire: str) -> Json:
        """A provider's preset as it is on this wire, with the user's changes."""
        general = dict(_bundled_presets().get(name, {}))
        for_wire = general.pop("wires", {}).get(wire, {})
        if wire != "chat":
            general = _without_chat_fields(general)
        return _merged(_merged(general, for_wire), self.providers.get(name, {}))


def load(environment: Environment | None = None) -> Config:
    """The user's config over the saved one. AGENT_CLI_PROFILE replaces the default profile."""
    saved = _read(paths.saved_config_file())
    own = _read(paths.config_file())
    from_variable = environment.variables.get("AGENT_CLI_PROFILE") if environment else None
    return replace(
        own,
        default_profile=from_variable or own.default_profile or saved.default_profile,
        profiles=saved.profiles | own.profiles,
        saved_rules=saved.saved_rules | own.saved_rules,
        sources=saved.sources | own.sources,
    )


def parse_sources(table: Json, path: Path) -> SourceTables:
    """Remove the tables of sources from a file's settings, and return them."""
    sources = take_sources(table, str(path))
    refuse_stored_keys(sources, str(path))
    return sources


def save_profile(name: str, table: Json, *, make_default: bool = False) -> Path:
    if name in _read(paths.config_file()).profiles:
        raise UsageError(
            f"The profile '{name}' is in {paths.config_file()}, which only you edit. "
            "Choose another name."
        )
    saved = _read(paths.saved_config_file())
    saved.profiles[name] = table
    return _save(replace(saved, default_profile=name) if make_default else saved)


def save_rules(root: Path, rules: Sequence[str]) -> Path:
    saved = _read(paths.saved_config_file())
    known = saved.saved_rules.get(str(root), [])
    saved.saved_rules[str(root)] = list(dict.fromkeys([*known, *rules]))
    return _save(saved)


def save_web_search(table: Json) -> Path:
    saved = _read(paths.saved_config_file())
    saved.sources.update(take_sources({"web_search": table}, "the answers"))
    return _save(saved)


def _save(config: Config) -> Path:
    import tomli_w

    path = paths.saved_config_file()
    table = {key: value for key, value in vars(config).items() if value}
    for kind, entries in table.pop("sources", {}).items():
        table[kind] = entries if SOURCE_KINDS[kind].has_names else entries[kind]
    try:
        paths.write_privately(path, _SAVED_HEADER + tomli_w.dumps(table))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Nothing was saved.") from None
    return path


def read_toml(path: Path) -> Json:
    """The file's table, which is empty if there is no such file."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Fix that line.") from None


def _read(path: Path) -> Config:
    table = read_toml(path)
    sources = parse_sources(table, path)
    known = [*SOURCE_KINDS, *vars(Config()).keys() - {"sources"}]
    if unknown := next((key for key in table if key not in known), None):
        raise UsageError(f"Unknown key '{unknown}' in {path}. {suggest(unknown, known)}")
    config = replace(parse_table(Config, table, str(path)), sources=sources)
    parse_table(ChatSettings, config.chat, f"[chat] of {path}")
    for name, profile in config.profiles.items():
        parse_settings(profile, f"[profiles.{name}] of {path}")
    for name, provider in config.providers.items():
        _check_provider(provider, f"[providers.{name}] of {path}")
    return config


def _check_provider(provider: Json, where: str) -> None:
    parse_settings({k: v for k, v in provider.items() if k != "models"}, where)
    rules = provider.get("models", {})
    if not isinstance(rules, dict):
        raise UsageError(f"'models' in {where} must be a table with one table for each model.")
    for pattern, rule in rules.items():
        parse_settings(rule, f"the model '{pattern}' in {where}")


def _merged(below: Json, above: Json) -> Json:
    rules = dict(below.get("models", {}))
    for pattern, rule in above.get("models", {}).items():
        rules[pattern] = rules.pop(pattern, {}) | rule
    return below | above | {"models": rules}


def _without_chat_fields(table: Json) -> Json:
    """Drop what suits only Chat Completions. An empty table stays: it means "no such switch"."""
    rules = {model: _without_chat_fields(rule) for model, rule in table.get("models", {}).items()}
    kept = {key: value for key, value in table.items() if key not in CHAT_KEYS or value == {}}
    return kept | {"models": rules} if rules else kept


@cache
def _bundled_presets() -> dict[str, Json]:
    return tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))
