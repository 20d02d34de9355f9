"""The checks of a suite, and how each is held against what the assistant did."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
)

from agent_cli import events
from agent_cli.assistant.answer_format import JsonAnswer
from agent_cli.assistant.answer_schema import read_schema
from agent_cli.errors import UsageError
from agent_cli.terminal import formatting
from agent_cli.util.json_values import Json, parse_json, to_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, pluralize, tool_name

_MAX_SHOWN_CHARS = 1000
_MAX_SHOWN_CALLS = 20
# Without one of these, a pattern that matches the empty string matches the start of any text.
_ANCHOR_OR_NEGATION = re.compile(r"\$|\\[BZz]|\(\?<?!")


@dataclass
class Activity:
    """What the assistant did in a turn or a conversation. Its subagents' calls and costs count."""

    answer: str = ""
    calls: list[events.ToolCall] = field(default_factory=list)
    steps: int = 0
    usage: events.Usage = field(default_factory=events.Usage)
    lacks_counts: bool = False
    """Whether the token counts of some request were not reported."""
    lacks_cost: bool = False
    """Whether the cost of some request is not known."""
    transcript: list[Json] = field(default_factory=list)
    """The prompts, the assistant's own calls and its answers, in order, for a judge to read."""
    results: list[Json] = field(default_factory=list)
    """What those calls gave, in the order in which they ended."""
    _own_calls: dict[str, Json] = field(default_factory=dict)

    def add(self, event: events.Event) -> None:
        """Take note of an event of the run."""
        match event:
            case events.Result():
                self.answer = event.answer
                self.steps += event.steps
                self.transcript.append({"answer": event.answer})
            case events.ToolCall():
                self.calls.append(event)
                self._own_calls[event.id] = {"call": event.name, "arguments": event.arguments}
                self.transcript.append(self._own_calls[event.id])
            case events.ToolResult():
                self.results.append(self._own_calls[event.id] | {event.status: event.result})
            case events.Subagent(event=events.ToolCall() as call):
                self.calls.append(call)
            case events.Subagent(event=events.ReplyEnd() | events.Subagent()):
                self.add(event.event)
            case events.ReplyEnd():
                self.usage += event.usage
                self.lacks_cost |= event.usage.cost is None
                self.lacks_counts |= event.usage.input_tokens is None


@quick_dataclass
class Failure:
    """A check that did not hold."""

    expected: str
    happened: str
    turn: int | None = None
    """The number of the turn, from 1, in a case that has several."""
    is_error: bool = False
    """True if the check could not be made, as when there was no answer."""


class SuiteTable(BaseModel):
    """A table of a suite's file. An unknown key or a value of the wrong type is an error."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


def _dates_as_text(table: object) -> object:
    """Turn TOML's dates and times into the text that a model writes and reads."""

    def iso_format(value: date | time) -> str:
        return value.isoformat()

    return parse_json(to_json(table, default=iso_format))


def _require_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


JsonTable = Annotated[Json, BeforeValidator(_dates_as_text)]
NonBlankText = Annotated[str, AfterValidator(_require_text)]


class ExpectedCall(SuiteTable):
    """A tool's name, and the arguments that a call must have at least."""

    name: str
    arguments: JsonTable = {}

    def __str__(self) -> str:
        return _describe_call(self.name, self.arguments) if self.arguments else self.name

    def matches(self, call: events.ToolCall) -> bool:
        return call.name == tool_name(self.name) and _includes(call.arguments, self.arguments)


