"""From flags to the objects that do the work."""

import logging
import re
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path

from agent_cli.assistant.attachments import as_text, read_bytes
from agent_cli.assistant.connector import Connector, Ready
from agent_cli.assistant.store.journal import Journal
from agent_cli.cli.options import ToolOptions, TurnOptions, Where
from agent_cli.config.file import Config
from agent_cli.config.resolve import Choice
from agent_cli.config.settings import Settings, reasoning_value
from agent_cli.errors import UsageError
from agent_cli.frontends.setup_reporter import SetupReporter
from agent_cli.frontends.streams import Streams
from agent_cli.text import well_formed
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.toolset import ConfiguredToolset, Toolset

Warn = Callable[[str], None]
_SETTINGS = {field.name for field in fields(Settings)}


def refuse_together(**flags: object) -> None:
    given = [f"--{name.strip('_').replace('_', '-')}" for name, value in flags.items() if value]
    if len(given) > 1:
        raise UsageError(f"{given[0]} and {given[1]} cannot be used together. Drop one.")


def choice_from(
    where: Where, tools: ToolOptions | None = None, turn: TurnOptions | None = None
) -> Choice:
    tools, turn = tools or ToolOptions(), turn or TurnOptions()
    flags = vars(where) | vars(tools) | vars(turn)
    overrides = {
        key: well_formed(value) if isinstance(value, str) else value
        for key, value in flags.items()
        if key in _SETTINGS and value is not None
    }
    refuse_together(system=turn.system, system_file=turn.system_file)
    for adding in ("tools", "toolbox", "mcp", "openapi", "sqlite", "subagents"):
        refuse_together(no_tools=tools.no_tools, **{adding: flags[adding]})
    if turn.system_file:
        overrides["system"] = as_text(read_bytes(turn.system_file), turn.system_file).strip()
    if turn.reasoning:
        overrides["reasoning"] = reasoning_value(turn.reasoning)
    if tools.tools:
        overrides["tools"] = [str(Path(path).expanduser().absolute()) for path in tools.tools]
    if tools.no_tools:
        overrides["subagents"] = False
    return Choice(where.profile, overrides)


def open_journal(turn: TurnOptions, warn: Warn) -> Journal:
    refuse_together(continue_=turn.continue_, resume=turn.resume)
    if turn.continue_ or turn.resume is not None:
        return Journal.resume(turn.resume, not turn.no_save, warn)
    return Journal(not turn.no_save, warn)


def toolset_from(config: Config, options: ToolOptions, warn: Warn) -> Toolset:
    if options.no_tools:
        return Toolset()
    entries = [
        SourceConfig(kind, _name_of(place, kind), place, Path.cwd())
        for kind, places in (("openapi", options.openapi), ("sqlite", options.sqlite))
        for place in places or []
    ]
    for path in options.mcp or []:
        from agent_cli.tooling.sources.mcp import read_servers

        entries += read_servers(Path(path).expanduser().absolute())
    # A file of servers is like the config: one that fails costs only its own tools.
    entries = [replace(entry, required=entry.kind != "mcp") for entry in entries]
    return ConfiguredToolset(config, warn, entries)


def prepare(connector: Connector, choice: Choice, streams: Streams, *, yes: bool = False) -> Ready:
    return connector.prepare(choice, SetupReporter(streams.err, None if yes else streams.keyboard))


def log_wire(show: Warn) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(f"debug: {record.getMessage()}")

    log = logging.getLogger("agent_cli.wire")
    log.addHandler(Handler())
    log.setLevel(logging.DEBUG)
    log.propagate = False


def _name_of(place: str, kind: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", Path(place).stem).strip("_")
    return stem if stem[:1].isalpha() else kind
