"""The settings of one server."""

import shlex
from dataclasses import dataclass, field, replace

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, UsageError
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.mcp.variables import expand

_URL_STARTS = ("http://", "https://")


@dataclass(frozen=True)
class Options:
    # A port in `args` or `env` is often written as a number.
    __pydantic_config__ = {"coerce_numbers_to_str": True}  # noqa: RUF012

    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    tools: list[str] | None = None
    trust: bool | list[str] = False
    start_timeout: float = 30


@dataclass(frozen=True)
class Unsupported:
    """The value of an entry that is right for another client, but that this one cannot serve."""

    reason: str


def read_options(entry: SourceConfig) -> Options:
    if isinstance(entry.value, Unsupported):
        raise AgentError(f"{entry.label} {entry.value.reason}")
    table = _long_form(entry.value, entry.label) if isinstance(entry.value, str) else entry.value
    options = _expanded(parse_options(table, entry.label), entry.label)
    if not options.command and not options.url.lower().startswith(_URL_STARTS):
        raise UsageError(f"Give {entry.label} a 'command', or an http:// or https:// 'url'.")
    return options


def parse_options(table: object, where: str) -> Options:
    options = parse_table(Options, table, where)
    if bool(options.command) == bool(options.url):
        raise UsageError(f"Give {where} either a 'command' or a 'url'.")
    kind, strangers = ("url", ["args", "env", "cwd"]) if options.url else ("command", ["headers"])
    for key in strangers:
        if getattr(options, key):
            raise UsageError(f"Remove '{key}' from {where}: it does not go with '{kind}'.")
    if not options.start_timeout > 0:
        raise UsageError(f"Fix 'start_timeout' in {where}: give more than 0 seconds.")
    return options


def _long_form(text: str, where: str) -> dict[str, object]:
    if text.lower().startswith(_URL_STARTS):
        return {"url": text}
    try:
        command, *args = shlex.split(text) or [""]
    except ValueError as error:
        raise UsageError(f"Fix the command line of {where}: {error}.") from None
    return {"command": command, "args": args}


def _expanded(options: Options, where: str) -> Options:
    return replace(
        options,
        command=expand(options.command, where),
        args=[expand(argument, where) for argument in options.args],
        env={name: expand(value, where, name) for name, value in options.env.items()},
        cwd=expand(options.cwd, where),
        url=expand(options.url, where),
        headers={name: expand(value, where, name) for name, value in options.headers.items()},
    )
