"""Reads the JSON file in which other clients list their servers."""

import json
from pathlib import Path

from agent_cli.errors import UsageError
from agent_cli.messages import Json
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.mcp.options import Unsupported, parse_options

# `trust` is not among them: another client may narrow it with keys that are not read here.
_KEYS = {"command", "args", "env", "cwd", "url", "headers", "tools", "start_timeout"}
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url"}
_TYPES = ("stdio", "local", "http", "streamable-http", "streamable_http", "streamableHttp")


def read_servers(path: Path) -> list[SourceConfig]:
    document = _read_json(path)
    servers = isinstance(document, dict) and document.get("mcpServers", document.get("servers"))
    if not isinstance(servers, dict):
        raise UsageError(f'{path} must hold an object such as {{"mcpServers": {{"NAME": ...}}}}.')
    entries = []
    for name, server in servers.items():
        where = f"the server '{name}' of {path}"
        if not isinstance(server, dict):
            raise UsageError(f"Write {where} as an object with a 'command' or a 'url'.")
        if not server.get("disabled"):
            entries.append(
                SourceConfig("mcp", name, _settings(server, where), path.absolute().parent)
            )
    return entries


def _read_json(path: Path) -> object:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise UsageError(
            f"Fix line {error.lineno} of {path}: {error.msg}. "
            "JSON takes no comments and no trailing commas."
        ) from None
    except (ValueError, RecursionError):
        raise UsageError(f"Cannot read {path}. Save it as plain JSON in UTF-8.") from None


def _settings(server: Json, where: str) -> Json | Unsupported:
    if (kind := server.get("type", "stdio")) not in _TYPES:
        return Unsupported(
            f"has the type '{kind}', but only stdio and streamable HTTP are supported. "
            'Use its streamable HTTP address with "type": "http", or set "disabled": true.'
        )
    renamed = {_SYNONYMS.get(key, key): value for key, value in server.items()}
    table = {key: value for key, value in renamed.items() if key in _KEYS and value is not None}
    # Some clients write an `env` for remote servers too, where it has no effect.
    if table.get("url"):
        table.pop("env", None)
    parse_options(table, where)  # Checked now, while a message can name the file.
    return table
