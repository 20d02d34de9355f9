"""`agent ask`"""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Exit, Option

from agent_cli.cli.options import ToolOptions, TurnOptions, Where


@dataclass(frozen=True)
class PipeOptions:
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
    where: Where,
    turn: TurnOptions,
    tools: ToolOptions,
    pipe: PipeOptions,
    prompt: Annotated[
        list[str] | None, Argument(metavar="PROMPT", help="Piped text is added to it.")
    ] = None,
) -> None:
    """One question and one answer, fit for a pipe."""
    from agent_cli.cli.asking.command import AskCommand

    raise Exit(AskCommand(where, turn, tools, pipe).run(" ".join(prompt or [])))
