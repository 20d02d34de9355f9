"""Flags that several commands share. A field named as a setting overrides that setting."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial, wraps
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from agent_cli.cli import completions as complete


def flag(
    heading: str, names: str, help: str, values: Callable[..., list[str]] | None = None
) -> Any:
    """`names` is the flag as --help shows it, such as `--model -m ID`."""
    words = names.split()
    return Option(
        *(word for word in words if word.startswith("-")),
        metavar=None if words[-1].startswith("-") else words[-1],
        help=help,
        autocompletion=values,
        rich_help_panel=heading,
        show_default=False,
    )


class CommandWithHeadings(TyperCommand):
    """Typer groups flags only in its Rich help, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                heading = getattr(parameter, "rich_help_panel", None) or usual
                sections.setdefault(heading, []).append((record[0].split(" <")[0], record[1]))
        sections["Options"] = sections.pop("Options", [])
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)


_HEADINGS = ("Arguments", "Model", "Prompt", "Tools", "Permissions", "Limits", "Conversation")
_model, _prompt, _tools, _permissions, _limits, _conversation = (
    partial(flag, heading) for heading in _HEADINGS[1:]
)
Text = str | None
Texts = list[str] | None
Switch = bool | None


@dataclass(frozen=True)
class EndpointFlags:
    profile: Annotated[
        Text, _model("--profile -p NAME", "Use this profile of your config.", complete.profiles)
    ] = None
    provider: Annotated[
        Text, _model("--provider NAME", "Use this provider, such as runware.", complete.providers)
    ] = None
    model: Annotated[
        Text, _model("--model -m ID", "Use this model. `agent models` lists them.", complete.models)
    ] = None
    base_url: Annotated[Text, _model("--base-url URL", "Send requests to this address.")] = None
    wire: Annotated[
        Text,
        _model("--wire API", "The address's API: chat, responses or messages.", complete.wires),
    ] = None


@dataclass(frozen=True)
class ToolFlags:
    toolbox: Annotated[
        Texts,
        _tools(
            "--toolbox NAME",
            "Add a bundled tool. `work` adds editing and the shell.",
            complete.toolbox,
        ),
    ] = None
    tools: Annotated[
        Texts, _tools("--tools PATH", "Add a Python file of tools, or a directory.")
    ] = None
    mcp: Annotated[Texts, _tools("--mcp FILE", "Add the MCP servers that this file lists.")] = None
    openapi: Annotated[Texts, _tools("--openapi FILE|URL", "Add the operations of an API.")] = None
    sqlite: Annotated[Texts, _tools("--sqlite FILE", "Add a database, for reading only.")] = None
    no_tools: Annotated[bool, _tools("--no-tools", "Give the model no tools.")] = False
    tool_search: Annotated[
        Switch,
        _tools(
            "--tool-search/--no-tool-search",
            "Have the model search for an API's tools. By default, if there are many.",
        ),
    ] = None
    allow: Annotated[
        Texts,
        _permissions(
            "--allow RULE",
            "Run this unasked: a tool, or as in 'run_shell(git diff *)'.",
            complete.tools,
        ),
    ] = None
    deny: Annotated[
        Texts, _permissions("--deny RULE", "Never run this, even with --yes.", complete.tools)
    ] = None
    yes: Annotated[bool, _permissions("--yes -y", "Run every tool without asking.")] = False
    sandbox: Annotated[
        Switch,
        _permissions(
            "--sandbox/--no-sandbox",
            "Run shell commands unasked, with no network and no writing outside the project.",
        ),
    ] = None
    sandbox_network: Annotated[
        Switch, _permissions("--sandbox-network", "Let commands in the sandbox use the network.")
    ] = None
    add_dir: Annotated[
        Texts, _permissions("--add-dir DIR", "Let tools work in this directory too.")
    ] = None
    no_project: Annotated[
        bool, _permissions("--no-project", "Ignore AGENTS.md, skills and the project's set-up.")
    ] = False


