"""`[commands.NAME]`: a program as a tool. A model's values never pass through a shell."""

import json
import os
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from agent_cli.config.validation import parse_table
from agent_cli.errors import AgentError, ToolError, UsageError
from agent_cli.process.programs import find_program, writable_directories
from agent_cli.tooling.context import current_call
from agent_cli.tooling.results import ToolResult
from agent_cli.tooling.shell import run_words
from agent_cli.tooling.source import Source, SourceConfig
from agent_cli.tooling.tool import Tool
from agent_cli.util import json_schema
from agent_cli.util.json_values import Json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import suggest

_PLACEHOLDER = re.compile(r"(?<!\{)\{([A-Za-z_]\w*)\}")
_PLACEHOLDER_OR_ESCAPE = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|" + _PLACEHOLDER.pattern)
_SCRIPT_CHARACTER = re.compile(r"""[\s'"`$;|<>()]""")
_SHELL_OPERATORS = {"|", "||", "&&", "<", ">", ">>", "2>&1"}
# A tool's time limit is longer than its command's, whose error holds the output so far.
_TIMEOUT_MARGIN_SECONDS = 5


@quick_dataclass
class CommandOptions:
    command: Annotated[list[str], Field(min_length=1)]
    description: str = ""
    parameters: dict[str, str | Json] = field(default_factory=dict)
    """A description stands for a string parameter; a table is its JSON Schema."""
    stdin: Literal["json"] | None = None
    cwd: str | None = None
    trust: bool = False
    sandbox: bool | None = None
    mutates: bool = True
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 60

    @property
    def is_sandboxed(self) -> bool:
        """Whether the sandbox, if it is on, confines the command.

        By default it confines one that runs without approval, because programs such as `make`
        and `pytest` run files that a sandboxed command can write.
        """
        return self.trust if self.sandbox is None else self.sandbox


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = _read_options(entry)
    properties = _parameter_schemas(options, f"[{entry.label}]")
    defaults = {
        name: schema["default"] for name, schema in properties.items() if "default" in schema
    }
    program = _find_program(options, entry)
    template = options.command[1:]
    cwd = _working_directory(options, entry)
    if not cwd.is_dir():
        raise AgentError(f"There is no directory {cwd}. Fix 'cwd' in [{entry.label}].")

    def argv(**arguments: Any) -> list[str]:
        unknown = sorted(arguments.keys() - properties.keys())
        if unknown:
            raise ToolError(f"Unknown argument '{unknown[0]}'. {suggest(unknown[0], properties)}")
        return [program, *_fill_placeholders(template, defaults | arguments)]

    async def run(**arguments: Any) -> ToolResult:
        stdin = to_json(defaults | arguments) + "\n" if options.stdin else None
        return await run_words(
            argv(**arguments), current_call(), stdin=stdin, timeout=options.timeout, cwd=cwd
        )

    required = [name for name in properties if name not in defaults]
    tool = Tool(
        name=entry.name,
        description=options.description or f"Run: {' '.join(options.command)}",
        parameters={"type": "object", "properties": properties, "required": required},
        function=run,
        confirm=not options.trust,
        preview=lambda **arguments: shlex.join(argv(**arguments)),
        timeout=options.timeout + _TIMEOUT_MARGIN_SECONDS,
        mutates=options.mutates,
        runs_program=options.is_sandboxed,
        source=entry.label,
    )
    yield Source(tools=[tool], summary=tool.description)


def code_paths(entry: SourceConfig) -> list[Path]:
    """What the command runs. A program that is named by its path counts even if it is missing."""
    from agent_cli.process.command_files import SCRIPT_SUFFIXES, command_files

    options = _read_options(entry)
    program, *arguments = options.command
    if "/" in program:
        program = str(entry.path(program).absolute())
    with suppress(AgentError):
        program = _find_program(options, entry)
    cwd = _working_directory(options, entry)
    files = command_files([program, *arguments], cwd, home=entry.environment.home)
    if options.trust and not options.is_sandboxed:
        return files.code
    # Any other command is approved or confined, so work on the code beside its scripts can go on.
    beside = {path for path in files.code if path.suffix in SCRIPT_SUFFIXES and path.is_file()}
    return [path for path in files.code if path in files.scripts or path in beside]


def _working_directory(options: CommandOptions, entry: SourceConfig) -> Path:
    return entry.path(options.cwd) if options.cwd else entry.environment.cwd


