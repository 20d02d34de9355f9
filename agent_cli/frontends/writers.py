"""What `agent ask` puts on standard output, and its plain report on standard error."""

from typing import TextIO

from agent_cli import events
from agent_cli.errors import AgentError
from agent_cli.events import Event, Result
from agent_cli.storage.records import now
from agent_cli.terminal import formatting
from agent_cli.terminal.streams import emit, emit_json, tell
from agent_cli.util.json_values import Json
from agent_cli.util.secrets import split_off_key_start
from agent_cli.util.text import one_line


class Writer:
    """The base class. It writes nothing, which suits a batch, since that writes its own rows."""

    def __init__(self, out: TextIO) -> None:
        self._out = out

    def show(self, event: Event) -> None:
        pass


class AnswerWriter(Writer):
    """Writes the answer, and only if there is a whole one."""

    def show(self, event: Event) -> None:
        if isinstance(event, Result) and event.status in ("done", "unapproved"):
            self._write(event)

    def _write(self, result: Result) -> None:
        emit(self._out, result.answer.strip("\r\n") + "\n")


class CodeWriter(AnswerWriter):
    def _write(self, result: Result) -> None:
        emit(self._out, f"{result.data}\n")


class DataWriter(AnswerWriter):
    def _write(self, result: Result) -> None:
        emit_json(self._out, result.data)


class LiveWriter(Writer):
    _last = ""
    _held = ""

    def show(self, event: Event) -> None:
        if isinstance(event, events.Text):
            safe, self._held = split_off_key_start(self._held + event.text)
            emit(self._out, safe)
            self._last = event.text
        elif self._last and isinstance(event, events.Retry):
            raise AgentError(
                "The reply broke off, and --live cannot take back its start. Run it again."
            )
        elif self._last and isinstance(event, events.ReplyEnd | Result):
            emit(self._out, self._held + ("" if self._last.endswith("\n") else "\n"))
            self._last = self._held = ""


class JsonWriter(Writer):
    def show(self, event: Event) -> None:
        if isinstance(event, Result):
            emit_json(self._out, event)


class JsonLinesWriter(Writer):
    def show(self, event: Event) -> None:
        emit_json(self._out, _tagged(event, now()))


WRITERS = {
    "rows": Writer,
    "answer": AnswerWriter,
    "code": CodeWriter,
    "data": DataWriter,
    "live": LiveWriter,
    "json": JsonWriter,
    "jsonl": JsonLinesWriter,
}


def _tagged(event: Event, time: str) -> Json:
    fields = {"type": event.type, **vars(event), "time": time}
    if isinstance(event, events.Subagent):
        fields["event"] = _tagged(event.event, time)
    return fields


def report(err: TextIO, event: Event, indent: str = "") -> None:
    """One line for each call, result and notice, for a log."""
    match event:
        case events.ToolCall():
            tell(err, f"{indent}call {formatting.call_text(event.name, event.arguments, 200)}")
        case events.ToolResult():
            status = formatting.status_text(event)
            took = formatting.duration(event.seconds)
            result = formatting.result_line(event, 200)
            tell(err, f"{indent}{status} {one_line(event.name, 80)} in {took}: {result}")
            for extra in formatting.result_extras(event):
                tell(err, f"{indent}  {extra}")
        case events.Citations():
            tell(err, formatting.citations_text(event.citations))
        case events.Notice() | events.Retry():
            tell(err, f"{indent}agent: {event.message}")
        case events.Subagent():
            report(err, event.event, indent + "  ")
