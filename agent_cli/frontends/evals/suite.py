"""Reads a suite's file. Every mistake is found before any request, and reported with its line."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, NoReturn

from pydantic import Field, PlainValidator, ValidationError

from agent_cli.assistant.attachments import as_text, read_bytes
from agent_cli.assistant.history import from_json
from agent_cli.errors import UsageError, Warn
from agent_cli.frontends.evals.checks import (
    Checks,
    ExpectedCall,
    JsonTable,
    NonBlankText,
    SuiteTable,
)
from agent_cli.messages import Message
from agent_cli.tooling.tool import AnyTool
from agent_cli.util.json_values import exact_number
from agent_cli.util.text import suggest, tool_name

_Location = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""
_CALL_CHECKS = ("calls", "calls_in_order", "never_calls")
_STATEMENT_START = re.compile(r"""^[ \t]*(\[|[\w"'. -]+=)""", re.MULTILINE)
_CASE_KEY = re.compile(r"""^[ \t\[]*["']?case\b""", re.MULTILINE)
# Finding a line parses the text many times, which would be slow for a longer one.
_MAX_LOCATED_CHARS = 300_000


def _parse_history(value: object) -> list[Message]:
    try:
        return from_json(value)
    except UsageError as error:
        raise ValueError(str(error)) from None


class CaseTurn(Checks):
    """A prompt, and the checks of the turn that it begins."""

    prompt: NonBlankText


class Case(Checks):
    """A conversation. The case's own checks are about all of it, and about its last answer."""

    name: NonBlankText
    prompt: NonBlankText | None = None
    turn: list[CaseTurn] = Field(default=[])
    history: Annotated[list[Message], PlainValidator(_parse_history)] = Field(default=[])
    """The messages that came before the first prompt."""
    results: JsonTable = Field(default={})

    @property
    def turns(self) -> list[CaseTurn]:
        return [CaseTurn(prompt=self.prompt)] if self.prompt else self.turn


class _SuiteFile(SuiteTable):
    case: list[Case] = Field(default=[])
    results: JsonTable = Field(default={})


_TABLES: dict[object, type[SuiteTable]] = {"case": Case, "turn": CaseTurn}
_TABLES |= dict.fromkeys(_CALL_CHECKS, ExpectedCall)


class Suite:
    """The cases and canned results of a file. Raises UsageError if the file has a mistake."""

    def __init__(self, path: str, warn: Warn, only: Sequence[str] = ()) -> None:
        """With `only`, it keeps just the cases whose names match one of these patterns."""
        self.path = path
        self._text = as_text(read_bytes(path), path, warn=_raise_usage_error)
        if len(self._text) > _MAX_LOCATED_CHARS and not _CASE_KEY.search(self._text):
            raise self._no_case_error()  # Parsing a large wrong file would take seconds.
        context = {"warn": warn, "base": Path(path).parent}
        try:
            table = tomllib.loads(self._text, parse_float=_exact_float)
            file = _SuiteFile.model_validate(table, context=context)
        except ValidationError as error:
            # An unknown key comes first, since a misspelt key is also a missing one.
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            self._refuse(first["loc"], _explain(first["loc"], first["type"], first["msg"]))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}. Fix it.") from None
        self._numbered_cases = list(enumerate(file.case))
        self.results = file.results
        self._check_cases()
        if only:
            self._keep_only(only)

    @property
    def cases(self) -> list[Case]:
        return [case for _, case in self._numbered_cases]

    @property
    def canned_tools(self) -> set[str]:
        """The names of the tools that have a canned result in any case."""
        return {tool_name(name) for _, name in self._canned_tools()}

    @property
    def needs_judge(self) -> bool:
        """Whether any case or turn has a rubric."""
        return any(checks.judge for _, checks in self._all_checks())

    def check_tools(self, tools: Mapping[str, AnyTool], built_in: Collection[str]) -> None:
        """Refuse a misspelt tool name, which would never match or would let the real tool run."""
        for location, name in self._canned_tools():
            if name in built_in:
                self._refuse(location, f"{name} is built in, and takes no canned result.")
            if tool_name(name) not in tools:
                self._refuse(location, _no_such_tool(name, tools))
        known = [*tools, *built_in]
        for location, call in self._expected_calls():
            name = tool_name(call.name)
            if name not in known:
                self._refuse(location, _no_such_tool(call.name, known))
            if "never_calls" in location and name in tools:
                self._check_arguments(location, call, tools[name])

    def _keep_only(self, patterns: Sequence[str]) -> None:
        names = [case.name for case in self.cases]
        wanted = set()
        for pattern in patterns:
            found = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
            if not found:
                raise UsageError(f"{self.path} has no case '{pattern}'. {suggest(pattern, names)}")
            wanted.update(found)
        self._numbered_cases = [each for each in self._numbered_cases if each[1].name in wanted]

    def _check_arguments(self, location: _Location, call: ExpectedCall, tool: AnyTool) -> None:
        parameters = tool.parameters.get("properties")
        for key in call.arguments:
            if parameters and key not in parameters:
                message = f"{tool.name} has no argument '{key}'. {suggest(key, parameters)}"
                self._refuse(location, message)

    def _check_cases(self) -> None:
        if not self.cases:
            raise self._no_case_error()
        names = set()
        for index, case in self._numbered_cases:
            problem = None
            if case.name in names:
                problem = "has the name of an earlier one. Give it its own."
            elif bool(case.prompt) == bool(case.turn):
                problem = "needs either a prompt or [[case.turn]] tables."
            elif not any(checks.can_fail for checks in (case, *case.turn)):
                choices = ", ".join(Checks.model_fields)
                problem = f"has no check that could fail. Fill in one of {choices}."
            if problem:
                self._refuse(("case", index), f"The case '{case.name}' {problem}")
            names.add(case.name)

    def _canned_tools(self) -> Iterator[tuple[_Location, str]]:
        for name in self.results:
            yield ("results", name), name
        for index, case in self._numbered_cases:
            for name in case.results:
                yield ("case", index, "results", name), name

    def _all_checks(self) -> Iterator[tuple[_Location, Checks]]:
        for index, case in self._numbered_cases:
            yield ("case", index), case
            for turn_index, turn in enumerate(case.turn):
                yield ("case", index, "turn", turn_index), turn

    def _expected_calls(self) -> Iterator[tuple[_Location, ExpectedCall]]:
        for location, checks in self._all_checks():
            for key in _CALL_CHECKS:
                for index, call in enumerate(getattr(checks, key)):
                    yield (*location, key, index), call

    def _no_case_error(self) -> UsageError:
        return UsageError(f"{self.path} has no case. Add a [[case]] with a prompt and a check.")

    def _refuse(self, location: _Location, message: str) -> NoReturn:
        if len(self._text) > _MAX_LOCATED_CHARS:
            where = " ".join(str(step + 1 if isinstance(step, int) else step) for step in location)
        else:
            where = f"line {_find_line(location, self._text)}"
        raise UsageError(f"{self.path}, {where}: {message}") from None


def _exact_float(digits: str) -> float:
    number = Decimal(digits)
    return exact_number(number) if number.is_finite() else float(digits)


def _raise_usage_error(message: str) -> NoReturn:
    raise UsageError(message)


def _no_such_tool(name: str, known: Collection[str]) -> str:
    advice = suggest(name, known) if known else "No tool is on offer."
    return f"There is no tool named '{name}'. {advice}"


def _explain(location: _Location, kind: str, message: str) -> str:
    """One of pydantic's errors in the suite's own terms."""
    keys = [step for step in location if isinstance(step, str)]
    key = keys[-1]
    table = keys[-2] if len(keys) > 1 else None
    if kind == "extra_forbidden":
        known = _TABLES.get(table, _SuiteFile).model_fields
        return f"Unknown key '{key}'. {suggest(key, known)}"
    if kind == "missing":
        return f"Add '{key}' to this entry of '{table}': it is required."
    if key in ("case", "turn"):
        return f"Begin each {key} with [[{'case.turn' if key == 'turn' else key}]]."
    if kind == "model_type":
        return f"Write each of '{key}' as a tool's name, or as {{ name = ..., arguments = ... }}."
    return f"Fix '{key}': {message.removeprefix('Value error, ').rstrip('.')}."


def _find_line(location: _Location, text: str) -> int:
    """The line of a value. tomllib keeps no positions, so this bisects the text's prefixes."""
    cuts = [statement.start() for statement in _STATEMENT_START.finditer(text)] + [len(text)]

    def depth_before(cut: int) -> int:
        for end in cuts[cut:]:
            with suppress(tomllib.TOMLDecodeError):  # The cut is within a value of several lines.
                return _depth(location, tomllib.loads(text[:end]))
        raise AssertionError("The whole text is valid.")

    after = bisect_left(range(len(cuts)), depth_before(-1), key=depth_before)
    return text.count("\n", 0, cuts[max(after - 1, 0)]) + 1


def _depth(location: _Location, value: Any) -> int:
    """How many of the location's steps exist in the value."""
    try:
        return 1 + _depth(location[1:], value[location[0]])
    except (LookupError, TypeError):
        return 0
