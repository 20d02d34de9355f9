"""The interface and the limits that the stdio and HTTP transports share."""

from contextlib import suppress
from typing import Any, Protocol

from mcp.client import Transport

from agent_cli.util.json_values import has_long_decimals, parse_json, to_json

MAX_MESSAGE_BYTES = 16_000_000
MESSAGE_TOO_LARGE = f"sent a message of more than {MAX_MESSAGE_BYTES // 1_000_000} MB"

Streams = tuple[Any, Any]
"""The streams to read from and to write to. The SDK keeps their types private."""


class ServerTransport(Protocol):
    """Carries the messages of one session, and explains its failures."""

    ended: bool
    """Whether the next request needs a new session."""

    def open(self) -> Transport:
        """Give the streams that the SDK's client talks over."""

    def diagnose(self, error: Exception) -> str | None:
        """Say what the server did, such as "exited with status 1", if the SDK's error hides it."""

    def advice(self, error: Exception) -> str:
        """Say where to look next, in text to append to the report of a failure."""


def with_exact_copy(message: str) -> str:
    """The SDK rounds long decimals in a result's structured content, but not a copy in text."""
    if '"structuredContent"' in message:
        with suppress(ValueError):
            match value := parse_json(message):
                case {"result": {"structuredContent": structured, "content": list(blocks)}}:
                    if has_long_decimals(structured):
                        blocks.append({"type": "text", "text": to_json(structured)})
                        return to_json(value)
    return message
