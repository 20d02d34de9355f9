"""Limits on tokens and cost. They are checked between requests, so the last can go past them."""

from agent_cli.config.settings import Settings
from agent_cli.core.setup import StopError
from agent_cli.events import Usage


class Budget:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.spent: Usage | None = None

    def spend(self, usage: Usage) -> None:
        self.spent = (self.spent or Usage()) + usage

    def check(self) -> None:
        """Raises StopError if a limit is reached, or cannot be measured."""
        if not (spent := self.spent):
            return
        tokens = spent.input_tokens and spent.input_tokens + (spent.output_tokens or 0)
        limits = [
            ("--max-total-tokens", self._settings.max_total_tokens, tokens, "{:,} tokens".format),
            ("--max-cost", self._settings.max_cost, spent.cost, "${:g}".format),
        ]
        for flag, limit, used, amount in limits:
            if limit and used is None:
                raise StopError(
                    "budget_limit",
                    f"Stopped, because {flag} cannot be kept: the endpoint reports no token "
                    "counts, or the profile sets no price_input and price_output.",
                )
            if limit and used and used >= limit:
                message = f"Stopped after {amount(used)} of {amount(limit)}. Raise {flag} to go on."
                raise StopError("budget_limit", message)
