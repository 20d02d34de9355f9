"""Finds an endpoint's API key and headers, in environment variables or by running a command."""

import os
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
    import subprocess

    from agent_cli.process.programs import trusted_path

    try:
        words = _words(command)
        variables = {**environment.variables, "PATH": trusted_path(environment, writable)}
        if re.search(r"python[\d.]* (-\w+ )*-[cm]\b", " ".join(words)):
            # Such a command would import modules from the working directory.
            variables["PYTHONSAFEPATH"] = "1"
        finished = subprocess.run(
            [_program(words[0], environment, writable), *words[1:]],
            cwd=environment.cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8-sig",
            errors="replace",
            timeout=_COMMAND_TIMEOUT,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        cause = f"exited with status {error.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"did not end within {_COMMAND_TIMEOUT} s"
    except (OSError, ValueError, IndexError) as error:
        cause = f"could not start ({error})"
    else:
        if key := finished.stdout.partition("\n")[0].strip(_WHITESPACE):
            secrets.protect(key)
            return key
        cause = "printed no key"
    raise UsageError(f"api_key_command {cause}. Run it by hand to see why.")


def key_command_files(command: KeyCommand, environment: Environment) -> list[Path]:
    """Lists the existing files that a key command names, for the sandbox to make read-only.

    A script for a shell, as in `sh -c './token.sh | head -1'`, is searched too. A link is
    listed together with its target.
    """
    try:
        words = _words(command)
    except ValueError:
        return []  # Such a command cannot start.
    names = list(words)
    for word in words:
        quoted = re.findall(r"""["']([^"']+)["']""", word)
        names += quoted + re.split(r"""[\s;|&()<>`"'=]+""", word)
    files = []
    for name in filter(None, names):
        path = environment.path(name)
        if os.path.isfile(path):  # noqa: PTH113 - Path's raises for a name that is too long.
            files += [path, environment.real_path(name)]
    return list(dict.fromkeys(files))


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
