"""Adds a turn's events up to its result."""

from agent_cli import events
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
            case events.ReplyEnd(usage=usage) | events.Subagent(event=events.ReplyEnd(usage=usage)):
                self.usage += usage
            case events.ToolCall():
                self._text = []
                self._calls.append(vars(event) | {"result": None, "status": "interrupted"})
            case events.ToolResult():
                call = next(call for call in reversed(self._calls) if call["id"] == event.id)
                call |= {"result": event.result, "status": event.status}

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