def _name_as_call(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


def _parse_pattern(value: object) -> re.Pattern[str] | None:
    if not isinstance(value, str):
        raise ValueError("write one regular expression, as text")
    if not value:
        return None
    try:
        pattern = re.compile(_normalize(value))
    except (re.error, OverflowError) as error:
        raise ValueError(f"it is not a valid regular expression: {error}") from None
    if pattern.search("") and not _ANCHOR_OR_NEGATION.search(value):
        raise ValueError("it matches every answer, so it could never fail")
    return pattern


def _parse_schema(value: Any, info: ValidationInfo) -> JsonAnswer | None:
    if not isinstance(value, str | dict):
        raise ValueError("write a table, a file's name, or fields as in 'name, age: integer'")
    if not value:
        return None
    try:
        return read_schema(parse_json(to_json(value, default=str)), **(info.context or {}))
    except UsageError as error:
        raise ValueError(str(error)) from None


_Calls = list[Annotated[ExpectedCall, BeforeValidator(_name_as_call)]]


class Checks(SuiteTable):
    """The checks of a case or of one of its turns."""

    calls: _Calls = []
    calls_in_order: _Calls = []
    never_calls: _Calls = []
    answer_contains: list[str] = []
    answer_matches: Annotated[re.Pattern[str] | None, PlainValidator(_parse_pattern)] = None
    answer_schema: Annotated[JsonAnswer | None, PlainValidator(_parse_schema)] = None
    max_steps: Annotated[int, Field(gt=0)] | None = None
    max_cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    judge: NonBlankText | None = None
    """A rubric. It needs a request, so `failures` leaves it to the caller."""

    @property
    def can_fail(self) -> bool:
        checks_calls = self.calls or self.calls_in_order or self.never_calls
        checks_answer = any(self.answer_contains) or self.answer_matches or self.answer_schema
        checks_size = self.max_steps or self.max_cost is not None
        return bool(checks_calls or checks_answer or checks_size or self.judge)

    def failures(self, activity: Activity) -> list[Failure]:
        """The checks that do not hold, apart from `judge`."""
        return [
            *self._missing_calls(activity.calls),
            *self.forbidden_calls(activity),
            *self._answer_failures(activity.answer),
            *self._size_failures(activity),
        ]

    def forbidden_calls(self, activity: Activity) -> Iterator[Failure]:
        """The failures of `never_calls`, which are worth reporting even if no answer followed."""
        for forbidden in self.never_calls:
            if made := list(filter(forbidden.matches, activity.calls)):
                yield Failure(f"no call of {forbidden}", _describe_calls(made))

    def _missing_calls(self, made: list[events.ToolCall]) -> Iterator[Failure]:
        for missing in _unmatched(self.calls, made):
            article = "another" if any(map(missing.matches, made)) else "a"
            yield Failure(f"{article} call of {missing}", _describe_calls(made))
        remaining = iter(made)
        if not all(any(map(expected.matches, remaining)) for expected in self.calls_in_order):
            order = ", then ".join(map(str, self.calls_in_order))
            yield Failure(f"calls in this order: {order}", _describe_calls(made))

    def _answer_failures(self, answer: str) -> Iterator[Failure]:
        normalized = _normalize(answer)
        answered = describe_answer(normalized)
        for text in self.answer_contains:
            if _normalize(text) not in normalized:
                yield Failure(f'an answer that contains "{text}"', answered)
        if self.answer_matches and not self.answer_matches.search(normalized):
            yield Failure(f"an answer that matches {self.answer_matches.pattern}", answered)
        if self.answer_schema:
            _, problems = self.answer_schema.read(answer)
            if problems:
                yield Failure("an answer that fits the schema", "\n".join([*problems, answered]))

    def _size_failures(self, activity: Activity) -> Iterator[Failure]:
        if self.max_steps and activity.steps > self.max_steps:
            took = f"it took {pluralize(activity.steps, 'step')}"
            yield Failure(f"at most {pluralize(self.max_steps, 'step')}", took)
        if self.max_cost is None:
            return
        expected = f"a cost of at most ${self.max_cost:g}"
        cost = activity.usage.cost
        if cost is None or activity.lacks_cost:
            yield Failure(
                expected,
                "the cost is not known: the endpoint reports no token counts, or the model "
                "has no known price. Set price_input and price_output.",
            )
        elif round(cost, 12) > self.max_cost:
            yield Failure(expected, f"it cost ${cost:g}")


def describe_answer(answer: str) -> str:
    """The answer as a failure quotes it."""
    return f"it answered: {one_line(answer, _MAX_SHOWN_CHARS)}"


def _unmatched(expected: list[ExpectedCall], made: list[events.ToolCall]) -> list[ExpectedCall]:
    """The expected calls that a maximum bipartite matching leaves over.

    A call meets only one expectation, so a loose one must give way to one that needs its call.
    """
    matched: dict[int, ExpectedCall] = {}

    def assign(expectation: ExpectedCall, visited: set[int]) -> bool:
        for index, call in enumerate(made):
            if index not in visited and expectation.matches(call):
                visited.add(index)
                if index not in matched or assign(matched[index], visited):
                    matched[index] = expectation
                    return True
        return False

    return [expectation for expectation in expected if not assign(expectation, set())]


def _includes(actual: object, expected: object) -> bool:
    """Whether the values are equal, except that an actual object may have more keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return all(key in actual and _includes(actual[key], expected[key]) for key in expected)
    if isinstance(actual, list) and isinstance(expected, list):
        return len(actual) == len(expected) and all(map(_includes, actual, expected))
    if isinstance(actual, str) and isinstance(expected, str):
        return _normalize(actual) == _normalize(expected)
    if isinstance(actual, float) and isinstance(expected, float):
        return Decimal(repr(actual)) == Decimal(repr(expected))  # As floats, long ones are rounded.
    return actual == expected and isinstance(actual, bool) == isinstance(expected, bool)


def _normalize(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _describe_calls(calls: list[events.ToolCall]) -> str:
    shown = [_describe_call(call.name, call.arguments) for call in calls[:_MAX_SHOWN_CALLS]]
    if len(calls) > _MAX_SHOWN_CALLS:
        shown.append(f"and {len(calls) - _MAX_SHOWN_CALLS:,} more")
    return f"it called {', '.join(shown) or 'nothing'}"


def _describe_call(name: str, arguments: Json) -> str:
    return formatting.call_text(name, arguments, _MAX_SHOWN_CHARS)
