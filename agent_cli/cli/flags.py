"""Flags that several commands share. A field named as a setting overrides that setting."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import Field, field, fields, is_dataclass
from functools import partial, wraps
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from agent_cli.cli import completions as complete
from agent_cli.util.quick_dataclass import quick_dataclass


def flag(
    heading: str,
    names: str,
    help: str,
    values: Callable[..., list[str]] | None = None,
    default: object = None,
) -> Any:
    """A field of a group of flags. `names` is as --help shows it, such as `--model -m ID`."""
    words = names.split()
    declarations = [word for word in words if word.startswith("-")]
    option = partial(
        Option,
        *declarations,
        metavar=None if words[-1].startswith("-") else words[-1],
        help=help,
        autocompletion=values,
        rich_help_panel=heading,
        show_default=False,
    )
    spellings = {spelling for each in declarations for spelling in each.split("/")}
    return field(default=default, metadata={"option": option, "spellings": spellings})


class CommandWithHeadings(TyperCommand):
    """Groups the flags in --help. Typer does that only with Rich, which is slow to import."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                heading = getattr(parameter, "rich_help_panel", None) or usual
                names = record[0].split(" <")[0]
                meaning = record[1].removesuffix("  [required]")
                sections.setdefault(heading, []).append((names, meaning))
        sections["Options"] = sections.pop("Options", [])
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)


_HEADINGS = ("Arguments", "Model", "Prompt", "Tools", "Permissions", "Limits", "Conversation")
_model = partial(flag, "Model")
_prompt = partial(flag, "Prompt")
_tools = partial(flag, "Tools")
_permissions = partial(flag, "Permissions")
_limits = partial(flag, "Limits")
_conversation = partial(flag, "Conversation")

