"""What the two ways of reaching a server have in common."""

from typing import Any, Protocol

from mcp.client import Transport

LARGEST_MESSAGE = 16_000_000
TOO_LARGE = f"sent a message of more than {LARGEST_MESSAGE // 1_000_000} MB"

Streams = tuple[Any, Any]
"""To read from and to write to. The SDK keeps their types private."""


class Link(Protocol):
    def transport(self) -> Transport:
        """The streams that the SDK's client talks over."""

    def diagnose(self, error: Exception) -> str | None:
        """What the server did, as in "exited with status 1", if the SDK's error hides it."""

    def advice(self) -> str:
        """Where to look next, to follow the sentence that reports a failure."""
