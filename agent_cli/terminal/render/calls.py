"""Draws a tool call while it runs and once it has finished, with the calls inside it."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from agent_cli.events import (
    CallProgress,
    Event,
    Progress,
    Subagent,
    ToolCall,
    ToolOutput,
    ToolPreview,
    ToolResult,
)
from agent_cli.terminal import formatting
from agent_cli.terminal.render.diffs import DiffView, has_hunks
from agent_cli.terminal.render.markdown import Highlighter
from agent_cli.terminal.render.painter import displayable, file_link, hanging
from agent_cli.terminal.render.tables import result_block
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, pluralize

RESULT_LINES = 5

_MAX_DIFF_LINES = 40
_MAX_CODE_LINES = 40
_MAX_OUTPUT_CHARACTERS = 4000
_MAX_RUNNING_INNER_CALLS = 3
_MAX_SCRIPT_EDITS = 20
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_TABLE_ROWS = 10
_MAX_NOTE_CHARACTERS = 600
_BAR_WIDTH = 20
_MARKS = {
    "ok": ("✓", "green"),
    "failed": ("✗", "red"),
    "denied": ("⊘", "yellow"),
    "interrupted": ("⊘", "yellow"),
    "waiting": ("…", "yellow"),
}


@dataclass
class CallView:
    """One call, and what its events have told so far."""

    call: ToolCall
    result: ToolResult | None = None
    preview: str = ""
    """The diff of an edit that ran without a question."""
    output: str = ""
    """The end of what the call has shown while running."""
    inner_calls: list["CallView"] = field(default_factory=list)
    """A subagent's calls. Of a script's, only those with a diff, a file or an exception."""
    _open_calls: dict[str, "CallView"] = field(default_factory=dict)
    _counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each tool that a script has called, how many calls have each outcome."""
    _has_shown_script: bool = False
    _progress: CallProgress | Progress | None = None
    _started: float = field(default_factory=time.monotonic)

    def update(self, event: Event) -> None:
        """Take an event of this call."""
        match event:
            case ToolOutput():
                self.output = redact(self.output + event.text)[-_MAX_OUTPUT_CHARACTERS:]
            case ToolPreview():
                self.preview = event.text
            case Progress():
                self._progress = event
            case ToolResult():
                self.result = event
                self._progress = None
                if event.status != "interrupted":
                    self.output = ""
            case Subagent():
                self._update_inner(event.event)

    def running(self, output_lines: int, indent: str = "") -> list[Text]:
        """The rows to redraw while the call runs. None of them wraps."""
        mark = _MARKS[self._outcome] if self.result else (spinner(), "cyan")
        heading = Text.assemble(indent, mark, " ", self._signature(200))
        seconds = time.monotonic() - self._started
        if seconds >= 1 and not self.result:
            heading.append(f" {seconds:.0f} s", "dim")
        rows = [heading]
        rows += [Text(f"{indent}  ") + line for line in self._code[: max(output_lines, 0)]]
        rows += [Text(f"{indent}  │ {line}", "dim") for line in self._last_output(output_lines)]
        if self._is_script:
            rows += [Text(f"{indent}  ") + line for line in self._count_lines("running")]
            latest = list(self._open_calls.values())[-1:]
            inner_calls = [view for view in latest if view.output]
        else:
            inner_calls = self.inner_calls[-_MAX_RUNNING_INNER_CALLS:]
        for view in inner_calls:
            rows += view.running(output_lines, indent + "  ")
        if self._progress:
            rows.append(Text(f"{indent}  ") + progress_row(self._progress))
        for row in rows:
            row.no_wrap = True
            row.overflow = "ellipsis"
        return rows

    def finished(
        self, width: int, numbered: list["CallView"] | None, indent: str = ""
    ) -> list[RenderableType]:
        """The call's final lines. It adds itself to `numbered`, where `/result` finds it."""
        pointer = ""
        if numbered is not None:
            numbered.append(self)
            pointer = f" /result {len(numbered)}"
        inner_indent = indent + "  "
        block = [self._heading(width, indent), *self._code_block(inner_indent, pointer)]
        block += [hanging(Text(inner_indent), line) for line in self._count_lines("interrupted")]
        block += self._inner_blocks(width, numbered, inner_indent)
        if self.preview and self._outcome == "ok":
            block += self._diff_block(inner_indent, pointer)
        return block + self._result_block(width - len(inner_indent), inner_indent, pointer)

    def in_full(self, width: int) -> list[RenderableType]:
        """The whole call and its result, for `/result`."""
        block: list[RenderableType] = [Text(displayable(self.call.name), "bold")]
        if has_hunks(self.preview):
            block.append(DiffView(self.preview))
        else:
            block.append(Text(displayable(formatting.in_full(self.call.arguments)), "dim"))
        if not self.result:
            return [*block, Text("It was interrupted.")]
        drawn = result_block(self.result, width, None)
        lines = [] if drawn else [formatting.result_body(self.result, whole=True)]
        lines += self.result.notes
        if self._outcome != "ok":
            lines.append(formatting.status_text(self.result))
        lines += formatting.result_extras(self.result)
        return [*block, *drawn, *(Text(displayable(line)) for line in lines)]

    def find(self, call_id: str) -> "CallView | None":
        """This call or the open one inside it that has this id."""
        if self.call.id == call_id:
            return self
        found = (view.find(call_id) for view in self._open_calls.values())
        return next(filter(None, found), None)

    def take_script(self, call_id: str) -> list[RenderableType]:
        """All lines of the script that makes this inner call, unless they were already taken."""
        if not self._is_script:
            return [row for view in self._open_calls.values() for row in view.take_script(call_id)]
        if self._has_shown_script or not self._makes(call_id):
            return []
        self._has_shown_script = True
        heading = Text.assemble((displayable(self.call.name), "bold"), " is running this script:")
        return [heading, hanging(Text("  "), Text("\n").join(self._code))]

    def _makes(self, call_id: str) -> bool:
        # The id tells even if the question comes before the inner call's event.
        if call_id.startswith(f"{self.call.id}.") or call_id in self._open_calls:
            return True
        return any(view._makes(call_id) for view in self._open_calls.values())

    @property
    def _is_script(self) -> bool:
        return self.call.display.is_script

    @property
    def _is_brief(self) -> bool:
        return self.call.display.brief and self._outcome == "ok"

    @property
    def _outcome(self) -> str:
        """A key of `_MARKS`. A call with no result counts as interrupted."""
        status = formatting.status_text(self.result) if self.result else "interrupted"
        return status if status in _MARKS else "failed"

    @cached_property
    def _code(self) -> list[Text]:
        """The highlighted lines of a script or a query. Empty for any other call."""
        code = self.call.arguments.get(self.call.display.code)
        if not isinstance(code, str):
            return []
        source = displayable(code).expandtabs(4).strip("\n")
        return list(Highlighter(self.call.display.language).highlight(source + "\n").split("\n"))

    def _update_inner(self, event: Event) -> None:
        self._progress = event if isinstance(event, CallProgress) else None
        if isinstance(event, ToolCall):
            self._open_calls[event.id] = CallView(event)
            if self._is_script:
                self._counts[event.name]["open"] += 1
            else:
                self.inner_calls.append(self._open_calls[event.id])
        elif isinstance(event, ToolOutput | ToolPreview | ToolResult | Progress | Subagent):
            view = self._open_calls.get(event.id)
            if view:
                view.update(event)
                if view.result:
                    self._close_inner(view)

    def _close_inner(self, view: "CallView") -> None:
        del self._open_calls[view.call.id]
        if not self._is_script:
            return
        counts = self._counts[view.call.name]
        counts["open"] -= 1
        counts[view._outcome] += 1
        has_extras = view.result and (view.result.files or view.result.display.location)
        if (view.preview and view._outcome == "ok") or view.inner_calls or has_extras:
            self.inner_calls.append(view)

    def _count_lines(self, word_for_open: str) -> list[Text]:
        """A line for each tool that a script has called, with its counts of calls and failures."""
        lines = []
        for name, counts in self._counts.items():
            line = Text.assemble((displayable(one_line(name, 80)), "bold"), f" ×{counts.total():,}")
            for outcome in ("failed", "denied", "interrupted"):
                if counts[outcome]:
                    line.append(f", {counts[outcome]:,} {outcome}", _MARKS[outcome][1])
            if counts["open"]:
                line.append(f", {counts['open']:,} {word_for_open}", "dim")
            lines.append(Text.assemble(("↳ ", "dim"), line))
        return lines

    def _heading(self, width: int, indent: str) -> RenderableType:
        notes = []
        if self._outcome != "ok":
            notes.append(formatting.status_text(self.result) if self.result else self._outcome)
        if self.result and self._is_brief and self.result.display.summary:
            notes.append(displayable(one_line(self.result.display.summary, 80)))
        elif self.result and self._outcome in ("ok", "failed"):
            notes.append(formatting.duration(self.result.seconds))
        signature = self._signature(max(2 * width - 40, 40))
        signature.append(f"  {' '.join(notes)}", "dim")
        mark, colour = _MARKS[self._outcome]
        return hanging(Text(f"{indent}{mark} ", colour), signature)

    def _signature(self, limit: int) -> Text:
        display = self.call.display
        hidden = (*display.in_preview, display.code if self._code else "")
        arguments = {key: value for key, value in self.call.arguments.items() if key not in hidden}
        text = displayable(formatting.call_text(self.call.name, arguments, limit))
        name, bracket, rest = text.partition("(")
        return Text.assemble((name, "bold"), bracket + rest)

    def _code_block(self, indent: str, pointer: str) -> list[RenderableType]:
        if not self._code:
            return []
        lines = self._code[:_MAX_CODE_LINES]
        if hidden := len(self._code) - len(lines):
            lines.append(Text(f"… {pluralize(hidden, 'more line')}{pointer}", "dim"))
        return [hanging(Text(indent), Text("\n").join(lines))]

    def _inner_blocks(
        self, width: int, numbered: list["CallView"] | None, indent: str
    ) -> list[RenderableType]:
        shown = self.inner_calls[:_MAX_SCRIPT_EDITS] if self._is_script else self.inner_calls
        block = []
        for view in shown:
            block += view.finished(width, numbered, indent)
        if hidden := len(self.inner_calls) - len(shown):
            block.append(Text(f"{indent}… and {hidden:,} more", "dim"))
        return block

    def _diff_block(self, indent: str, pointer: str) -> list[RenderableType]:
        path = self.call.arguments.get(self.call.display.path)
        diff = DiffView(self.preview, indent=indent, known_name=path)
        if hidden := diff.shorten(_MAX_DIFF_LINES):
            return [diff, Text(f"{indent}… {pluralize(hidden, 'more line')}{pointer}", "dim")]
        return [diff]

    def _result_block(self, width: int, indent: str, pointer: str) -> list[RenderableType]:
        """A few lines of the result. If they leave something out, they carry the pointer."""
        result = self.result
        if not result or self._outcome == "interrupted":
            return _branch(indent, [Text(line) for line in self._last_output(RESULT_LINES)])
        drawn = result_block(result, width, _MAX_TABLE_ROWS, pointer)
        texts = []
        if not self._is_brief and self._outcome != "waiting":
            texts = [] if drawn else [_excerpt(result, width, pointer)]
            texts += [one_line(note, _MAX_NOTE_CHARACTERS) for note in result.notes]
        lines = [Text(displayable(text)) for text in texts]
        if result.display.location:
            lines.append(Text(displayable(f"at {result.display.location}"), "not dim"))
        lines += [Text.assemble("Saved ", file_link(path)) for path in result.files]
        indented = [Padding(each, (0, 0, 0, len(indent)), expand=False) for each in drawn]
        return [*indented, *_branch(indent, lines)]

    def _last_output(self, count: int) -> list[str]:
        text = displayable(formatting.output_text(self.output)).expandtabs(4)
        return text.split("\n")[-count:] if text and count > 0 else []


