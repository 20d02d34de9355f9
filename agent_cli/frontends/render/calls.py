"""Tool calls on the screen: running, finished, and asking for consent."""

import time
from dataclasses import dataclass, field

from rich.table import Table
from rich.text import Text

from agent_cli.events import Event, ToolCall, ToolResult
from agent_cli.frontends import wording
from agent_cli.frontends.render.painter import hanging
from agent_cli.text import one_line, printable
from agent_cli.tooling.permissions import Question

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {"ok": ("✓", "green"), "error": ("✗", "red")}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@dataclass
class CallView:
    call: ToolCall
    result: ToolResult | None = None
    nested: list["CallView"] = field(default_factory=list)
    """The calls of the subagent that this call started."""
    started: float = field(default_factory=time.monotonic)

    def follow(self, event: Event) -> None:
        if isinstance(event, ToolCall):
            self.nested.append(CallView(event))
        elif isinstance(event, ToolResult):
            next(view for view in reversed(self.nested) if view.call.id == event.id).result = event

    def running(self, indent: str = "") -> list[Text]:
        mark, colour = self._mark() if self.result else (spinner(), "cyan")
        waited = time.monotonic() - self.started
        clock = f" {waited:.0f} s" if waited >= 1 and not self.result else ""
        line = Text.assemble(indent, (mark, colour), " ", self._signature(200), (clock, "dim"))
        line.no_wrap, line.overflow = True, "ellipsis"
        return [line, *(row for view in self.nested[-3:] for row in view.running(indent + "  "))]

    def finished(
        self, width: int, numbered: list["CallView"] | None, indent: str = ""
    ) -> list[Table]:
        """Adds itself to `numbered`, by which /result finds what is shortened here."""
        if numbered is not None:
            numbered.append(self)
        number, (mark, colour) = len(numbered or []), self._mark()
        status = self.result.status if self.result else "interrupted"
        note: str = status if status != "ok" else ""
        if self.result and status in ("ok", "error"):
            note = f"{note} {wording.duration(self.result.seconds)}".strip()
        signature = self._signature(max(2 * width - 40, 40))
        signature.append(f"  {note}", "dim")
        lines = [hanging(Text(f"{indent}{mark} ", colour), signature)]
        for view in self.nested:
            lines += view.finished(width, numbered, indent + "  ")
        if self.result and status != "interrupted":
            whole = wording.result_text(self.result.result)
            short = printable(
                one_line(whole, max(width - len(indent) - 16, 20) * (1 if status == "ok" else 3))
            )
            more = f" /result {number}" if number and short.endswith("…") else ""
            lines.append(hanging(Text(f"{indent}  └ ", "dim"), Text(short + more, "dim")))
        return lines

    def _mark(self) -> tuple[str, str]:
        return _MARKS.get(self.result.status if self.result else "", ("⊘", "yellow"))

    def _signature(self, limit: int) -> Text:
        text = printable(wording.call_text(self.call.name, self.call.arguments, limit))
        name, bracket, rest = text.partition("(")
        return Text.assemble((name, "bold"), bracket + rest)


def spinner() -> str:
    return _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]


def question_block(question: Question) -> Table:
    """Nothing is shortened: consent is to what will really run."""
    lines = [Text.assemble((question.tool, "bold"), " needs your consent")]
    if question.arguments:
        lines.append(Text(printable(wording.in_full(question.arguments)).rstrip()))
    for line in printable(question.preview).splitlines():
        lines.append(Text(line, _DIFF_STYLES.get(line[:1], "")))
    return hanging(Text("? ", "bold yellow"), Text("\n").join(lines))
