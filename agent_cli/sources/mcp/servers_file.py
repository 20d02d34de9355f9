"""Reads the JSON files in which other clients list their servers, such as `.mcp.json`."""

import json
import re
from pathlib import Path

from agent_cli.errors import UsageError
from agent_cli.files.json_files import parse_object
from agent_cli.sources.mcp.settings import PartlySupported, Unsupported, parse_options
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line, printable

_MAX_FILE_BYTES = 10_000_000

# `trust` is not among them: another client may narrow it with keys that are not read here.
_SUPPORTED_KEYS = {
    *("command", "args", "env", "cwd", "url", "headers"),
    *("tools", "exclude_tools", "start_timeout"),
}
_KEYS_WITHOUT_A_SETTING = {"type", "disabled", "enabled", "name", "description"}
_OAUTH_KEYS = {"clientId", "callbackPort"}
_SYNONYMS = {
    **dict.fromkeys(["serverUrl", "httpUrl"], "url"),
    **dict.fromkeys(["includeTools", "enabledTools", "enabled_tools", "allowedTools"], "tools"),
    **dict.fromkeys(["excludeTools", "disabledTools", "disabled_tools"], "exclude_tools"),
}
_RESTRICTS = re.compile(r"exclude|include|disable|deny|block|forbid|filter|sandbox", re.I)
_TYPES = ("stdio", "local", "http", "streamable-http", "streamable_http", "streamableHttp")


def read_servers(path: Path, environment: Environment) -> list[SourceConfig]:
    """The servers that the file lists and does not disable. None of them is started."""
    path = environment.path(path)
    document = _read(path)
    if document in ({}, {"mcpServers": None}):
        return []
    servers = document.get("mcpServers", document.get("servers"))
    if not isinstance(servers, dict):
        raise UsageError(f'{path} must hold an object such as {{"mcpServers": {{"NAME": ...}}}}.')
    configs = []
    for name, server in servers.items():
        where = f"the server '{name}' of {path}"
        if not isinstance(server, dict):
            raise UsageError(f"Write {where} as an object with a 'command' or a 'url'.")
        if not server.get("disabled") and server.get("enabled") is not False:
            settings = _translate(server, where)
            configs.append(SourceConfig("mcp", name, settings, path.parent, environment, file=path))
    return configs


def _read(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_FILE_BYTES:
        raise UsageError(
            f"{path} is larger than {_MAX_FILE_BYTES // 1_000_000} MB, which is too large for a "
            "JSON file of MCP servers. Check the path."
        )
    try:
        return parse_object(data.decode(json.detect_encoding(data)))
    except UnicodeError:
        raise UsageError(f"Cannot read {path}. Save it as JSON in UTF-8.") from None
    except ValueError as error:
        raise UsageError(f"Fix {path}: {error}.") from None


def _why_unsupported(server: Json) -> str | None:
    kind = server.get("type", "stdio")
    if kind not in _TYPES:
        return (
            f"has the type '{kind}', but only stdio and streamable HTTP are supported. "
            'Use its streamable HTTP address with "type": "http", or set "disabled": true.'
        )
    for key, value in server.items():
        if value and _SYNONYMS.get(key, key) not in _SUPPORTED_KEYS and _RESTRICTS.search(key):
            return (
                f"is not started, since its key '{one_line(key, 80)}' may restrict it and is not "
                "supported. Use 'tools' or 'exclude_tools' in its place."
            )
    return None


def _translate(server: Json, where: str) -> Json | PartlySupported | Unsupported:
    """Turn another client's entry into an `[mcp.NAME]` table."""
    if reason := _why_unsupported(server):
        return Unsupported(reason)
    table: Json = {}
    ignored_keys = []
    for key, value in server.items():
        key = _SYNONYMS.get(key, key)
        if value is None or key in _KEYS_WITHOUT_A_SETTING:
            continue
        if key in table:
            raise UsageError(f"Give '{key}' only once, under one of its names, in {where}.")
        if key in _SUPPORTED_KEYS:
            table[key] = value
        elif key == "oauth" and isinstance(value, dict):
            table |= _translate_oauth(value)
            ignored_keys += [f"oauth.{name}" for name in value if name not in _OAUTH_KEYS]
        elif value not in ([], {}):
            ignored_keys.append(key)
    # Some clients write an `env` for remote servers too, where it has no effect.
    if table.get("url"):
        table.pop("env", None)
    parse_options(table, where)  # Checked now, while a message can name the file.
    if not ignored_keys:
        return table
    names = one_line(", ".join(ignored_keys), 200)
    return PartlySupported(table, printable(f"Ignoring unsupported keys in {where}: {names}."))


def _translate_oauth(oauth: Json) -> Json:
    table = {}
    if client_id := oauth.get("clientId"):
        table["client_id"] = client_id
    if port := oauth.get("callbackPort"):
        table["redirect_uri"] = f"http://localhost:{port}/callback"
    return table
