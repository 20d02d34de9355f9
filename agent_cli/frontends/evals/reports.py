"""Reports the outcome of a suite: as text, as JSON and as JUnit XML."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from agent_cli.errors import UsageError
from agent_cli.events import Usage
from agent_cli.frontends.evals.checks import Activity, Failure
from agent_cli.frontends.evals.judge import Verdict
from agent_cli.terminal import formatting
from agent_cli.terminal.streams import Streams, emit, emit_json
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, pluralize, printable

_INTERRUPTED = Failure("an answer", "The run was interrupted.", is_error=True)
_JUNIT_START = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<testsuite")
# The only characters that `printable` lets through and XML does not allow.
_NOT_IN_XML = dict.fromkeys([0xFFFE, 0xFFFF], "\ufffd")


@dataclass
class Trial:
    """One run of a case. It counts as failed until it has ended."""

    activity: Activity = field(default_factory=Activity)
    failures: list[Failure] = field(default_factory=lambda: [_INTERRUPTED])
    verdicts: list[Verdict] = field(default_factory=list)
    seconds: float = 0


@quick_dataclass
class CaseRow:
    """How one case went on one model or agent."""

    name: str
    agent: str | None
    profile: str | None
    model: str
    trials: list[Trial]

    @property
    def model_label(self) -> str:
        names = ", ".join(filter(None, [self.agent, self.profile]))
        return f"{names} ({self.model})" if names else self.model

    @property
    def finished(self) -> bool:
        return all(_INTERRUPTED not in trial.failures for trial in self.trials)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[Failure]:
        """The failures of all the trials, without repeats."""
        failures = (failure for trial in self.trials for failure in trial.failures)
        return list(dict.fromkeys(failures))


Table = list[CaseRow]
"""The rows of one model or agent."""


class Report:
    """Prints the cases as they finish and a summary at the end, and writes the JUnit file."""

    def __init__(self, streams: Streams, suite: str, *, as_json: bool, junit: str | None) -> None:
        self._out = streams.out
        self._suite = suite
        self._as_json = as_json
        self._junit = junit
        self._unshown = deque[tuple[str, CaseRow]]()
        """The rows still to print, each after its heading."""

    @contextmanager
    def of(self, tables: list[Table]) -> Iterator[None]:
        """Report on the tables, which the block fills in unless it is interrupted."""
        is_comparison = len(tables) > 1
        for first, *others in tables:
            heading = f"{_sanitize(first.model_label)}\n" if is_comparison else ""
            self._unshown.append((heading, first))
            self._unshown.extend(("", row) for row in others)
        self._write_junit(tables)  # An earlier run's passes must not outlive a kill of this one.
        try:
            yield
        finally:
            self._write_junit(tables)
            if self._as_json:
                rows = [_row_as_json(row) for table in tables for row in table]
                emit_json(self._out, rows, indent=2)
        if not self._as_json:
            summary = _comparison(tables) if is_comparison else _summary(tables[0])
            emit(self._out, f"\n{summary}{_judge_summary(tables)}")

    def show_finished(self) -> None:
        """Print the cases that have finished, in the suite's order."""
        while self._unshown and not self._as_json:
            heading, row = self._unshown[0]
            if not row.finished:
                return
            self._unshown.popleft()
            rate = f": {_pass_rate(row.trials)}" if len(row.trials) > 1 else ""
            line = f"{'pass' if row.passed else 'FAIL'}  {one_line(row.name, 200)}{rate}"
            details = "".join(f"      {detail}\n" for detail in _details(row).splitlines())
            emit(self._out, f"{heading}{_sanitize(line)}\n{details}")

    def _write_junit(self, tables: list[Table]) -> None:
        if self._junit is None:
            return
        path = Path(self._junit)
        advice = "Give --junit another path."
        try:
            if path.is_file() and path.stat().st_size and not _is_junit(path):
                raise UsageError(f"{path} is not a JUnit report, and stays as it is. {advice}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_junit(self._suite, tables), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}. {advice}") from None


def _is_junit(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_JUNIT_START.match(file.read(1000)))


def _sanitize(text: str) -> str:
    return printable(redact(text))


def _details(row: CaseRow) -> str:
    """The lines below a case: its failures, or else the judge's reasons in its first run."""
    lines = []
    for failure in row.failures:
        lines.append(_labelled("expected", _in_turn(failure.turn) + failure.expected))
        lines.append(_labelled("happened", failure.happened))
    if row.passed:
        for verdict in row.trials[0].verdicts:
            lines.append(_labelled("judge", _in_turn(verdict.turn) + verdict.reason))
    return _sanitize("\n".join(lines))


def _in_turn(turn: int | None) -> str:
    return f"in turn {turn}, " if turn else ""


