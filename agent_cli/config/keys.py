"""Finds an endpoint's API key and headers, in environment variables or by running a command."""

import re
import shlex
import threading
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from pathlib import Path

from agent_cli.config.settings import Endpoint
from agent_cli.errors import UsageError
from agent_cli.system.environment import Environment
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

VARIABLE_NAME = re.compile("[A-Z_][A-Z0-9_]*")
_COMMAND_TIMEOUT = 120
_WHITESPACE = " \t\r\n"

KeyCommand = str | Sequence[str]


@quick_dataclass
class Credentials:
    """The key and the extra headers that go with every request to one endpoint."""

    key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    source: str = ""
    """Where the key came from, for messages."""
    renew: Callable[[], "Credentials"] | None = None
    """Runs the key command again, after the endpoint has rejected this key. It blocks."""


class KeyFinder:
    """Finds credentials in one environment, and remembers what each key command printed."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._printed: dict[str, str] = {}
        self._lock = threading.Lock()

    def find(self, endpoint: Endpoint, writable: Sequence[Path]) -> Credentials:
        """Returns the endpoint's credentials. It blocks while a key command runs.

        The command's program is not searched for in the `writable` directories.
        """
        if endpoint.api_key_command:
            return self._from_command(endpoint, endpoint.api_key_command, writable)
        return self.with_key(endpoint, self._from_variable(endpoint), key_source(endpoint))

    def with_key(
        self,
        endpoint: Endpoint,
        key: str,
        source: str,
        renew: Callable[[], Credentials] | None = None,
    ) -> Credentials:
        """Returns the endpoint's credentials for a key that is already known."""
        key = key.strip(_WHITESPACE)
        secrets.protect(key)
        _check_ascii(key, f"The key in {source}", allow_spaces=False)
        return Credentials(key or None, self._headers(endpoint, key), source, renew)

    def _from_command(
        self,
        endpoint: Endpoint,
        command: KeyCommand,
        writable: Sequence[Path],
        rejected: str | None = None,
    ) -> Credentials:
        with self._lock:
            key = self._printed.get(str(command))
            # If it differs from the rejected key, another request has renewed it already.
            if key is None or key == rejected:
                key = run_key_command(command, self._environment, writable)
                self._printed[str(command)] = key

        def renew() -> Credentials:
            return self._from_command(endpoint, command, writable, rejected=key)

        return self.with_key(endpoint, key, key_source(endpoint), renew)

    def _from_variable(self, endpoint: Endpoint) -> str:
        name = endpoint.api_key_env
        if not name:
            return ""
        variables = self._environment.variables
        # People paste the key itself here, and then it must not be quoted as a missing variable.
        if name not in variables and not VARIABLE_NAME.fullmatch(name):
            raise UsageError(
                "api_key_env takes the name of a variable, such as MY_KEY, not the key."
            )
        key = variables.get(name, "").strip(_WHITESPACE)
        if not key and not endpoint.api_key_optional:
            raise UsageError(f"{name} is not set. Put your key in it: export {name}=...")
        return key

    def _headers(self, endpoint: Endpoint, key: str) -> dict[str, str]:
        headers = {}
        for name, value in endpoint.headers.items():
            _check_ascii(name + value, f"The header {name}", allow_spaces=True)
            headers[name] = value.replace("{key}", key)
        for name, variable in endpoint.headers_env.items():
            value = self._environment.variables.get(variable, "").strip(_WHITESPACE)
            secrets.protect(value)
            _check_ascii(value, f"The key in {variable}", allow_spaces=True)
            headers[name] = value
        return headers


def key_source(endpoint: Endpoint) -> str:
    """Names the place that the endpoint's key is read from, for messages."""
    if endpoint.api_key_command:
        return "the output of api_key_command"
    if endpoint.api_key_env and not endpoint.api_key_optional:
        return endpoint.api_key_env
    variables = list(endpoint.headers_env.values())
    if endpoint.api_key_env:
        variables.append(endpoint.api_key_env)
    return " or ".join(variables) or "the variable that api_key_env names"


def run_key_command(command: KeyCommand, environment: Environment, writable: Sequence[Path]) -> str:
    """Returns the first line that a key command prints: password managers put notes under it.

    The command runs outside the sandbox, so neither it nor its children search `writable`
    for programs.
    """
    from agent_cli.process.child import Program, StartError
    from agent_cli.process.programs import trusted_path
    from agent_cli.process.run import run_blocking

    try:
        words = _words(command)
        variables = {**environment.variables, "PATH": trusted_path(environment, writable)}
        if re.search(r"python[\d.]* (-\w+ )*-[cm]\b", " ".join(words)):
            # Such a command would import modules from the working directory.
            variables["PYTHONSAFEPATH"] = "1"
        argv = [_program(words[0], environment, writable), *words[1:]]
        program = Program(argv, variables, environment.cwd, uses_terminal=True)
        finished = run_blocking(program, timeout=_COMMAND_TIMEOUT)
    except StartError as error:
        cause = f"could not start ({error.cause})"
    except (ValueError, IndexError) as error:
        cause = f"could not start ({error})"
    else:
        key = finished.stdout.decode("utf-8-sig", "replace").partition("\n")[0].strip(_WHITESPACE)
        if finished.exit_code is None:
            cause = f"did not end within {_COMMAND_TIMEOUT} s"
        elif finished.exit_code:
            cause = f"exited with status {finished.exit_code}"
        elif not key:
            cause = "printed no key"
        else:
            secrets.protect(key)
            return key
    raise UsageError(f"api_key_command {cause}. Run it by hand to see why.")


def key_command_files(command: KeyCommand, environment: Environment) -> list[Path]:
    """Lists what a key command runs or reads, for the sandbox to make read-only."""
    from agent_cli.process.command_files import command_files

    try:
        files = command_files(_words(command), environment.cwd, home=environment.home)
    except ValueError:
        return []  # Such a command cannot start.
    return list(dict.fromkeys([*files.named, *files.code]))


def _words(command: KeyCommand) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(command)


def _program(name: str, environment: Environment, writable: Sequence[Path]) -> str:
    from agent_cli.process.programs import find_program

    if "/" in name:
        return str(environment.path(name))
    if program := find_program(name, environment, writable):
        return program
    raise UsageError(
        f"api_key_command could not start: there is no '{name}' on PATH outside the project. "
        "Install it, or name it by its path."
    )


def _check_ascii(value: str, what: str, *, allow_spaces: bool) -> None:
    """Raises a UsageError if the value has a character that an HTTP header cannot carry."""
    lowest = " " if allow_spaces else "!"
    for position, character in enumerate(value, 1):
        if not lowest <= character <= "~":
            name = unicodedata.name(character, "control character").lower()
            raise UsageError(
                f"{what} has a {name} (U+{ord(character):04X}) at position {position}, "
                "probably from pasting. Copy it again as plain text."
            )
