"""Resolves the command of a stdio server, and finds the code that it runs.

A server runs outside the sandbox. So its program is never looked up where a sandboxed command can
write, and the code that its settings name is listed for the sandbox to make read-only.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import field
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.process.git import find_root
from agent_cli.process.programs import find_program, trusted_path
from agent_cli.sources.mcp.settings import ServerOptions, read_options
from agent_cli.sources.programs import SCRIPT_SUFFIXES, writable_directories
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

# Enough to run, and to reach the network as the user does. Anything else may be a credential.
_INHERITED_VARIABLES = (
    *("HOME", "LOGNAME", "USER", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_*", "XDG_*"),
    *("*_PROXY", "*_proxy", "SSL_CERT_*", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
_SEARCH_PATH_VARIABLES = ("PATH", "PYTHONPATH", "NODE_PATH")
_PROJECT_OPTIONS = ("--directory", "--project", "--prefix", "--from")
_NODE_FILES = ("node_modules", "package.json", ".npmrc")
# What each launcher loads from the directory that it runs in.
_LAUNCHER_FILES = {
    **dict.fromkeys(("node", "npx", "npm", "pnpm", "yarn", "bun", "bunx"), _NODE_FILES),
    "uv": (".venv", "pyproject.toml", "uv.toml", "uv.lock"),
    "uvx": ("uv.toml",),
}


@quick_dataclass
class ServerCommand:
    """How a stdio server is started. It is resolved once, so a restart runs the same program."""

    argv: list[str] = field(repr=False)
    cwd: Path
    variables: dict[str, str] = field(repr=False)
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

    found = _code_of(argv, options, cwd)
    protected = _without_working_directory(found, environment)
    warnings = [
        f"{config.label} runs outside the sandbox and loads code from {path}, where "
        "commands can add some. Move the server to a directory of its own."
        for path in found
        if path not in protected
        and path.is_relative_to(project_root)
        and _imports_from_directory(argv, options)
    ]
    if "/" in options.command and program.parent in protected:
        # For a program such as `npx`, which needs the `node` beside it.
        variables["PATH"] = f"{variables['PATH']}{os.pathsep}{program.parent}"
    return ServerCommand(argv, cwd, variables | options.env, warnings, skipped_program)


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
    found = _code_of(argv, options, config.path(options.cwd))
    return _without_working_directory(found, config.environment)


def _argv(program: Path, options: ServerOptions, environment: Environment) -> list[str]:
    return [str(program), *(_expand_home(argument, environment) for argument in options.args)]


def _code_of(argv: Sequence[str], options: ServerOptions, cwd: Path) -> list[Path]:
    program = Path(argv[0])
    found = list(_program_paths(program)) if program.is_absolute() else []
    found += _argument_paths(argv, cwd)
    found += _search_paths(options, cwd)
    return list(dict.fromkeys(_with_link_targets(found)))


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


def _program_paths(program: Path) -> Iterator[Path]:
    """The program with the directory that it is in, and its virtual environment if it has one."""
    yield from _script_paths(program)
    if os.path.lexists(program.parent.parent / "pyvenv.cfg"):
        yield program.parent.parent


def _script_paths(script: Path) -> Iterator[Path]:
    """The script, the directory from which it can import, and the packages that it is among."""
    for spelling in _with_link_targets([script]):
        yield spelling
        yield spelling.parent
        yield from (parent for parent in spelling.parents if parent.name == "node_modules")


def _argument_paths(argv: Sequence[str], cwd: Path) -> Iterator[Path]:
    """The code that the arguments name. Other files and directories are the server's data."""
    words = _words(argv)
    directories = [cwd]
    for option, value in pairwise(words):
        if option in _PROJECT_OPTIONS and os.path.isdir(cwd / value):  # noqa: PTH112
            directories.append(cwd / value)
            yield cwd / value
    for directory in directories:
        for previous, word in pairwise(words):
            if previous == "-m":
                yield from _module_paths(word, directory)
            elif _is_script(directory / word):
                yield from _program_paths(directory / word)
        for word in words:
            for name in _LAUNCHER_FILES.get(os.path.basename(word), ()):  # noqa: PTH119
                if os.path.lexists(directory / name):
                    yield directory / name


def _words(argv: Sequence[str]) -> list[str]:
    """The arguments, with `--option=value` and the command line after `sh -c` taken apart."""
    words = [argv[0]]
    for previous, argument in pairwise(argv):
        if previous == "-c":
            words += [word.strip("\"';") for word in argument.split()]
        elif argument.startswith("-"):
            words += argument.split("=", 1)
        else:
            words.append(argument)
    return words


def _is_script(path: Path) -> bool:
    # Unlike Path's, these functions do not raise for an argument that is too long for a name.
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    return path.suffix.lower() in SCRIPT_SUFFIXES or not path.suffix


def _module_paths(module: str, directory: Path) -> Iterator[Path]:
    """What `python -m MODULE` can load from the directory that it runs in."""
    yield directory
    package = module.partition(".")[0]
    for path in (directory / package, directory / f"{package}.py"):
        if os.path.lexists(path):
            yield path


def _search_paths(options: ServerOptions, cwd: Path) -> Iterator[Path]:
    for name in _SEARCH_PATH_VARIABLES:
        if value := options.env.get(name):
            yield from (cwd / entry for entry in value.split(os.pathsep))


def _imports_from_directory(argv: Sequence[str], options: ServerOptions) -> bool:
    """Whether a new file beside the server's code would run, as a Python module can."""
    is_python = any(word == "-m" or word.endswith(".py") for word in _words(argv))
    return is_python or any(name in options.env for name in _SEARCH_PATH_VARIABLES)


def _with_link_targets(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        yield Path(os.path.normpath(path))
        yield Path(os.path.realpath(path))
