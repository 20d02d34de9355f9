"""Adds a turn's events up to its result, and holds them against the budget."""

from agent_cli import events
from agent_cli.config.settings import Settings
from agent_cli.core.setup import StopError
from agent_cli.events import Event, Result, Status, Usage
from agent_cli.messages import Json


class Tally:
    def __init__(self) -> None:
        self.usage = Usage()
        self.steps = 0
        self._text: list[str] = []
        self._reasoning: list[list[str]] = []
        self._calls: list[Json] = []

    @property
    def text(self) -> str:
        """What the model has said in this step."""
        return "".join(self._text)

    def add(self, event: Event) -> None:
        match event:
            case events.Text():
                self._text.append(event.text)
            case events.Reasoning():
                self._reasoning[-1].append(event.text)
            case events.Step():
                self.steps, self._text = event.number, []
                self._reasoning.append([])
            case events.Retry():
                self._text, self._reasoning[-1:] = [], [[]]
            case events.Replied(usage=usage) | events.Subagent(event=events.Replied(usage=usage)):
                self.usage += usage
            case events.ToolCall():
                self._text = []
                self._calls.append(vars(event) | {"result": None, "status": "interrupted"})
            case events.ToolResult():
                call = next(call for call in reversed(self._calls) if call["id"] == event.id)
                call |= {"result": event.result, "status": event.status}

    def check_budget(self, settings: Settings) -> None:
        """Raises StopError if another request would go past a budget, or might."""
        if not self.steps:
            return
        usage = self.usage
        tokens = usage.input_tokens and usage.input_tokens + (usage.output_tokens or 0)
        budgets = [
            ("--max-total-tokens", settings.max_total_tokens, tokens, "{:,} tokens"),
            ("--max-cost", settings.max_cost, usage.cost, "${:g}"),
        ]
        for flag, limit, spent, amount in budgets:
            if limit and spent is None:
                raise StopError(
                    "budget",
                    f"Stopped, because {flag} cannot be kept: the endpoint reports no token "
                    "counts, or the profile sets no price_input and price_output.",
                )
            if limit and spent and spent >= limit:
                used, allowed = amount.format(spent), amount.format(limit)
                raise StopError(
                    "budget", f"Stopped after {used} of {allowed}. Raise {flag} to go further."
                )

    def result(self, status: Status, model: str, error: str | None = None) -> Result:
        return Result(
            status=status,
            answer=self.text,
            reasoning="\n\n".join(filter(None, map("".join, self._reasoning))),
            steps=self.steps,
            tool_calls=self._calls,
            usage=self.usage,
            model=model,
            error={"message": error} if error else None,
        )