def _labelled(label: str, text: str) -> str:
    prefix = f"{label}: "
    return prefix + text.replace("\n", "\n" + " " * len(prefix))


def _count_passes(trials: list[Trial]) -> int:
    return sum(not trial.failures for trial in trials)


def _pass_rate(trials: list[Trial]) -> str:
    passes = _count_passes(trials)
    return f"{passes:,} of {len(trials):,} ({100 * passes // len(trials)}%)"


def _total_usage(trials: list[Trial]) -> Usage:
    """The sum, or None in a field that lacks a request, which would make a model look cheap."""
    total = sum((trial.activity.usage for trial in trials), Usage())
    if any(trial.activity.lacks_counts for trial in trials):
        total = Usage(cost=total.cost)
    if any(trial.activity.lacks_cost for trial in trials):
        total = replace(total, cost=None)
    return total


def _total_seconds(trials: list[Trial]) -> float:
    return round(sum(trial.seconds for trial in trials), 3)


def _all_trials(table: Table) -> list[Trial]:
    return [trial for row in table for trial in row.trials]


def _summary(table: Table) -> str:
    trials = _all_trials(table)
    passed = f"{sum(row.passed for row in table):,} of {pluralize(len(table), 'case')} passed"
    runs = f", and of their runs {_pass_rate(trials)}" if len(trials) > len(table) else ""
    return f"{passed}{runs} · {formatting.usage_text(_total_usage(trials))}\n"


def _judge_summary(tables: list[Table]) -> str:
    verdicts: list[Verdict] = []
    for table in tables:
        verdicts += [verdict for trial in _all_trials(table) for verdict in trial.verdicts]
    if not verdicts:
        return ""
    usage = sum((verdict.usage for verdict in verdicts), Usage())
    times = pluralize(len(verdicts), "time")
    return f"The judge was asked {times} · {formatting.usage_text(usage)}\n"


def _comparison(tables: list[Table]) -> str:
    lines = [
        [
            "AGENT" if tables[0][0].agent else "MODEL",
            "PASSED",
            "TOKENS IN",
            "TOKENS OUT",
            "COST",
            "TIME PER RUN",
        ]
    ]
    for table in tables:
        trials = _all_trials(table)
        usage = _total_usage(trials)
        lines.append(
            [
                _sanitize(table[0].model_label),
                _pass_rate(trials),
                "?" if usage.input_tokens is None else f"{usage.input_tokens:,}",
                "?" if usage.output_tokens is None else f"{usage.output_tokens:,}",
                "?" if usage.cost is None else formatting.usage_text(Usage(cost=usage.cost)),
                formatting.duration(_total_seconds(trials) / len(trials)),
            ]
        )
    return formatting.columns(lines)


def _row_as_json(row: CaseRow) -> Json:
    return {
        "name": row.name,
        "passed": row.passed,
        "pass_rate": _count_passes(row.trials) / len(row.trials),
        "agent": row.agent,
        "profile": row.profile,
        "model": row.model,
        "usage": _total_usage(row.trials),
        "seconds": _total_seconds(row.trials),
        "runs": list(map(_trial_as_json, row.trials)),
    }


def _trial_as_json(trial: Trial) -> Json:
    return {
        "passed": not trial.failures,
        "failures": [
            {"expected": each.expected, "happened": redact(each.happened), "turn": each.turn}
            for each in trial.failures
        ],
        "answer": redact(trial.activity.answer),
        "tool_calls": trial.activity.calls,
        "steps": trial.activity.steps,
        "verdicts": [replace(each, reason=redact(each.reason)) for each in trial.verdicts],
    }


def _junit(suite: str, tables: list[Table]) -> str:
    root = Element("testsuites", name=_sanitize(suite))
    for table in tables:
        name = _sanitize(f"{Path(suite).stem}: {table[0].model_label}")
        seconds = _total_seconds(_all_trials(table))
        group = SubElement(root, "testsuite", name=name, time=f"{seconds:.3f}")
        group.extend([_junit_case(row, name) for row in table])
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    text = tostring(root, encoding="unicode").translate(_NOT_IN_XML)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _junit_case(row: CaseRow, group: str) -> Element:
    seconds = _total_seconds(row.trials)
    case = Element("testcase", name=_sanitize(row.name), classname=group, time=f"{seconds:.3f}")
    if failures := row.failures:
        tag = "error" if all(failure.is_error for failure in failures) else "failure"
        message = f"Expected {failures[0].expected}, but: {failures[0].happened}"
        rate = f"Passed {_pass_rate(row.trials)}.\n" if len(row.trials) > 1 else ""
        outcome = SubElement(case, tag, message=one_line(_sanitize(message), 300))
        outcome.text = rate + _details(row)
    elif reasons := _details(row):
        SubElement(case, "system-out").text = reasons
    return case
