"""What a terminal shows of a conversation: finished lines, and a few that still change."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TextIO

from rich.console import RenderableType
from rich.text import Text

from agent_cli import events
from agent_cli.assistant.attachments import take_apart
from agent_cli.core.call_events import call_event, result_event
from agent_cli.events import Event
from agent_cli.messages import AssistantMessage, Message, UserMessage
from agent_cli.permissions.approval import ApprovalRequest
from agent_cli.terminal import formatting
from agent_cli.terminal.render.calls import RESULT_LINES, CallView, progress_row, spinner
from agent_cli.terminal.render.diffs import DiffView, changed_files_block
from agent_cli.terminal.render.flow import Flow, MarkdownFlow, ReasoningFlow
from agent_cli.terminal.render.painter import Painter, displayable, hanging, linked, without_links
from agent_cli.terminal.render.questions import approval_block, question_block
from agent_cli.tooling.tool import AnyTool
from agent_cli.undo.diffs import ChangedFile
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line, pluralize

_MAX_PROMPT_LINES = 12
_MAX_LISTED_FILES = 12


class Transcript:
    """Turns events into lines. A screen prints those of `take`, and redraws `unfinished`."""

    def __init__(self, terminal: TextIO) -> None:
        self.painter = Painter(terminal)
        self.calls: list[CallView] | None = None
        """The finished calls, in the order of their numbers. None where there is no `/result`."""
        self.shows_reasoning = True
        self._finished: list[str] = []
        self._last_kind = ""
        self._flow: Flow | None = None
        self._running: dict[str, CallView] = {}
        self._progress: events.CallProgress | events.Progress | None = None
        self._waiting_since: float | None = None
        self._replies: list[events.ReplyEnd] = []

    def show(self, event: Event) -> None:
        match event:
            case events.Text():
                self._flow_of(MarkdownFlow).feed(event.text)
            case events.Reasoning() if self.shows_reasoning:
                self._flow_of(ReasoningFlow).feed(event.text)
            case events.Step():
                self.start_waiting()
            case events.CallProgress():
                self._progress = event
            case events.ReplyEnd():
                self._replies.append(event)
                self._end_reply()
            case events.Retry():
                discarded = " The text above is discarded." if self._flow else ""
                self._end_reply()
                self.say(event.message + discarded, "yellow")
            case events.Citations():
                self._end_flow()
                self.add(_sources_block(event))
            case events.Notice():
                self.say(event.message, "yellow")
            case events.Result():
                self._end_turn(event)
            case _:
                self._show_call(event)

    def say(self, text: str, style: str = "") -> None:
        """Add plain text. A table from `formatting.columns` wraps within its last column."""
        fitted = formatting.fit_columns(displayable(text).rstrip("\n"), self.painter.console.width)
        self.add([Text(fitted, style)], "note")

    def add(self, block: Iterable[RenderableType], kind: str = "") -> None:
        """Add a block of lines. A blank line comes first, unless it follows one of its `kind`."""
        self._take_flow()
        lines = []
        for renderable in block:
            lines += self.painter.lines(renderable) or [""]
        self._append(lines, kind)

    def approval(self, request: ApprovalRequest) -> None:
        """Add a call that needs approval, after the script that makes it, if there is one."""
        for view in self._running.values():
            self.add(view.take_script(request.call_id))
        asking = self._open_call(request.call_id)
        self.add(approval_block(request, asking.call.display if asking else events.Display()))

    def change_arguments(self, call_id: str, arguments: Json) -> None:
        """Show a running call with the arguments that the user has given it."""
        if view := self._open_call(call_id):
            view.call = replace(view.call, arguments=arguments)

    def question(self, question: str, choices: Sequence[str]) -> None:
        self.add(question_block(question, choices))

    def answered(self, label: str, answer: str) -> str:
        """The lines of a question's last row, to print ahead of what has ended meanwhile."""
        row = Text.assemble((label, "yellow"), displayable(answer))
        return "".join(f"{line}\n" for line in self.painter.lines(row))

    def diff(self, text: str) -> None:
        """Add a unified diff, with colour and line numbers."""
        self.add([DiffView(text)])

    def changed_files(self, files: Sequence[ChangedFile], *, in_full: bool = False) -> None:
        """Add a list of changed files with their line counts, shortened unless `in_full`."""
        if files:
            self.add(changed_files_block(files, len(files) if in_full else _MAX_LISTED_FILES))

    def prompt(self, text: str) -> None:
        """Add a message of the user's."""
        lines = displayable(text).split("\n")
        hidden = len(lines) - _MAX_PROMPT_LINES
        if hidden > 1:
            lines[_MAX_PROMPT_LINES:] = [f"… and {pluralize(hidden, 'more line')}"]
        self.add([hanging(Text("> ", "bold cyan"), Text("\n".join(lines), "bold"))])

    def replay(
        self, messages: Sequence[Message], tools: Mapping[str, AnyTool] | None = None
    ) -> None:
        """Add the messages of a saved conversation. The `tools` say how their calls are shown."""
        calls = {}
        for message in messages:
            if isinstance(message, UserMessage) and message.origin == "loop":
                self.say(f"The model was told: {one_line(message.own_text, 160)}", "dim")
            elif isinstance(message, UserMessage):
                text, attachments = take_apart(message)
                self.prompt(text)
                if attachments:
                    self.say(f"Attached {', '.join(each.name for each in attachments)}.", "dim")
            elif isinstance(message, AssistantMessage):
                self.show(events.Text(text=message.text))
                self._end_flow()
                if message.citations:
                    self.show(events.Citations(citations=list(message.citations)))
                calls = {call.id: call for call in message.calls}
                for call in message.calls:
                    self.show(call_event(call, (tools or {}).get(call.name)))
            else:
                self.show(result_event(calls[message.call_id], message))
        self.settle()

    def start_waiting(self) -> None:
        """Show a spinner with a clock whenever nothing else moves, until `settle`."""
        self._waiting_since = time.monotonic()

    def settle(self) -> None:
        """Finish the open text and calls, so that nothing is left to redraw."""
        self._end_reply()
        for call_id in list(self._running):
            self._finish_call(call_id)
        self._waiting_since = None

    def take(self) -> str:
        """Remove and return the finished lines."""
        self.painter.measure()
        self._take_flow()
        text = "".join(f"{line}\n" for line in self._finished)
        self._finished = []
        return text

    def unfinished(self, max_lines: int) -> list[str]:
        """The lines that may still change, which go below the finished ones."""
        lines = self._flow.unfinished() if self._flow else []
        if lines and self._last_kind != type(self._flow).__name__:
            lines = ["", *lines]
        rows = self._activity_rows(max_lines - 1)
        if rows and not (self._running and self._last_kind == "call"):
            lines.append("")
        for row in rows:
            lines += self.painter.lines(row)
        return [without_links(line) for line in lines[-max_lines:]]

    def _activity_rows(self, max_rows: int) -> list[Text]:
        """The running calls, or else the call that is being written, or else a spinner."""
        if self._running:
            output_lines = min(RESULT_LINES, max_rows // len(self._running) - 1)
            rows = [row for view in self._running.values() for row in view.running(output_lines)]
            if len(rows) > max_rows:
                total = Text(f"… {len(self._running)} running in all", "dim")
                rows[max(max_rows - 1, 0) :] = [total]
            return rows
        if self._progress:
            return [progress_row(self._progress)]
        if self._waiting_since and not self._flow:
            seconds = time.monotonic() - self._waiting_since
            return [Text.assemble((spinner(), "cyan"), (f" {seconds:.0f} s", "dim"))]
        return []

    def _show_call(self, event: Event) -> None:
        match event:
            case events.ToolCall():
                self._running[event.id] = CallView(event)
            case events.Subagent(event=events.Notice() | events.Retry() as inner):
                self.say(f"Subagent: {inner.message}", "yellow")
            case events.Progress() if event.id not in self._running:
                self._progress = None if event.done == event.total else event
            case (
                events.ToolOutput()
                | events.ToolPreview()
                | events.Progress()
                | events.ToolResult()
                | events.Subagent()
            ):
                view = self._running.get(event.id)  # Output can outlive its call.
                if view:
                    view.update(event)
                    if view.result:
                        self._finish_call(event.id)

    def _open_call(self, call_id: str) -> CallView | None:
        return next(filter(None, (view.find(call_id) for view in self._running.values())), None)

    def _finish_call(self, call_id: str) -> None:
        view = self._running.pop(call_id)
        self.add(view.finished(self.painter.console.width, self.calls), "call")

    def _end_reply(self) -> None:
        self._progress = None
        self._end_flow()

    def _end_turn(self, result: events.Result) -> None:
        self.settle()
        if self._replies:
            tokens = sum(reply.usage.output_tokens or 0 for reply in self._replies)
            seconds = max(sum(reply.seconds for reply in self._replies), 0.001)
            self.add([Text(formatting.usage_text(result.usage, tokens / seconds), "dim")])
            self._replies = []

    def _flow_of(self, kind: type[MarkdownFlow | ReasoningFlow]) -> Flow:
        if not isinstance(self._flow, kind):
            self._end_flow()
            self._flow = kind(self.painter)
        return self._flow

    def _end_flow(self) -> None:
        self._take_flow(final=True)
        self._flow = None

    def _take_flow(self, *, final: bool = False) -> None:
        if self._flow:
            self._append(self._flow.take(final=final), type(self._flow).__name__)

    def _append(self, lines: list[str], kind: str) -> None:
        if not lines:
            return
        if self._last_kind not in ("", kind):
            self._finished.append("")
        self._finished += lines
        self._last_kind = kind or "block"


def _sources_block(event: events.Citations) -> list[RenderableType]:
    heading, *rows = displayable(formatting.citations_text(event.citations)).split("\n")
    block: list[RenderableType] = [Text(heading, "dim")]
    for number, _, source in (row.partition(" ") for row in rows):
        block.append(hanging(Text(f"{number} ", "dim"), linked(Text(source, "dim"))))
    return block