def _read_options(entry: SourceConfig) -> CommandOptions:
    table = entry.table("command")
    where = f"[{entry.label}]"
    if isinstance(table, dict) and isinstance(table.get("command"), str):
        table = table | {"command": _split_command(table["command"], where)}
    return parse_table(CommandOptions, table, where)


def _split_command(line: str, where: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"Fix the command in {where}: {error}.") from None
    operators = [word for word in words if word in _SHELL_OPERATORS]
    if operators:
        raise UsageError(
            f"No shell runs the command in {where}, so '{operators[0]}' would not work. "
            "Move the line into a script, or give the command as a list."
        )
    return words


def _parameter_schemas(options: CommandOptions, where: str) -> dict[str, Json]:
    """The schema of each parameter. A placeholder that is not declared is a string."""
    placeholders = _placeholders(options.command, where)
    properties: dict[str, Json] = {name: {"type": "string"} for name in placeholders}
    for name, declared in options.parameters.items():
        if name not in placeholders and not options.stdin:
            raise UsageError(
                f"The parameter '{name}' in {where} is not used. "
                f'Put {{{name}}} in the command, or set stdin = "json".'
            )
        schema = {"description": declared} if isinstance(declared, str) else declared
        if not schema.keys() & {"enum", "anyOf", "oneOf"}:
            schema = {"type": "string"} | schema
        _check_schema(schema, f"'{name}' in {where}")
        properties[name] = schema
    return properties


def _check_schema(schema: Json, where: str) -> None:
    try:
        # TOML has values that JSON lacks, such as dates and nan.
        as_json = json.dumps(schema, allow_nan=False)
        find_problems = json_schema.checker(json.loads(as_json))
    except (TypeError, ValueError) as error:
        raise UsageError(f"Fix the JSON Schema of {where}: {error}") from None
    if "default" in schema and find_problems(schema["default"]):
        raise UsageError(f"The default of {where} does not fit its type. Fix either.")


def _placeholders(command: list[str], where: str) -> list[str]:
    if _PLACEHOLDER.search(command[0]):
        raise UsageError(f"The program in {where} cannot be a placeholder. Name it.")
    for item in command:
        found = _PLACEHOLDER.search(item)
        if found and _SCRIPT_CHARACTER.search(item):
            raise UsageError(
                f"{found[0]} in {where} is inside what looks like a script, where a value could "
                f"become code. Make it an item of its own, or write {{{found[0]}}} to keep it."
            )
    return [name for item in command for name in _PLACEHOLDER.findall(item)]


def _find_program(options: CommandOptions, entry: SourceConfig) -> str:
    """The program's absolute path. It is fixed now, so a later file on PATH cannot replace it."""
    name = options.command[0]
    advice = f"Install it, or fix [{entry.label}]."
    if "/" in name:
        path = entry.path(name).absolute()
        if not os.access(path, os.X_OK) or path.is_dir():
            raise AgentError(f"There is no executable at {path}. {advice}")
        return str(path)
    # Any other command is approved by its full path or confined, so it may use the project's venv.
    is_unguarded = options.trust and not options.is_sandboxed
    excluded = writable_directories(entry.environment) if is_unguarded else []
    program = find_program(name, entry.environment, excluded)
    if not program:
        place = "on the PATH outside the project" if excluded else "on the PATH"
        raise AgentError(f"There is no executable '{name}' {place}. {advice}")
    return program


def _fill_placeholders(template: list[str], values: Json) -> list[str]:
    def substitute(match: re.Match[str]) -> str:
        escaped_text, name = match.groups()
        return escaped_text or _to_word(values[name])

    words: list[str] = []
    for index, item in enumerate(template):
        placeholder = _PLACEHOLDER.fullmatch(item)
        if placeholder and isinstance(values[placeholder[1]], list):
            filled = [_to_word(element) for element in values[placeholder[1]]]
        else:
            filled = [_PLACEHOLDER_OR_ESCAPE.sub(substitute, item)]
        dash_is_safe = item.startswith("-") or "--" in template[:index]
        if not dash_is_safe and any(word.startswith("-") for word in filled):
            raise ToolError(
                f"The value for {item} starts with '-', so the program would take it for an "
                "option. Give another value; for a file, put ./ in front."
            )
        words += filled
    return words


def _to_word(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)
