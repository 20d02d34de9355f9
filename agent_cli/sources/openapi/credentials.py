"""Finds the user's key for an API, and puts it where an operation's security scheme wants it."""

import threading
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Self
from urllib.parse import quote, quote_plus

import httpx2

from agent_cli.config.keys import run_key_command
from agent_cli.errors import AgentError, UsageError
from agent_cli.process.programs import writable_directories
from agent_cli.sources.openapi.document import ApiDocument, SecurityScheme
from agent_cli.sources.openapi.options import ApiOptions
from agent_cli.sources.variables import read_secret
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass


class ApiKey:
    """One assistant's key for an API. After the API rejects it, it is read again."""

    def __init__(self, read: Callable[[], str], advice: str, label: str) -> None:
        self.advice = advice
        """What to do if the API rejects the key."""
        self._read = read
        self._label = label
        self._lock = threading.Lock()
        self._rejected: str | None = None
        self._value = self._read_and_check()

    @classmethod
    def find(cls, options: ApiOptions, entry: SourceConfig) -> Self | None:
        """The key that the options give, if any. It blocks while a key command runs."""
        if (value := options.api_key) is not None:
            return cls(lambda: value, "check api_key", entry.label)
        if variable := options.api_key_env:
            advice = f"check the key in {variable}"
            return cls(lambda: read_secret(variable, "api_key_env", entry), advice, entry.label)
        if not options.api_key_command:
            return None
        # Its relative paths start from the config's directory, as all others in the table do.
        environment = replace(entry.environment, cwd=entry.base)
        writable = writable_directories(entry.environment)

        def run_command() -> str:
            try:
                return run_key_command(options.api_key_command, environment, writable)
            except UsageError as error:  # Like a missing variable, it disables only this API.
                raise AgentError(f"{entry.label}: {error}") from None

        advice = "the key may have expired, so the next call runs api_key_command again"
        return cls(run_command, advice, entry.label)

    def current(self) -> str:
        """The key to send now. It blocks while a key command runs again."""
        with self._lock:
            if self._rejected == self._value:
                self._value = self._read_and_check()
                self._rejected = None
            return self._value

    def mark_rejected(self, value: str) -> None:
        self._rejected = value

    def _read_and_check(self) -> str:
        key = self._read().strip()
        secrets.protect(key)
        if not (key and key.isascii() and key.isprintable()):
            raise AgentError(f"{self._label} cannot send its key: it must be one line of ASCII.")
        return key


@quick_dataclass
class KeyPlacement:
    """Where in a request the key goes. It holds no key, so assistants can share it."""

    location: Literal["header", "query", "cookie"]
    name: str
    scheme: str = ""
    """The word before the key, such as `Bearer`."""

    def apply(self, key: str, request: httpx2.Request) -> None:
        if self.location == "query":
            # An API may quote the URL that it was asked for.
            secrets.protect(quote(key, safe=""))
            secrets.protect(quote_plus(key))
            request.url = request.url.copy_set_param(self.name, key)
        elif self.location == "cookie":
            cookies = request.headers.get("Cookie", "").split("; ")
            others = [each for each in cookies if each and not each.startswith(f"{self.name}=")]
            request.headers["Cookie"] = "; ".join([*others, f"{self.name}={key}"])
        elif self.scheme == "Basic":
            encoded = b64encode(key.encode()).decode()
            secrets.protect(encoded)
            secrets.protect(key.partition(":")[2])
            request.headers[self.name] = f"Basic {encoded}"
        else:
            request.headers[self.name] = f"{self.scheme} {key}".lstrip()


def find_key_placement(security: list[Json] | None, document: ApiDocument) -> KeyPlacement | None:
    """Where the first of an operation's security schemes wants the key. None if it needs no key."""
    if security == []:
        return None
    schemes = document.follow(document.root.components.security_schemes, "the security schemes")
    required = [name for choice in security or () for name in choice if name in schemes]
    name = next(iter(required or schemes), None)
    if not name:
        return KeyPlacement("header", "Authorization", "Bearer")
    scheme = document.read(SecurityScheme, schemes[name], f"the security scheme {name}")
    if scheme.type == "apiKey":
        return KeyPlacement(scheme.location, scheme.name)
    if "basic" in (scheme.type, scheme.scheme.lower()):  # It is the type in Swagger 2.
        return KeyPlacement("header", "Authorization", "Basic")
    word = "Bearer" if scheme.scheme.lower() == "bearer" else scheme.scheme
    return KeyPlacement("header", "Authorization", word)
