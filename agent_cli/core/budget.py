"""Limits on tokens and cost. They are checked between requests, so the last can go past them."""

from collections.abc import Callable

from agent_cli.config.settings import LoopSettings
from agent_cli.errors import AgentError
from agent_cli.events import Status, Usage


class StopError(AgentError):
    """Ends a turn without an answer."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status: Status = status


class Budget:
    def __init__(self, limits: LoopSettings, record: Callable[[str, Usage], None] | None) -> None:
        self._limits, self._record = limits, record
        self._tokens: int | None = 0
        self._cost: float | None = 0

    def spend(self, model: str, usage: Usage) -> None:
        """After one request that cannot be measured, the sum is unknown."""
        if self._record:
            self._record(model, usage)
        if self._tokens is not None:
            tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0)
            self._tokens = None if usage.input_tokens is None else self._tokens + tokens
        if self._cost is not None:
            self._cost = None if usage.cost is None else self._cost + usage.cost

    def check(self) -> None:
        """Raises StopError if a limit is reached, or cannot be measured."""
        limits = self._limits
        for flag, limit, used, amount in (
            ("--max-total-tokens", limits.max_total_tokens, self._tokens, "{:,} tokens".format),
            ("--max-cost", limits.max_cost, self._cost, "${:g}".format),
        ):
            if limit and used is None:
                raise StopError(
                    "budget_limit",
                    f"Stopped, because {flag} cannot be kept: the endpoint reports no token "
                    "counts, or the model has no known price. Set price_input and price_output.",
                )
            if limit and used and used >= limit:
                message = f"Stopped after {amount(used)} of {amount(limit)}. Raise {flag} to go on."
                raise StopError("budget_limit", message)
