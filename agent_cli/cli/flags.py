"""Flags that several commands share. A field named as a setting overrides that setting."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from agent_cli.cli import completions as complete


@dataclass(frozen=True)
class EndpointFlags:
    profile: Annotated[
        str | None,
        Option(
            "--profile",
            "-p",
            metavar="NAME",
            help="A profile of your config. Also from AGENT_CLI_PROFILE.",
            autocompletion=complete.profiles,
        ),
    ] = None
    provider: Annotated[
        str | None,
        Option(metavar="NAME", help="A provider's preset.", autocompletion=complete.providers),
    ] = None
    model: Annotated[
        str | None,
        Option("--model", "-m", metavar="ID", help="The model.", autocompletion=complete.models),
    ] = None
    base_url: Annotated[str | None, Option(metavar="URL", help="The endpoint.")] = None


@dataclass(frozen=True)
class ToolFlags:
    tools: Annotated[
        list[str] | None, Option(metavar="PATH", help="Add a file or directory of tools.")
    ] = None
    toolbox: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Add a bundled tool.", autocompletion=complete.toolbox),
    ] = None
    mcp: Annotated[
        list[str] | None, Option(metavar="FILE", help="Add the servers of an mcpServers file.")
    ] = None
    openapi: Annotated[
        list[str] | None, Option(metavar="FILE|URL", help="Add the operations of an API.")
    ] = None
    sqlite: Annotated[
        list[str] | None, Option(metavar="FILE", help="Add a database, read-only.")
    ] = None
    no_tools: Annotated[bool, Option("--no-tools", help="Offer no tools.")] = False
    allow: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Let this tool run unasked.", autocompletion=complete.tools),
    ] = None
    yes: Annotated[bool, Option("--yes", "-y", help="Let every tool run unasked.")] = False


@dataclass(frozen=True)
class TurnFlags:
    system: Annotated[
        str | None, Option("--system", "-s", metavar="TEXT", help="The system prompt.")
    ] = None
    system_file: Annotated[
        str | None, Option(metavar="FILE", help="The system prompt, from a file.")
    ] = None
    attach: Annotated[
        list[str] | None, Option("--attach", "-a", metavar="FILE", help="An image or a text file.")
    ] = None
    tool_choice: Annotated[
        str | None,
        Option(
            metavar="CHOICE",
            help="auto, none, required or a tool's name. Forces the first step only.",
            autocompletion=complete.tool_choices,
        ),
    ] = None
    only_chosen_tool: Annotated[
        bool | None, Option("--only-chosen-tool", help="Offer a named tool alone for that step.")
    ] = None
    subagents: Annotated[bool | None, Option(help="Offer spawn_subagent.", show_default=False)] = (
        None
    )
    reasoning: Annotated[
        str | None,
        Option(
            metavar="LEVEL",
            help="on, off, first, minimal, low, medium, high, xhigh or max.",
            autocompletion=complete.reasoning,
        ),
    ] = None
    temperature: Annotated[float | None, Option(metavar="N", help="The temperature.")] = None
    max_tokens: Annotated[int | None, Option(metavar="N", help="Longest reply.")] = None
    max_steps: Annotated[int | None, Option(metavar="N", help="Most requests in a turn.")] = None
    max_total_tokens: Annotated[int | None, Option(metavar="N", help="Token budget.")] = None
    max_cost: Annotated[float | None, Option(metavar="USD", help="Cost budget.")] = None
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="Longest silence.")] = None
    stream: Annotated[bool | None, Option(help="Stream replies.", show_default=False)] = None
    fallback: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A profile or model for when the first is out.",
            autocompletion=complete.profiles,
        ),
    ] = None
    continue_: Annotated[
        bool, Option("--continue", "-c", help="Go on with the latest conversation.")
    ] = False
    resume: Annotated[
        str | None,
        Option(metavar="ID", help="Go on with this one.", autocompletion=complete.conversations),
    ] = None
    no_save: Annotated[bool, Option("--no-save", help="Save nothing.")] = False
    debug: Annotated[bool, Option("--debug", help="Log requests and replies, without keys.")] = (
        False
    )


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
