"""`agent eval`"""

from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Argument, Exit

from agent_cli.cli.ask import MAX_JOBS
from agent_cli.cli.command import flag
from agent_cli.cli.completions import agents, models, profiles
from agent_cli.cli.flags import EndpointFlags, ToolFlags, TurnFlags
from agent_cli.errors import UsageError
from agent_cli.util.quick_dataclass import quick_dataclass

_MAX_REPEATS = 1000
_runs = partial(flag, "Runs")
_output = partial(flag, "Output")


@quick_dataclass
class ComparedFlags(EndpointFlags):
    profile: list[str] | None = flag(
        "Model", "--profile -p NAME", "Use this profile. Give several to compare them.", profiles
    )  # type: ignore[assignment]
    model: list[str] | None = flag(
        "Model", "--model -m ID", "Use this model. Give several to compare them.", models
    )  # type: ignore[assignment]


@quick_dataclass
class ComparedToolFlags(ToolFlags):
    agent: list[str] | None = flag(
        "Prompt", "--agent NAME|FILE", "Use this agent. Give several to compare them.", agents
    )  # type: ignore[assignment]


@quick_dataclass
class EvalFlags:
    schema: str | None = flag(
        "Prompt", "--schema FILE|FIELDS", "Ask for answers in JSON that fits a schema."
    )
    case: list[str] | None = _runs("--case NAME", "Run only the cases of this name or glob.")
    repeat: int = _runs("--repeat N", "Run each case this often, for a pass rate.", default=1)
    jobs: int = _runs("--jobs -j N", "Run this many cases at a time; 4 by default.", default=4)
    judge: str | None = _runs("--judge NAME", "Grade rubrics with this profile or model.", profiles)
    json: bool = _output("--json", "Print a list with a row for each case.")
    junit: str | None = _output("--junit FILE", "Write a JUnit XML report too.")
    quiet: bool = _output("--quiet -q", "Show only errors and warnings on stderr.")


def evaluate(
    endpoints: ComparedFlags,
    turn: TurnFlags,
    tools: ComparedToolFlags,
    flags: EvalFlags,
    file: Annotated[str, Argument(metavar="FILE", help="The suite, in TOML.")],
) -> None:
    """Run a suite of cases, and check what the assistant does."""
    from agent_cli.cli.options import answer_format_from, options_from
    from agent_cli.frontends.ask import Pipe
    from agent_cli.frontends.evals.reports import Report
    from agent_cli.frontends.evals.runs import Evaluation
    from agent_cli.frontends.evals.suite import Suite

    with Pipe("answer", quiet=flags.quiet, yes=tools.yes) as pipe:
        _check(flags)
        suite = Suite(file, pipe.notify, flags.case or ())
        answer_format = answer_format_from(flags.schema, pipe.notify)
        compared = _compared(endpoints, tools)
        candidates = [options_from(*each, turn, notify=pipe.notify) for each in compared]
        recording = candidates[0].recording  # One replay serves them all, in the recorded order.
        judge_options = options_from(
            compared[0][0],
            ToolFlags(no_project=tools.no_project),
            TurnFlags(
                max_cost=turn.max_cost, max_total_tokens=turn.max_total_tokens, no_save=turn.no_save
            ),
        )
        evaluation = Evaluation(
            suite=suite,
            report=Report(pipe.streams, file, as_json=flags.json, junit=flags.junit),
            pipe=pipe,
            attach=turn.attach or [],
            repeat=flags.repeat,
            jobs=flags.jobs,
            judge_options=replace(judge_options, recording=recording),
            judge_name=flags.judge,
        )
        pipe.exit_code = evaluation.run(
            [replace(each, answer_format=answer_format, recording=recording) for each in candidates]
        )
    raise Exit(pipe.exit_code)


def _compared(
    flags: ComparedFlags, tools: ComparedToolFlags
) -> list[tuple[EndpointFlags, ToolFlags]]:
    """The flags for each of the agents, and each of the profiles or models, to compare."""
    profile_names = _unique_or_default(flags.profile)
    model_names = _unique_or_default(flags.model)
    if len(profile_names) > 1 and len(model_names) > 1:
        raise UsageError("Compare several profiles or several models, not both at once.")
    return [
        (
            EndpointFlags(**vars(flags) | {"profile": profile, "model": model}),
            replace(ToolFlags(**vars(tools)), agent=agent),
        )
        for agent in _unique_or_default(tools.agent)
        for profile in profile_names
        for model in model_names
    ]


def _unique_or_default(names: list[str] | None) -> list[str | None]:
    return list(dict.fromkeys(names)) if names else [None]


def _check(flags: EvalFlags) -> None:
    if not 1 <= flags.jobs <= MAX_JOBS:
        raise UsageError(f"--jobs takes a number from 1 to {MAX_JOBS}.")
    if not 1 <= flags.repeat <= _MAX_REPEATS:
        raise UsageError(f"--repeat takes a number from 1 to {_MAX_REPEATS:,}.")