Yes = Annotated[bool, Option("--yes", "-y", help="Go ahead without asking.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@quick_dataclass
class EndpointFlags:
    profile: str | None = _model(
        "--profile -p NAME", "Use this profile of your config.", complete.profiles
    )
    provider: str | None = _model(
        "--provider NAME", "Use this provider, such as runware.", complete.providers
    )
    model: str | None = _model(
        "--model -m ID", "Use this model. `agent models` lists them.", complete.models
    )
    base_url: str | None = _model("--base-url URL", "Use the endpoint at this address.")
    wire: str | None = _model(
        "--wire API", "The API to speak: chat, responses or messages.", complete.wires
    )


@quick_dataclass
class ToolFlags:
    agent: str | None = _prompt(
        "--agent NAME|FILE", "Use this named agent. `agent agents` lists them.", complete.agents
    )
    toolbox: list[str] | None = _tools(
        "--toolbox NAME", "Add a bundled tool. `work` adds editing and the shell.", complete.toolbox
    )
    tools: list[str] | None = _tools("--tools PATH", "Add a Python file of tools, or a directory.")
    mcp: list[str] | None = _tools("--mcp FILE", "Add the MCP servers that this file lists.")
    openapi: list[str] | None = _tools("--openapi FILE|URL", "Add the operations of an API.")
    sqlite: list[str] | None = _tools("--sqlite FILE", "Add a SQLite database, for reading only.")
    postgres: list[str] | None = _tools(
        "--postgres URL", "Add a PostgreSQL database, for reading only."
    )
    docs: list[str] | None = _tools(
        "--docs DIR", "Add a search of the documents in this directory."
    )
    no_tools: bool = _tools("--no-tools", "Give the model no tools.")
    tool_search: bool | None = _tools(
        "--tool-search/--no-tool-search",
        "Let the model look tools up as it needs them. On by default if there are many.",
    )
    allow: list[str] | None = _permissions(
        "--allow RULE",
        "Run a tool without asking, or only some calls, as in 'run_shell(git diff *)'.",
        complete.tools,
    )
    deny: list[str] | None = _permissions(
        "--deny RULE", "Never run this tool or these calls, even with --yes.", complete.tools
    )
    yes: bool = _permissions("--yes -y", "Run every tool without asking.")
    sandbox: bool | None = _permissions(
        "--sandbox/--no-sandbox",
        "Run shell commands without asking, with no network and no writing outside the project.",
    )
    sandbox_network: bool | None = _permissions(
        "--sandbox-network", "Let commands in the sandbox use the network."
    )
    add_dir: list[str] | None = _permissions(
        "--add-dir DIR", "Let tools work in this directory too."
    )
    plan: bool | None = _permissions(
        "--plan/--no-plan", "Run only the tools that read, to get a plan."
    )
    no_project: bool = _permissions(
        "--no-project", "Ignore AGENTS.md, skills and the project's config."
    )
    strict: bool | None = _permissions(
        "--strict/--no-strict",
        "Stop if a guard, the project's config, a plugin or a source is left out.",
    )


@quick_dataclass
class TurnFlags:
    reasoning: str | None = _model(
        "--reasoning LEVEL",
        "How hard to think: on, off, minimal, low, medium, high, xhigh or max. "
        "`first` thinks before the first step only.",
        complete.reasoning,
    )
    temperature: float | None = _model(
        "--temperature N", "A higher number gives more varied answers."
    )
    fallback: str | None = _model(
        "--fallback NAME", "A profile or model to use if the first is down.", complete.profiles
    )
    stream: bool | None = _model("--stream/--no-stream", "Get replies piece by piece, or whole.")
    attach: list[str] | None = _prompt(
        "--attach -a FILE", "Send a text file, a PDF or an image along."
    )
    var: list[str] | None = _prompt(
        "--var NAME=VALUE", "Fill in a placeholder of the agent's prompt."
    )
    system: str | None = _prompt("--system -s TEXT", "Replace the system prompt.")
    system_file: str | None = _prompt(
        "--system-file FILE", "Read the system prompt from this file."
    )
    append_system: str | None = _prompt("--append-system TEXT", "Add to the system prompt.")
    tool_choice: str | None = _tools(
        "--tool-choice CHOICE",
        "auto, none, required, or a tool that must be called first.",
        complete.tool_choices,
    )
    only_chosen_tool: bool | None = _tools(
        "--only-chosen-tool", "Offer only the tool of --tool-choice for that call."
    )
    subagents: bool | None = _tools(
        "--subagents/--no-subagents", "Let the model hand tasks to copies of itself."
    )
    max_tokens: int | None = _limits("--max-tokens N", "Cut a reply off after this many tokens.")
    max_steps: int | None = _limits(
        "--max-steps N", "End a turn after this many requests; 50 by default."
    )
    max_total_tokens: int | None = _limits(
        "--max-total-tokens N", "Stop a turn or a batch once it has used this many tokens."
    )
    max_cost: float | None = _limits(
        "--max-cost USD", "Stop a turn or a batch once it has spent this much."
    )
    check: str | None = _limits(
        "--check COMMAND", "Run this after each answer, and send the model back if it fails."
    )
    timeout: float | None = _limits(
        "--timeout SECONDS", "Give up if the model sends nothing for this long."
    )
    no_save: bool = _conversation("--no-save", "Save no conversation, usage or undo history.")
    record: str | None = _conversation("--record FILE", "Save the model's replies, for --replay.")
    replay: str | None = _conversation(
        "--replay FILE", "Use recorded replies, with no model. Tools still run."
    )
    trace: bool | None = flag(
        "Options", "--trace/--no-trace", "Send OpenTelemetry spans to a collector."
    )
    debug: bool = flag("Options", "--debug", "Show each request and reply, without keys.")


@quick_dataclass
class ConversationFlags:
    continue_: bool = _conversation("--continue -c", "Resume the latest conversation.")
    here: bool = _conversation("--here", "With --continue: the latest begun in this directory.")
    resume: str | None = _conversation(
        "--resume ID", "Resume the conversation of this id or name.", complete.conversations
    )
    fork: bool = _conversation("--fork", "Resume a copy, and leave the original as it is.")
    name: str | None = _conversation("--name NAME", "Name the conversation, to find it again.")


def with_flag_groups(
    command: Callable[..., None], arguments: Sequence[str] | None = None
) -> Callable[..., None]:
    """Give the command a flag for each field of its dataclass parameters, which Typer cannot.

    With the command line's `arguments`, it gets only the flags in them: Typer is slow to build all.
    """
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    flags = [each for group in groups.values() for each in fields(group)]
    wanted = flags if arguments is None else _flags_in(arguments, flags)
    spread: list[inspect.Parameter] = []
    for parameter in own:
        if parameter.name in groups:
            members = fields(parameter.annotation)
            spread += [_as_parameter(each) for each in members if each in wanted]
        else:
            spread.append(parameter)

    @wraps(command)
    def with_groups_rebuilt(**values: Any) -> None:
        for name, group in groups.items():
            given = {each.name: values.pop(each.name, _default(each)) for each in fields(group)}
            values[name] = group(**given)
        command(**values)

    by_keyword = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread]
    vars(with_groups_rebuilt)["__signature__"] = inspect.Signature(by_keyword)
    with_groups_rebuilt.__annotations__ = {each.name: each.annotation for each in spread}
    return with_groups_rebuilt


def _flags_in(arguments: Sequence[str], flags: list[Field[Any]]) -> list[Field[Any]]:
    """The flags that are named. After any other, such as --help or a typo, all are needed."""
    by_spelling = {spelling: each for each in flags for spelling in each.metadata["spellings"]}
    named = [argument.partition("=")[0] for argument in arguments if argument.startswith("-")]
    if any(spelling not in by_spelling for spelling in named):
        return flags
    return [by_spelling[spelling] for spelling in named]


def _as_parameter(each: Field[Any]) -> inspect.Parameter:
    annotation = Annotated[each.type, each.metadata["option"]()]  # type: ignore[name-defined]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(each.name, kind, default=_default(each), annotation=annotation)


def _default(each: Field[Any]) -> object:
    return False if each.type is bool else each.default
