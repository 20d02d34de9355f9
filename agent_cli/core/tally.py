"""Builds a turn's result from its events."""

from dataclasses import dataclass, field
from typing import Any

from agent_cli import events
from agent_cli.events import Citation, Event, Result, Status
from agent_cli.messages import AssistantMessage
from agent_cli.util.json_values import Json
from agent_cli.util.secrets import redact

_UNFINISHED_CALL: Json = {"result": None, "status": "interrupted", "approved_by": None}


@dataclass
class _Step:
    """The pieces of text and of reasoning that one request has streamed."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    paused: bool = False


class Tally:
    """Adds up the text, the tool calls and the usage of one turn."""

    def __init__(self, earlier: Result | None = None) -> None:
        """`earlier` is the result with which the turn stopped to wait."""
        earlier = earlier or Result(status="waiting")
        self.data: Any = None
        """The answer as a value, once it fits the format that was asked for."""
        self.usage = earlier.usage
        self._steps = [_Step() for _ in range(earlier.steps)]
        self._earlier_reasoning = earlier.reasoning
        self._paused_text = ""
        self._calls = [dict(call) for call in earlier.tool_calls]
        self._latest_by_id = {call["id"]: call for call in self._calls}
        self._scripts: set[str] = set()
        self._citations = dict.fromkeys(earlier.citations)
        self._unapproved = dict.fromkeys(earlier.unapproved)
        self._warnings = dict.fromkeys(earlier.warnings)

    @property
    def steps(self) -> int:
        return len(self._steps)

    @property
    def text(self) -> str:
        """What the model has said in the current step."""
        return "".join(self._steps[-1].text) if self._steps else ""

    @property
    def answer(self) -> str:
        """That text, after the text of the paused replies that led up to it."""
        return redact(self._paused_text + self.text)

    def add(self, event: Event) -> None:  # noqa: C901
        match event:
            case events.Text():
                self._steps[-1].text.append(event.text)
            case events.Reasoning():
                self._steps[-1].reasoning.append(event.text)
            case events.Step():
                was_paused = bool(self._steps) and self._steps[-1].paused
                self._paused_text = self.answer if was_paused else ""
                self._steps.append(_Step())
            case events.Retry():
                self._steps[-1] = _Step()
            case events.ReplyEnd():
                self.usage += event.usage
            case events.Citations():
                self._citations |= dict.fromkeys(event.citations)
            case events.Notice(warning=True):
                self._warnings[event.message] = None
            case events.ToolCall():
                self._drop_text()  # Text that comes with a call is not the answer.
                self._add_call(event)
            case events.ToolResult():
                self._add_result(event)
                self._note_refusal(event)
            case events.Subagent():
                self._add_nested(event)

    def finish_step(self, reply: AssistantMessage) -> None:
        """Replace the streamed pieces by the whole reply, which tells answer from commentary."""
        self._steps[-1] = _Step([reply.text], [reply.reasoning], reply.paused)

    def result(self, status: Status, model: str, error: str) -> Result:
        reasoning = [self._earlier_reasoning, *("".join(step.reasoning) for step in self._steps)]
        return Result(
            status="unapproved" if status == "done" and self._unapproved else status,
            answer=self.answer,
            data=self.data,
            reasoning=redact("\n\n".join(filter(None, reasoning))),
            steps=self.steps,
            tool_calls=self._calls,
            usage=self.usage,
            model=model,
            error={"message": error} if error else None,
            warnings=list(self._warnings),
            citations=list[Citation](self._citations),
            unapproved=list(self._unapproved),
        )

    def _drop_text(self) -> None:
        self._paused_text = ""
        if self._steps:
            self._steps[-1].text.clear()

    def _add_call(self, event: events.ToolCall, **more: str) -> None:
        if event.display.is_script:
            self._scripts.add(event.id)
        else:
            self._scripts.discard(event.id)
        call: Json = vars(event) | more | _UNFINISHED_CALL | {"notes": [], "files": []}
        listed = self._latest_by_id.get(event.id)
        if listed and listed["status"] == "waiting":
            listed.update(call)
        else:
            self._calls.append(call)
            self._latest_by_id[event.id] = call

    def _add_result(self, event: events.ToolResult) -> None:
        self._latest_by_id[event.id].update(
            result=event.result,
            status=event.status,
            approved_by=event.approved_by,
            notes=event.notes,
            files=event.files,
        )

    def _note_refusal(self, event: events.ToolResult) -> None:
        if event.error_kind == "unapproved":
            self._unapproved[event.name] = None
        elif event.status == "waiting":  # What could not wait in a script is now called directly.
            self._unapproved.pop(event.name, None)

    def _add_nested(self, outer: events.Subagent) -> None:
        """A script's calls are listed. Of a subagent, only its usage and its refusals count."""
        event = outer.event
        if outer.id in self._scripts and isinstance(event, events.ToolCall):
            self._add_call(event, parent=outer.id)
        elif outer.id in self._scripts and isinstance(event, events.ToolResult):
            self._add_result(event)
        while isinstance(event, events.Subagent):
            event = event.event
        if isinstance(event, events.ReplyEnd):
            self.usage += event.usage
        elif isinstance(event, events.ToolResult):
            self._note_refusal(event)
        elif isinstance(event, events.Result):
            self._warnings |= dict.fromkeys(event.warnings)
