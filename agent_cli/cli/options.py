"""Turns flags into the options of an assistant."""

import logging
from dataclasses import replace
from pathlib import Path

from agent_cli.assistant.attachments import as_text, read_bytes
from agent_cli.assistant.options import Options
from agent_cli.assistant.recordings import open_recording
from agent_cli.cli.flags import ConversationFlags, EndpointFlags, ToolFlags, TurnFlags
from agent_cli.config.resolve import Overrides, with_paths_from
from agent_cli.config.settings import OWNER_OF_KEY, reasoning_level
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import UsageError, Warn
from agent_cli.sources import source_at
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.text import fix_surrogates


def refuse_together(**flags: object) -> None:
    """Raise UsageError if more than one of these flags is given."""
    given = [f"--{name.strip('_').replace('_', '-')}" for name, value in flags.items() if value]
    if len(given) > 1:
        raise UsageError(f"{given[0]} and {given[1]} cannot be used together. Drop one.")


def options_from(
    endpoint: EndpointFlags,
    tools: ToolFlags | None = None,
    turn: TurnFlags | None = None,
    conversation: ConversationFlags | None = None,
    notify: Warn = print,
) -> Options:
    tools = tools or ToolFlags()
    turn = turn or TurnFlags()
    conversation = conversation or ConversationFlags()
    _check_combinations(tools, turn, conversation)
    if turn.debug:
        _show_debug_log(notify)
    environment = Environment.of_process()
    return Options(
        environment=environment,
        overrides=_overrides(endpoint, tools, turn, environment, notify),
        agent=tools.agent,
        variables=_variables(turn.var or []),
        approve_all=tools.yes,
        sources=_sources(tools, environment),
        configured_tools=not tools.no_tools,
        no_tools=tools.no_tools,
        use_project=not tools.no_project,
        recording=open_recording(turn.record, turn.replay, environment),
        save=not turn.no_save,
        checkpoints="none" if turn.no_save else "saved",
        name=conversation.name,
        resume=conversation.resume,
        latest=conversation.continue_,
        here=conversation.here,
        fork=conversation.fork,
        reset=conversation.reset,
    )


def answer_format_from(
    schema: str | None, notify: Warn, *, any_json: bool = False, code: bool = False
) -> AnswerFormat | None:
    """The format that --schema, --json-answer or --code asks for."""
    if schema is None and not (any_json or code):
        return None
    from agent_cli.assistant.answer_format import CodeAnswer, JsonAnswer
    from agent_cli.assistant.answer_schema import read_schema

    if schema is None:
        return JsonAnswer({}) if any_json else CodeAnswer()
    try:
        return read_schema(schema, notify, Path())
    except ValueError as error:
        raise UsageError(f"--schema {schema} is not a valid JSON Schema: {error}") from None


def _check_combinations(tools: ToolFlags, turn: TurnFlags, conversation: ConversationFlags) -> None:
    refuse_together(continue_=conversation.continue_, resume=conversation.resume)
    refuse_together(no_save=turn.no_save, name=conversation.name)
    refuse_together(record=turn.record, replay=turn.replay)
    refuse_together(system=turn.system, system_file=turn.system_file)
    refuse_together(no_tools=tools.no_tools, subagents=turn.subagents)
    refuse_together(no_save=turn.no_save, wait_for_approval=tools.wait_for_approval)
    adding = {"tools": tools.tools, "toolbox": tools.toolbox, "mcp": tools.mcp}
    for name, values in (adding | tools.source_places).items():
        refuse_together(no_tools=tools.no_tools, **{name: values})
    if turn.var and not tools.agent:
        raise UsageError("--var fills in the prompt of a named agent. Add --agent NAME.")
    if conversation.here and not conversation.continue_:
        raise UsageError("--here goes with --continue. Add that.")
    resumes = conversation.continue_ or conversation.resume is not None
    for name in ("fork", "reset"):
        if getattr(conversation, name) and not resumes:
            raise UsageError(f"--{name} needs a conversation. Add --continue or --resume ID.")


def _overrides(
    endpoint: EndpointFlags,
    tools: ToolFlags,
    turn: TurnFlags,
    environment: Environment,
    notify: Warn,
) -> Overrides:
    values = {}
    for key, value in (vars(endpoint) | vars(tools) | vars(turn)).items():
        if key in OWNER_OF_KEY and value is not None:
            values[key] = fix_surrogates(value) if isinstance(value, str) else value
    if turn.system_file:
        values["system"] = as_text(read_bytes(turn.system_file), turn.system_file, notify).strip()
    if turn.reasoning:
        values["reasoning"] = reasoning_level(turn.reasoning)
    if tools.no_tools:
        values |= {"subagents": False, "provider_tools": []}
    return Overrides(endpoint.profile, with_paths_from(environment.cwd, values))


def _variables(pairs: list[str]) -> dict[str, object]:
    variables: dict[str, object] = {}
    for pair in pairs:
        name, equals, value = fix_surrogates(pair).partition("=")
        if not (name and equals):
            raise UsageError(f"Write --var as NAME=VALUE, not as '{pair}'.")
        variables[name] = value
    return variables


def _sources(flags: ToolFlags, environment: Environment) -> list[SourceConfig]:
    sources = [
        source_at(kind, place, environment)
        for kind, places in flags.source_places.items()
        for place in places
    ]
    for path in flags.mcp or []:
        from agent_cli.sources.mcp import read_servers

        servers = read_servers(environment.path(path), environment)
        sources += [replace(server, required=True) for server in servers]
    _refuse_equal_names(sources)
    return sources


def _refuse_equal_names(sources: list[SourceConfig]) -> None:
    """The later one would replace the earlier, although the user asked for both."""
    by_label: dict[str, SourceConfig] = {}
    for source in sources:
        if source.kind != "mcp" and by_label.setdefault(source.label, source) != source:
            raise UsageError(
                f"Two values of --{source.kind} would both be named '{source.name}'. "
                f"Give them names of their own under [{source.kind}] in the config."
            )


def _show_debug_log(show: Warn) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(f"debug: {record.getMessage()}")

    for name in ("agent_cli.wire", "agent_cli.tools"):
        log = logging.getLogger(name)
        log.handlers = [Handler()]
        log.setLevel(logging.DEBUG)
        log.propagate = False
