"""Resolves the command of a stdio server, and finds the code that it runs.

A server runs outside the sandbox. So its program is never looked up where a sandboxed command can
write, and the code that its settings name is listed for the sandbox to make read-only.
"""

import os
import shutil
from collections.abc import Sequence
from dataclasses import field
from fnmatch import fnmatchcase
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.child import Program
from agent_cli.process.command_files import command_files
from agent_cli.process.programs import find_program, trusted_path, writable_directories
from agent_cli.sources.mcp.settings import ServerOptions, read_options
from agent_cli.system.environment import Environment
from agent_cli.system.paths import find_root
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

# Enough to run, and to reach the network as the user does. Anything else may be a credential.
_INHERITED_VARIABLES = (
    *("HOME", "LOGNAME", "USER", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_*", "XDG_*"),
    *("*_PROXY", "*_proxy", "SSL_CERT_*", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)


@quick_dataclass
class ServerCommand:
    """How a stdio server is started. It is resolved once, so a restart runs the same program."""

    program: Program = field(repr=False)
    warnings: list[str]
    skipped_program: str | None
    """A program of the same name that is earlier on PATH, but in a writable directory."""


def resolve_command(config: SourceConfig, options: ServerOptions) -> ServerCommand:
    """Raises AgentError if the program is not found."""
    environment = config.environment
    project_root = find_root(environment.cwd)
    writable = writable_directories(environment)
    cwd = config.path(options.cwd)
    variables = _inherited_variables(environment)
    variables["PATH"] = trusted_path(environment, writable)

    program, skipped_program = _find_program(config, options)
    argv = _argv(program, options, environment)

    files = command_files(argv, cwd, home=environment.home, variables=options.env)
    protected = _without_working_directory(files.code, environment)
    warnings = [
        f"{config.label} runs outside the sandbox and loads code from {path}, where "
        "commands can add some. Move the server to a directory of its own."
        for path in files.import_directories
        if path not in protected and path.is_relative_to(project_root)
    ]
    if "/" in options.command and program.parent in protected:
        # For a program such as `npx`, which needs the `node` beside it.
        variables["PATH"] = f"{variables['PATH']}{os.pathsep}{program.parent}"
    # The mark keeps `agent approvals` from deciding anything for the server.
    variables |= options.env | {"AGENT_CLI_IN_TOOL": "1"}
    return ServerCommand(Program(argv, variables, cwd), warnings, skipped_program)


def code_paths(config: SourceConfig) -> list[Path]:
    """The code that the server would run, even if its program or a variable is missing now."""
    options = read_options(config, missing_ok=True)
    if not options.command:
        return []
    try:
        program, _ = _find_program(config, options)
    except AgentError:
        program = Path(options.command)
    argv = _argv(program, options, config.environment)
    cwd = config.path(options.cwd)
    files = command_files(argv, cwd, home=config.environment.home, variables=options.env)
    return _without_working_directory(files.code, config.environment)


def _argv(program: Path, options: ServerOptions, environment: Environment) -> list[str]:
    return [str(program), *(_expand_home(argument, environment) for argument in options.args)]


def _without_working_directory(paths: Sequence[Path], environment: Environment) -> list[Path]:
    """Making all of the project read-only would leave the sandbox of no use."""
    return [path for path in paths if not environment.cwd.is_relative_to(path)]


def _find_program(config: SourceConfig, options: ServerOptions) -> tuple[Path, str | None]:
    """The program, and the one that was skipped for being in a writable directory, if any."""
    cwd = config.path(options.cwd)
    if "/" in options.command:
        return config.environment.path(options.command, cwd), None
    if "PATH" in options.env:
        return _find_on_own_path(config, options, cwd), None
    return _find_on_path(config, options.command, writable_directories(config.environment))


def _inherited_variables(environment: Environment) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.variables.items()
        if any(fnmatchcase(name, pattern) for pattern in _INHERITED_VARIABLES)
        and secrets.redact(value.strip()) != secrets.MASK
    }


def _find_on_path(
    config: SourceConfig, name: str, writable: Sequence[Path]
) -> tuple[Path, str | None]:
    program = find_program(name, config.environment, writable)
    first_on_path = find_program(name, config.environment, writable=())
    if program:
        return Path(program), first_on_path if first_on_path != program else None
    if first_on_path:
        raise AgentError(f"{config.label} cannot start.{explain_skipped(first_on_path)}")
    raise _not_found(config, name)


def _find_on_own_path(config: SourceConfig, options: ServerOptions, cwd: Path) -> Path:
    """Look on the PATH in the server's `env`, whose directories all count as its code."""
    directories = [str(cwd / entry) for entry in options.env["PATH"].split(os.pathsep)]
    program = shutil.which(options.command, path=os.pathsep.join(directories))
    if not program:
        raise _not_found(config, options.command)
    return Path(program)


def _not_found(config: SourceConfig, name: str) -> AgentError:
    return AgentError(
        f"{config.label} cannot start: there is no program named '{secrets.redact(name)}' on PATH. "
        "Install it or give its full path. In a table, its arguments go in 'args'."
    )


def explain_skipped(program: str) -> str:
    """Sentences to append to an error, about a program in a writable directory."""
    return (
        f" {program} was not used, because commands can write to its directory. "
        "To use it, give that path as the 'command'."
    )


def _expand_home(argument: str, environment: Environment) -> str:
    if argument == "~" or argument.startswith("~/"):
        return f"{environment.home}{argument[1:]}"
    return argument
