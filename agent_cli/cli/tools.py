"""`agent tools`"""

from typing import Annotated

import typer

from agent_cli.cli import completions
from agent_cli.cli.flags import EndpointFlags, ToolFlags, with_flag_groups

app = typer.Typer(help="List the tools, try one, or write a new one.", no_args_is_help=True)
_NAME = typer.Argument(metavar="NAME", help="The name of a tool.", autocompletion=completions.tools)


@app.command("list")
@with_flag_groups
def list_all(
    endpoint: EndpointFlags,
    flags: ToolFlags,
    name: Annotated[str | None, _NAME] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the schemas.")] = False,
) -> None:
    """List the tools. With a NAME, show its schema as the model sees it."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.tools import ToolCommands

    ToolCommands(options_from(endpoint, flags), yes=flags.yes).list_tools(name, as_json)


@app.command()
@with_flag_groups
def run(
    endpoint: EndpointFlags,
    flags: ToolFlags,
    name: Annotated[str, _NAME],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Its arguments. One JSON object will do too."),
    ] = None,
) -> None:
    """Call a tool with no model, and print what the model would get."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.tools import ToolCommands

    raise typer.Exit(
        ToolCommands(options_from(endpoint, flags), yes=flags.yes).run_tool(name, arguments or [])
    )


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the tool.")],
) -> None:
    """Make a Python file for a new tool, and print its path."""
    import sys

    from agent_cli.frontends.tools import create_plugin

    print(create_plugin(name))
    print(f"Edit it, then try: agent tools run {name} text=hello", file=sys.stderr)
