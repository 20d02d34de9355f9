"""`agent ask`"""

from dataclasses import dataclass, replace
from typing import Annotated

from typer import Argument, Exit, Option

from agent_cli.cli.flags import EndpointFlags, ToolFlags, TurnFlags
from agent_cli.errors import UsageError

_MOST_JOBS = 256


@dataclass(frozen=True)
class PipeFlags:
    json: Annotated[bool, Option("--json", help="Print the result as one JSON object.")] = False
    jsonl: Annotated[bool, Option("--jsonl", help="Print each event as a line of JSON.")] = False
    live: Annotated[bool, Option("--live", help="Print text as it arrives.")] = False
    schema: Annotated[
        str | None,
        Option(
            metavar="FILE|FIELDS",
            help="Answer with JSON that fits a schema, such as 'name, age: integer'.",
        ),
    ] = None
    json_answer: Annotated[bool, Option("--json-answer", help="Answer with any JSON.")] = False
    code: Annotated[bool, Option("--code", help="Print only the answer's code block.")] = False
    each: Annotated[bool, Option("--each", help="Run once for each line of stdin.")] = False
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", help="Lines at a time; 4 by default.")
    ] = None
    no_stdin: Annotated[bool, Option("--no-stdin", help="Do not read stdin.")] = False
    quiet: Annotated[bool, Option("--quiet", "-q", help="Only errors on stderr.")] = False


def ask(
    endpoint: EndpointFlags,
    turn: TurnFlags,
    tools: ToolFlags,
    flags: PipeFlags,
    prompt: Annotated[
        list[str] | None, Argument(metavar="PROMPT", help="Piped text is added to it.")
    ] = None,
) -> None:
    """One question and one answer, fit for a pipe."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.ask import Pipe
    from agent_cli.frontends.schema import answer_format

    with Pipe(_form(flags), quiet=flags.quiet, yes=tools.yes) as pipe:
        _check(flags, turn)
        options = replace(
            options_from(endpoint, tools, turn, pipe.warn),
            answer_format=answer_format(flags.schema, any_json=flags.json_answer, code=flags.code),
        )
        text, attach = " ".join(prompt or []), turn.attach or []
        if flags.each:
            from agent_cli.frontends import batch

            batch.run(pipe, options, text, attach, flags.jobs or 4)
        else:
            pipe.ask(options, text, attach, piped=not flags.no_stdin)
    raise Exit(pipe.exit_code)


def _form(flags: PipeFlags) -> str:
    chosen = {
        "rows": flags.each,
        "json": flags.json,
        "jsonl": flags.jsonl,
        "live": flags.live,
        "code": flags.code,
        "data": flags.schema or flags.json_answer,
    }
    return next((form for form in chosen if chosen[form]), "answer")


def _check(flags: PipeFlags, turn: TurnFlags) -> None:
    from agent_cli.cli.options import refuse_together as refuse

    refuse(json=flags.json, jsonl=flags.jsonl, live=flags.live)
    refuse(schema=flags.schema, json_answer=flags.json_answer, code=flags.code, live=flags.live)
    refuse(each=flags.each, jsonl=flags.jsonl, live=flags.live)
    refuse(each=flags.each, continue_=turn.continue_, resume=turn.resume)
    refuse(each=flags.each, no_stdin=flags.no_stdin)
    if flags.jobs is not None and not (flags.each and 1 <= flags.jobs <= _MOST_JOBS):
        raise UsageError(f"--jobs goes with --each, and takes a number from 1 to {_MOST_JOBS}.")
