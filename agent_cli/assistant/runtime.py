"""The limits of a call."""

from typing import Any

from agent_cli.config.settings import Settings
from agent_cli.tooling.runner import Limits
from agent_cli.util.text import CHARACTERS_PER_TOKEN

Runtime = Any
_SHARE_OF_WINDOW_FOR_A_RESULT = 0.25
_MIN_RESULT_BYTES = 1000


def call_limits(settings: Settings, window: int | None) -> Limits:
    """A call's limits. A result may fill only a part of the model's context window."""
    limit = settings.tools.max_result_bytes
    if window:
        limit = min(limit, int(window * CHARACTERS_PER_TOKEN * _SHARE_OF_WINDOW_FOR_A_RESULT))
    return Limits(timeout=settings.tools.tool_timeout, result_bytes=max(limit, _MIN_RESULT_BYTES))
