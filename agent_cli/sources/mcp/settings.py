"""Reads and checks the settings of one server, and fills in their variables."""

import re
import shlex
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import urlsplit

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.variables import expand_variables, mask_if_credential
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass

_URL_SCHEMES = ("http://", "https://")
_STDIO_KEYS = ("args", "env", "cwd")
_LOGIN_KEYS = ("client_id", "client_secret", "issuer", "client_metadata_url", "redirect_uri")

_ASSIGNMENT = re.compile(r"([\w-]+)=([^&\s]+)")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


@dataclass(frozen=True, repr=False)
class ServerOptions:
    """The keys of an `[mcp.NAME]` table."""

    # A port in `args` or `env` is often written as a number.
    __pydantic_config__ = {"coerce_numbers_to_str": True}  # noqa: RUF012

    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    client_metadata_url: str = ""
    redirect_uri: str = ""
    tools: list[str] | None = None
    exclude_tools: list[str] = field(default_factory=list)
    trust: bool | list[str] = False
    literal: bool = False
    """Whether `${NAME}` in the other values is plain text, as in those that an editor sends."""
    start_timeout: float = 30


@quick_dataclass
class Unsupported:
    """A server from another client's file that this client cannot connect to."""

    reason: str


@quick_dataclass
class PartlySupported:
    """A server from another client's file, with keys that this client does not understand."""

    table: Json = field(repr=False)
    warning: str


def read_options(config: SourceConfig, *, missing_ok: bool = False) -> ServerOptions:
    """The server's options, with the variables of its own environment filled in."""
    options = _expand_options(parse_options(_table(config), config.label), config, missing_ok)
    if not options.command and not options.url.lower().startswith(_URL_SCHEMES):
        raise UsageError(f"Give {config.label} a 'command', or an http:// or https:// 'url'.")
    try:
        urlsplit(options.url).port  # noqa: B018 - Reading the port checks it.
    except ValueError:
        raise UsageError(f"Fix 'url' in {config.label}: it is not a valid URL.") from None
    return options


def parse_options(table: object, where: str) -> ServerOptions:
    """Check a table of settings, without filling in its variables."""
    options = parse_table(ServerOptions, table, where)
    if bool(options.command) == bool(options.url):
        raise UsageError(f"Give {where} either a 'command' or a 'url'.")
    if options.url:
        _reject_keys(options, _STDIO_KEYS, "it does not go with 'url'", where)
    else:
        _reject_keys(options, ("headers", *_LOGIN_KEYS), "it does not go with 'command'", where)
    if options.client_id:
        _reject_keys(options, ("client_metadata_url",), "it does not go with 'client_id'", where)
    else:
        _reject_keys(options, ("client_secret", "issuer"), "it needs a 'client_id'", where)
    if not options.start_timeout > 0:
        raise UsageError(f"Fix 'start_timeout' in {where}: give more than 0 seconds.")
    return options


def _reject_keys(options: ServerOptions, keys: tuple[str, ...], reason: str, where: str) -> None:
    for key in keys:
        if getattr(options, key):
            raise UsageError(f"Remove '{key}' from {where}: {reason}.")


def _table(config: SourceConfig) -> object:
    """The settings as a table. A string is short for a URL or a command line."""
    match config.value:
        case Unsupported(reason):
            raise AgentError(f"{config.label} {reason}")
        case PartlySupported(table):
            return table
        case str(url) if url.lower().startswith(_URL_SCHEMES):
            return {"url": url}
        case str(command_line):
            try:
                command, *args = shlex.split(command_line) or [""]
            except ValueError as error:
                raise UsageError(f"Fix the command line of {config.label}: {error}.") from None
            return {"command": command, "args": args}
    return config.value


def _expand_options(
    options: ServerOptions, config: SourceConfig, missing_ok: bool
) -> ServerOptions:
    expand = partial(_expand, config=config, missing_ok=missing_ok, literal=options.literal)
    return replace(
        options,
        command=expand(options.command),
        args=[expand(argument) for argument in options.args],
        env={name: expand(value, name) for name, value in options.env.items()},
        cwd=expand(options.cwd),
        url=expand(options.url),
        headers={name: expand(value, name) for name, value in options.headers.items()},
        client_id=expand(options.client_id),
        client_secret=expand(options.client_secret, "client_secret"),
        issuer=expand(options.issuer),
        client_metadata_url=expand(options.client_metadata_url),
        redirect_uri=expand(options.redirect_uri),
    )


def _expand(
    text: str, name: str = "", *, config: SourceConfig, missing_ok: bool, literal: bool
) -> str:
    """Fill in the variables of the text, and have the credentials in it masked from now on.

    `name` is that of the header, variable or setting that the text is the value of.
    """
    if not literal:
        text = expand_variables(text, config, on_value=mask_if_credential, missing_ok=missing_ok)
    mask_if_credential(name, text)
    for key, value in _ASSIGNMENT.findall(text):
        mask_if_credential(key, value)
    for password in _URL_PASSWORD.findall(text):
        secrets.protect(password)
    return text
