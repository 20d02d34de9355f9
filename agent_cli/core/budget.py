"""Limits on tokens and cost. They are checked between requests, so the last can go past them."""

import math
from collections.abc import Callable

from agent_cli.config.settings import LoopSettings
from agent_cli.errors import AgentError
from agent_cli.events import CallProgress, Event, Reasoning, Status, Text, Usage
from agent_cli.util.option_names import option
from agent_cli.util.text import CHARACTERS_PER_TOKEN

_CAUSES_OF_NO_MEASURE = {
    "max_total_tokens": "a request ended without token counts. Drop the limit to go on.",
    "max_cost": (
        "the endpoint reports no token counts, or the model has no known price. "
        "Set price_input and price_output."
    ),
}


class StopError(AgentError):
    """Ends a turn without an answer, with a status other than "error"."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status: Status = status


class Budget:
    """Adds up what requests use. A sum is None once any request could not be measured."""

    def __init__(
        self,
        limits: LoopSettings,
        log_usage: Callable[[str, Usage], None] | None = None,
        parent: "Budget | None" = None,
    ) -> None:
        """What is spent counts against the `parent` too, whose limits also hold."""
        self._parent = parent
        self._limits = limits
        self._log_usage = log_usage
        self._tokens: int | None = 0
        self._cost: float | None = 0

    def spend(self, model: str, usage: Usage) -> None:
        if self._log_usage:
            self._log_usage(model, usage)
        self.count(usage)

    def count(self, usage: Usage) -> None:
        """Count what was spent, and has been logged already."""
        if self._parent:
            self._parent.count(usage)
        if self._tokens is None or usage.input_tokens is None:
            self._tokens = None
        else:
            self._tokens += usage.input_tokens + (usage.output_tokens or 0)
        if self._cost is None or usage.cost is None:
            self._cost = None
        else:
            self._cost += usage.cost

    def check(self) -> None:
        """Raise StopError if a limit is reached, or cannot be measured."""
        if self._parent:
            self._parent.check()
        _check("max_total_tokens", self._limits.max_total_tokens, self._tokens, "{:,} tokens")
        _check("max_cost", self._limits.max_cost, self._cost, "${:g}")


class Attempt:
    """Measures one reply as it streams. If it breaks off it is paid for, but no counts arrive."""

    def __init__(self) -> None:
        self._characters = 0
        self._call_characters = 0

    def add(self, event: Event) -> None:
        if isinstance(event, Text | Reasoning):
            self._characters += len(event.text)
        elif isinstance(event, CallProgress):
            self._call_characters = event.characters

    @property
    def output_tokens(self) -> int:
        return math.ceil((self._characters + self._call_characters) / CHARACTERS_PER_TOKEN)


def _check(setting: str, limit: float | None, used: float | None, amount_format: str) -> None:
    if not limit:
        return
    if used is None:
        cause = _CAUSES_OF_NO_MEASURE[setting]
        raise StopError(
            "budget_limit", f"Stopped, because {option(setting)} cannot be enforced: {cause}"
        )
    if used >= limit:
        spent = f"{amount_format.format(used)} of {amount_format.format(limit)}"
        raise StopError("budget_limit", f"Stopped after {spent}. Raise {option(setting)} to go on.")