@dataclass(frozen=True)
class TurnFlags:
    reasoning: Annotated[
        Text,
        _model(
            "--reasoning LEVEL",
            "How hard to think: on, off, minimal, low, medium, high, xhigh or max. "
            "`first` thinks before the first step only.",
            complete.reasoning,
        ),
    ] = None
    temperature: Annotated[
        float | None, _model("--temperature N", "Higher gives more varied answers.")
    ] = None
    fallback: Annotated[
        Text,
        _model(
            "--fallback NAME", "A profile or model to use if the first is down.", complete.profiles
        ),
    ] = None
    stream: Annotated[
        Switch, _model("--stream/--no-stream", "Get replies piece by piece, or whole.")
    ] = None
    attach: Annotated[
        Texts, _prompt("--attach -a FILE", "Send a text file, a PDF or an image along.")
    ] = None
    system: Annotated[Text, _prompt("--system -s TEXT", "Replace the system prompt.")] = None
    system_file: Annotated[
        Text, _prompt("--system-file FILE", "Replace it with this file's text.")
    ] = None
    append_system: Annotated[Text, _prompt("--append-system TEXT", "Add to the system prompt.")] = (
        None
    )
    tool_choice: Annotated[
        Text,
        _tools(
            "--tool-choice CHOICE",
            "auto, none, required, or a tool that must be called first.",
            complete.tool_choices,
        ),
    ] = None
    only_chosen_tool: Annotated[
        Switch, _tools("--only-chosen-tool", "Hide the other tools for that first call.")
    ] = None
    subagents: Annotated[
        Switch,
        _tools("--subagents/--no-subagents", "Let the model hand tasks to copies of itself."),
    ] = None
    max_tokens: Annotated[
        int | None, _limits("--max-tokens N", "Cut a reply off after this many tokens.")
    ] = None
    max_steps: Annotated[
        int | None, _limits("--max-steps N", "Stop after this many requests; 50 by default.")
    ] = None
    max_total_tokens: Annotated[
        int | None, _limits("--max-total-tokens N", "Stop once this many tokens are used.")
    ] = None
    max_cost: Annotated[
        float | None, _limits("--max-cost USD", "Stop once this much is spent.")
    ] = None
    timeout: Annotated[
        float | None,
        _limits("--timeout SECONDS", "Give up if the model sends nothing for this long."),
    ] = None
    no_save: Annotated[bool, _conversation("--no-save", "Keep no record of this run.")] = False
    record: Annotated[
        Text, _conversation("--record FILE", "Save the model's replies, for --replay.")
    ] = None
    replay: Annotated[
        Text,
        _conversation("--replay FILE", "Use recorded replies, with no model. Tools still run."),
    ] = None
    debug: Annotated[
        bool, flag("Options", "--debug", "Show each request and reply, without keys.")
    ] = False


@dataclass(frozen=True)
class ConversationFlags:
    continue_: Annotated[
        bool, _conversation("--continue -c", "Go on with the latest conversation.")
    ] = False
    here: Annotated[
        bool, _conversation("--here", "With --continue: the latest begun in this directory.")
    ] = False
    resume: Annotated[
        Text,
        _conversation(
            "--resume ID", "Go on with the one that has this id or name.", complete.conversations
        ),
    ] = None
    fork: Annotated[
        bool, _conversation("--fork", "Go on in a copy, and leave the original as it is.")
    ] = False
    name: Annotated[
        Text, _conversation("--name NAME", "Name the conversation, to find it again.")
    ] = None


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no shared options, so each dataclass parameter is spread into its fields."""
    groups: dict[str, Any] = {}
    spread: list[inspect.Parameter] = []
    for own in inspect.signature(command).parameters.values():
        if is_dataclass(own.annotation):
            groups[own.name] = own.annotation
            spread += inspect.signature(groups[own.name]).parameters.values()
        else:
            spread.append(own)

    @wraps(command)
    def gathered(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    by_keyword = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread]
    vars(gathered)["__signature__"] = inspect.Signature(by_keyword)
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return gathered
