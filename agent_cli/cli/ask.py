"""`agent ask`"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from agent_cli.cli.command import flag
from agent_cli.cli.flags import ConversationFlags, EndpointFlags, ToolFlags, TurnFlags
from agent_cli.errors import UsageError
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.assistant.options import Options
    from agent_cli.frontends.ask import Pipe

MAX_JOBS = 256
_output = partial(flag, "Output")
_batch = partial(flag, "Batches")


@quick_dataclass
class PipeFlags:
    json: bool = _output("--json", "Print the answer, calls and counts as one object.")
    jsonl: bool = _output("--jsonl", "Print each event as a line of JSON.")
    live: bool = _output("--live", "Print text as it arrives.")
    schema: str | None = _output(
        "--schema FILE|FIELDS", "Answer with JSON that fits a schema, such as 'name, age: integer'."
    )
    json_answer: bool = _output("--json-answer", "Answer with any JSON.")
    code: bool = _output("--code", "Print only the answer's code block.")
    quiet: bool = _output("--quiet -q", "Show only errors and warnings on stderr.")
    no_stdin: bool = flag("Prompt", "--no-stdin", "Do not wait for piped text.")
    each: bool = _batch("--each", "Ask once for each line of stdin.")
    input: str | None = _batch(
        "--input csv|jsonl", "Read records, and fill in each {column} of the prompt."
    )
    output: str | None = _batch(
        "--output FILE",
        "Save the rows in this JSON Lines or .csv file. A second run adds what is missing.",
    )
    jobs: int | None = _batch("--jobs -j N", "Ask for this many rows at a time; 4 by default.")


def ask(
    endpoint: EndpointFlags,
    turn: TurnFlags,
    tools: ToolFlags,
    conversation: ConversationFlags,
    flags: PipeFlags,
    prompt: Annotated[
        list[str] | None, Argument(metavar="PROMPT", help="What to ask. Piped text is added to it.")
    ] = None,
) -> None:
    """Ask one question, and print the answer."""
    from agent_cli.cli.options import answer_format_from, options_from
    from agent_cli.frontends.ask import Pipe

    with Pipe(_form(flags), quiet=flags.quiet, yes=tools.yes) as pipe:
        _check(flags, tools, conversation)
        options = options_from(endpoint, tools, turn, conversation, pipe.notify)
        answer_format = answer_format_from(
            flags.schema, pipe.notify, any_json=flags.json_answer, code=flags.code
        )
        options = replace(options, answer_format=answer_format)
        text = " ".join(prompt or [])
        attach = turn.attach or []
        if flags.each:
            from agent_cli.frontends import batch

            if options.agent:
                options, text = _for_batch_of_agent(
                    options, text, pipe, has_columns=bool(flags.input)
                )
            job = batch.Job(
                prompt=text,
                attach=attach,
                workers=flags.jobs or 4,
                input_format=flags.input and flags.input.lower(),
                output=flags.output,
            )
            batch.run(pipe, options, job)
        else:
            pipe.answer(options, text, attach, piped=not flags.no_stdin)
    raise Exit(pipe.exit_code)


def _for_batch_of_agent(
    options: "Options", text: str, pipe: "Pipe", *, has_columns: bool
) -> tuple["Options", str]:
    """Put the agent's prompt into the batch's own, so that the columns can fill it in."""
    from agent_cli.assistant.agents import answer_format_of, load_agent, opening_prompt
    from agent_cli.util.placeholders import fill_some

    agent = load_agent(str(options.agent), options)
    variables = dict(options.variables or {})
    opening = (
        fill_some(agent.prompt, variables) if has_columns else opening_prompt(agent, variables)
    )
    answer_format = options.answer_format or answer_format_of(agent, pipe.notify)
    options = replace(options, variables=None, answer_format=answer_format)
    return options, "\n\n".join(filter(None, [opening, text]))


def _form(flags: PipeFlags) -> str:
    """The name of the writer that the flags ask for."""
    chosen = {
        "rows": flags.each,
        "json": flags.json,
        "jsonl": flags.jsonl,
        "live": flags.live,
        "code": flags.code,
        "data": flags.schema or flags.json_answer,
    }
    return next((form for form in chosen if chosen[form]), "answer")


def _check(flags: PipeFlags, tools: ToolFlags, conversation: ConversationFlags) -> None:
    from agent_cli.cli.options import refuse_together as refuse

    refuse(json=flags.json, jsonl=flags.jsonl, live=flags.live)
    refuse(schema=flags.schema, json_answer=flags.json_answer, code=flags.code, live=flags.live)
    refuse(each=flags.each, jsonl=flags.jsonl, live=flags.live)
    refuse(each=flags.each, continue_=conversation.continue_, resume=conversation.resume)
    refuse(each=flags.each, name=conversation.name)
    refuse(each=flags.each, no_stdin=flags.no_stdin)
    refuse(each=flags.each, wait_for_approval=tools.wait_for_approval)
    for name in ("output", "input", "jobs"):
        if getattr(flags, name) is not None and not flags.each:
            raise UsageError(f"--{name} goes with --each, which asks once for each line of stdin.")
    if flags.output == "":
        raise UsageError("--output takes the name of a file.")
    if flags.input is not None and flags.input.lower() not in ("csv", "jsonl"):
        raise UsageError("--input takes csv or jsonl. Give the file on stdin.")
    if flags.jobs is not None and not 1 <= flags.jobs <= MAX_JOBS:
        raise UsageError(f"--jobs takes a number from 1 to {MAX_JOBS}.")
