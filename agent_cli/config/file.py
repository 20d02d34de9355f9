"""Reads config.toml, which is the user's, and reads and writes config.auto.toml."""

import tomllib
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from agent_cli.config import paths
from agent_cli.config.settings import ChatSettings, Settings
from agent_cli.config.validation import parse_table
from agent_cli.errors import UsageError
from agent_cli.messages import Json

_SAVED_HEADER = "# Written by `agent init` and /save. Comments here are not kept.\n\n"


@dataclass(frozen=True)
class Config:
    """Profiles and providers stay tables, because only the keys that they set may override."""

    default_profile: str | None = None
    profiles: dict[str, Json] = field(default_factory=dict)
    providers: dict[str, Json] = field(default_factory=dict)
    chat: Json = field(default_factory=dict)
    commands: Json = field(default_factory=dict)
    mcp: Json = field(default_factory=dict)
    openapi: Json = field(default_factory=dict)
    sqlite: Json = field(default_factory=dict)

    @property
    def presets(self) -> dict[str, Json]:
        """The bundled providers, with the user's changes and additions."""
        merged = dict(_bundled_presets())
        for name, own in self.providers.items():
            bundled = merged.get(name, {})
            merged[name] = bundled | own | {"models": _merged_rules(bundled, own)}
        return merged


def load() -> Config:
    saved, own = _read(paths.saved_config_file()), _read(paths.config_file())
    return replace(
        own,
        default_profile=own.default_profile or saved.default_profile,
        profiles=saved.profiles | own.profiles,
    )


def save_profile(name: str, table: Json, *, make_default: bool = False) -> Path:
    import tomli_w

    if name in _read(paths.config_file()).profiles:
        raise UsageError(
            f"The profile '{name}' is in {paths.config_file()}, which only you edit. "
            "Choose another name."
        )
    path = paths.saved_config_file()
    saved = {key: value for key, value in vars(_read(path)).items() if value}
    saved["profiles"] = saved.get("profiles", {}) | {name: table}
    if make_default:
        saved["default_profile"] = name
    try:
        paths.write_privately(path, _SAVED_HEADER + tomli_w.dumps(saved))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Nothing was saved.") from None
    return path


def _read(path: Path) -> Config:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return Config()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    config = parse_table(Config, table, str(path))
    parse_table(ChatSettings, config.chat, f"[chat] of {path}")
    for name, profile in config.profiles.items():
        parse_table(Settings, profile, f"[profiles.{name}] of {path}")
    for name, provider in config.providers.items():
        _check_provider(provider, f"[providers.{name}] of {path}")
    return config


def _check_provider(provider: Json, where: str) -> None:
    parse_table(Settings, {k: v for k, v in provider.items() if k != "models"}, where)
    if not isinstance(rules := provider.get("models", {}), dict):
        raise UsageError(f"'models' in {where} must be a table with one table for each model.")
    for pattern, rule in rules.items():
        parse_table(Settings, rule, f"the model '{pattern}' in {where}")


def _merged_rules(bundled: Json, own: Json) -> Json:
    rules = dict(bundled.get("models", {}))
    for pattern, rule in own.get("models", {}).items():
        rules[pattern] = rules.pop(pattern, {}) | rule
    return rules


@cache
def _bundled_presets() -> dict[str, Json]:
    return tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))
