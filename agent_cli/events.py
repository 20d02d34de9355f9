"""What happens in a run. `type` and the fields are also the lines of `--jsonl`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from agent_cli.util.quick_dataclass import quick_dataclass

__all__ = [
    "Citation",
    "Citations",
    "Event",
    "Notice",
    "Reasoning",
    "ReplyEnd",
    "Result",
    "Retry",
    "Step",
    "Subagent",
    "Text",
    "ToolCall",
    "ToolOutput",
    "ToolResult",
    "Usage",
]

Status = Literal[
    "done",
    "error",
    "step_limit",
    "budget_limit",
    "truncated",
    "invalid",
    "check_failed",
    "unapproved",
    "waiting",
    "interrupted",
]
ToolStatus = Literal["ok", "error", "denied", "interrupted", "waiting"]
ErrorKind = Literal["invalid_call", "failed", "timeout", "denied", "unapproved"]
Approver = Literal["user", "rule", "yes", "sandbox", "hook"]


@dataclass(kw_only=True, frozen=True)
class Usage:
    """Token counts and cost in USD. What the provider did not report is None."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    cache_write_tokens: int | None = None

    def __add__(self, other: Usage) -> Usage:
        sums = dict(vars(self))
        for name, count in vars(other).items():
            if count is not None:
                sums[name] = (sums[name] or 0) + count
        if any(each.cost is None and each.input_tokens is not None for each in (self, other)):
            sums["cost"] = None  # The cost of a part would pass for that of the whole.
        return Usage(**sums)


@dataclass(frozen=True)
class Citation:
    """A page that the provider's own search found, and that a reply cites."""

    url: str
    title: str = ""


@quick_dataclass(kw_only=True)
class Display:
    """How a screen shows the calls of a tool."""

    code: str = ""
    """The argument that is shown as a block of code."""
    language: str = ""
    in_preview: tuple[str, ...] = ()
    """The arguments that the preview, such as a diff, stands for."""
    brief: bool = False
    """Whether a result takes one line."""
    path: str = ""
    command: str = ""
    is_script: bool = False
    """This and the two arguments above follow from the tool's nature."""


@quick_dataclass(kw_only=True)
class ResultDisplay:
    """What a screen shows of a result."""

    text: str = ""
    """The tool's own text, or the message of its error. Empty if the value says it all."""
    summary: str = ""
    failed: bool = False
    """Also true if the call ran and reports a failure, such as an exit code."""
    screen: Any = None
    location: str = ""
    """Where in the plugin an exception was raised."""


class _Displayed:
    """Keeps `display`, which is for a screen alone, out of `vars` and so out of `--jsonl`."""

    __slots__ = ("display",)


@quick_dataclass(kw_only=True)
class Step:
    """A request is about to be sent."""

    type: ClassVar = "step"
    number: int


@quick_dataclass(kw_only=True)
class Reasoning:
    """A piece of the model's reasoning."""

    type: ClassVar = "reasoning"
    text: str


@quick_dataclass(kw_only=True)
class Text:
    """A piece of the model's reply."""

    type: ClassVar = "text"
    text: str


@quick_dataclass(kw_only=True)
class Retry:
    """The request failed and is sent again. The text and reasoning of this step are discarded."""

    type: ClassVar = "retry"
    message: str


@quick_dataclass(kw_only=True)
class ReplyEnd:
    """A reply has ended."""

    type: ClassVar = "reply_end"
    model: str
    usage: Usage
    seconds: float


@quick_dataclass(kw_only=True)
class ToolCall(_Displayed):
    """The model asks for a tool. `arguments` is empty if they were not a JSON object."""

    type: ClassVar = "tool_call"
    id: str
    name: str
    arguments: dict[str, Any]
    display: Display = field(default_factory=Display, repr=False, compare=False)


@quick_dataclass(kw_only=True)
class CallProgress:
    """The model is still writing the arguments of a call. Only a screen gets this event."""

    type: ClassVar = "call_progress"
    name: str
    characters: int


@quick_dataclass(kw_only=True)
class Progress:
    """How far the long work of the running call `id` has come."""

    type: ClassVar = "progress"
    id: str
    label: str
    done: int
    total: int | None = None
    unit: str = ""


@quick_dataclass(kw_only=True)
class ToolPreview:
    """What a call that did not ask is about to change. Only a screen gets this event."""

    type: ClassVar = "tool_preview"
    id: str
    text: str


@quick_dataclass(kw_only=True)
class ToolOutput:
    """A piece of what the running call `id` has to show, such as a command's output."""

    type: ClassVar = "tool_output"
    id: str
    text: str


@quick_dataclass(kw_only=True)
class ToolResult(_Displayed):
    """A call has ended. `result` is its JSON value, cut as it is for the model."""

    type: ClassVar = "tool_result"
    id: str
    name: str
    result: Any
    status: ToolStatus
    seconds: float
    approved_by: Approver | None = None
    """What approved the call. None if it needed no approval, or got none."""
    error_kind: ErrorKind | None = None
    notes: list[str] = field(default_factory=list)
    """What the model is told besides the result."""
    files: list[str] = field(default_factory=list)
    """The paths of the files and images that the tool made."""
    display: ResultDisplay = field(default_factory=ResultDisplay, repr=False, compare=False)


@quick_dataclass(kw_only=True)
class Citations:
    """The sources that a reply cites. It follows the reply's text."""

    type: ClassVar = "citations"
    citations: list[Citation]


@quick_dataclass(kw_only=True)
class Notice:
    """Something that the user should know."""

    type: ClassVar = "notice"
    message: str
    warning: bool = False
    """True if a guard, a project's config, a plugin or a source was left out."""


@quick_dataclass(kw_only=True)
class Subagent:
    """An event from inside the call `id`: a subagent's, or a `run_code` script's."""

    type: ClassVar = "subagent"
    id: str
    event: Event


@quick_dataclass(kw_only=True)
class Result:
    """The last event of a run, with the fields of `--json`."""

    type: ClassVar = "result"
    status: Status
    answer: str = ""
    data: Any = None
    reasoning: str = ""
    steps: int = 0
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    conversation: str | None = None
    error: dict[str, str] | None = None
    warnings: list[str] = field(default_factory=list)
    citations: list[Citation] = field(default_factory=list)
    unapproved: list[str] = field(default_factory=list)
    """The tools whose calls were refused because nobody could be asked."""
    pending: list[dict[str, Any]] = field(default_factory=list)
    """The calls that wait for approval, each with `id`, `name` and `arguments`."""


Event = (
    Step
    | Reasoning
    | Text
    | Retry
    | ReplyEnd
    | ToolCall
    | CallProgress
    | Progress
    | ToolPreview
    | ToolOutput
    | ToolResult
    | Citations
    | Notice
    | Subagent
    | Result
)
Emit = Callable[[Event], Awaitable[None]]
"""Takes each event as it happens. The run waits for it."""
