"""Finds the key for a target, in the environment or through a command."""

import os
import re
import shlex
import unicodedata
from functools import cache

from agent_cli import secrets
from agent_cli.config.settings import Target
from agent_cli.errors import UsageError

_COMMAND_SECONDS = 120


def key_source(target: Target) -> str:
    if target.api_key_command:
        return "the output of api_key_command"
    if target.headers_env and not os.getenv(target.api_key_env or ""):
        return " or ".join(target.headers_env.values())
    return target.api_key_env or "the variable that api_key_env names"


def find_key(target: Target) -> str | None:
    if command := target.api_key_command:
        key = _run(command if isinstance(command, str) else shlex.join(command))
    else:
        key = _read(target.api_key_env) if target.api_key_env else ""
    if not (key := key.strip(" \t\r\n")):
        if target.api_key_command:
            raise UsageError("api_key_command printed no key. Run it by hand to see why.")
        if target.api_key_env and not target.api_key_optional:
            name = target.api_key_env
            raise UsageError(f"{name} is not set. Put your key in it: export {name}=...")
        return None
    return _sendable(key, key_source(target))


def find_headers(target: Target) -> dict[str, str]:
    values = {
        name: os.getenv(variable, "").strip(" \t\r\n")
        for name, variable in target.headers_env.items()
    }
    return {
        name: _sendable(value, target.headers_env[name], " ")
        for name, value in values.items()
        if value
    }


def _sendable(key: str, source: str, lowest: str = "!") -> str:
    secrets.protect(key)
    for place, character in enumerate(key, 1):
        if not lowest <= character <= "~":
            name = unicodedata.name(character, "control character").lower()
            raise UsageError(
                f"The key in {source} has a {name} (U+{ord(character):04X}) at position "
                f"{place}, probably from pasting. Copy the key again as plain text."
            )
    return key


def _read(variable: str) -> str:
    # People paste the key itself here, and then it must not be quoted as a missing variable.
    if variable not in os.environ and not re.fullmatch("[A-Z_][A-Z0-9_]*", variable):
        raise UsageError("api_key_env takes the name of a variable, such as MY_KEY, not the key.")
    return os.environ.get(variable, "")


@cache
def _run(command: str) -> str:
    """The first line only: password managers put notes under the secret."""
    import subprocess

    try:
        return subprocess.run(
            shlex.split(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8-sig",
            errors="replace",
            timeout=_COMMAND_SECONDS,
            check=True,
        ).stdout.partition("\n")[0]
    except subprocess.CalledProcessError as error:
        cause = f"exited with status {error.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"did not end within {_COMMAND_SECONDS} s"
    except (OSError, ValueError, IndexError) as error:
        cause = f"could not start ({error})"
    raise UsageError(f"api_key_command {cause}. Run it by hand to see why.")
