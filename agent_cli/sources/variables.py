"""Reads the environment variables that a source's settings name."""

import re
from collections.abc import Callable

from agent_cli.errors import AgentError, UsageError
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets

_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}")
# Masking every value would also blank paths and host names out of results.
_CREDENTIAL_NAME = re.compile(
    r"key|token|secret|pass|auth|cookie|credential|session|signature|jwt|(^|_)pat$", re.I
)
_USUAL_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")


def expand_variables(
    text: str,
    entry: SourceConfig,
    *,
    on_value: Callable[[str, str], None] | None = None,
    missing_ok: bool = False,
) -> str:
    """The text with each `${NAME}` and `${NAME:-default}` filled in.

    `on_value` gets the name and the value of each variable that is set, so that it can mask them.
    With `missing_ok`, a variable that has no value stays as it is written.
    """

    def look_up(match: re.Match[str]) -> str:
        name = match["name"]
        if name == "PWD":  # The inherited one may belong to the process, not this assistant.
            return str(entry.environment.cwd)
        if value := entry.environment.variables.get(name):
            if on_value:
                on_value(name, value)
            return value
        if match["default"] is not None:
            mask_if_credential(name, match["default"])
            return match["default"]
        if missing_ok:
            return match[0]
        raise AgentError(
            f"{entry.label} needs the environment variable {name}, which is empty or "
            "not set. Export it, or write another value in its place."
        )

    return _VARIABLE.sub(look_up, text)


def mask_if_credential(name: str, value: str) -> None:
    """Mask the value in all output from now on, if its name is that of a credential."""
    if _CREDENTIAL_NAME.search(name):
        secrets.protect(value)
        secrets.protect(value.strip().rpartition(" ")[2])  # The token of "Bearer TOKEN".


def read_secret(variable: str, setting: str, entry: SourceConfig) -> str:
    """The value of the variable that a setting such as `api_key_env` names. It is then masked."""
    variables = entry.environment.variables
    # People paste the secret itself here, and then it must not be quoted as a missing variable.
    if variable not in variables and not _USUAL_NAME.fullmatch(variable):
        raise UsageError(
            f"Fix '{setting}' in {entry.label}: give the name of a variable that is set, not a key."
        )
    value = variables.get(variable, "")
    if not value.strip():
        raise AgentError(f"{entry.label} needs a key or password. Export it as {variable}.")
    secrets.protect_variables([variable])
    secrets.protect(value)
    return value
