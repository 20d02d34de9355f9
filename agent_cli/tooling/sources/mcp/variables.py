"""Fills `${VAR}` into a server's settings, and protects the credentials among them."""

import os
import re

from agent_cli import secrets
from agent_cli.errors import AgentError

_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}")
# Masking every value would also blank paths and host names out of results.
_CREDENTIAL_NAME = re.compile(r"key|token|secret|pass|auth|cookie|credential|(^|_)pat$", re.I)
_ASSIGNMENT = re.compile(r"([\w-]+)=([^&\s]+)")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


def expand(text: str, where: str, name: str = "") -> str:
    """The text with its variables filled in. `name` is that of the header or variable it sets."""

    def look_up(match: re.Match[str]) -> str:
        value = os.environ.get(match["name"]) or match["default"]
        if value is None:
            raise AgentError(
                f"{where} needs the environment variable {match['name']}, which is empty or "
                "not set. Export it, or write another value in its place."
            )
        _protect_if_credential(match["name"], value)
        return value

    text = _VARIABLE.sub(look_up, text)
    for key, value in [(name, text), *_ASSIGNMENT.findall(text)]:
        _protect_if_credential(key, value)
    for password in _URL_PASSWORD.findall(text):
        secrets.protect(password)
    return text


def _protect_if_credential(name: str, value: str) -> None:
    if _CREDENTIAL_NAME.search(name):
        secrets.protect(value)
        secrets.protect(value.strip().rpartition(" ")[2])  # The token of "Bearer TOKEN".