def spinner() -> str:
    """The spinner's character for this moment."""
    return _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]


def progress_row(progress: CallProgress | Progress) -> Text:
    """The row for a call whose arguments the model is still writing, or for a tool's long work."""
    if isinstance(progress, CallProgress):
        name = displayable(one_line(progress.name, 80))
        size = f"  writing, {pluralize(progress.characters, 'character')}"
        return Text.assemble((spinner(), "cyan"), " ", (name, "bold"), (size, "dim"))
    row = Text(displayable(one_line(progress.label, 60)) + " ", no_wrap=True, overflow="ellipsis")
    count = f"{progress.done:,}"
    if progress.total:
        share = min(max(progress.done / progress.total, 0), 1)
        filled = int(_BAR_WIDTH * share)
        row.append("█" * filled, "cyan").append("░" * (_BAR_WIDTH - filled) + " ", "dim")
        count += f" of {progress.total:,}"
    return row.append(displayable(f"{count} {progress.unit}"), "dim")


def _branch(indent: str, lines: list[Text]) -> list[RenderableType]:
    text = Text("\n", "dim").join(lines)
    return [hanging(Text(f"{indent}└ ", "dim"), text)] if lines else []


def _excerpt(result: ToolResult, width: int, pointer: str) -> str:
    """The first of a result's lines, or the last for a command, whose end says how it went."""
    lines = formatting.result_body(result).split("\n")
    from_end = formatting.is_output(result)
    is_text = from_end or len(lines) > 1
    rows = 3 if result.display.failed and not is_text else 2 if is_text else 1
    max_length = rows * max(width - 14, 20)
    # One more line takes no more room than a note about it.
    count = len(lines) if len(lines) == RESULT_LINES + 1 else RESULT_LINES
    chosen = lines[-count:] if from_end else lines[:count]
    shown = [line if len(line) <= max_length else line[: max_length - 1] + "…" for line in chosen]
    hidden = len(lines) - len(shown)
    if hidden and formatting.is_cut(result):  # Its true number of lines is not known.
        shown.insert(0 if from_end else len(shown), f"… more lines{pointer}")
    elif hidden and from_end:
        shown.insert(0, f"… {pluralize(hidden, 'earlier line')}{pointer}")
    elif hidden:
        shown.append(f"… {pluralize(hidden, 'more line')}{pointer}")
    elif shown != chosen:
        shown[-1] += pointer
    return "\n".join(shown)
