"""`agent tools`"""

import keyword
import re
import sys
from typing import Annotated

import typer

from agent_cli.cli import completions
from agent_cli.cli.command import with_flag_groups
from agent_cli.cli.flags import EndpointFlags, ToolFlags
from agent_cli.errors import UsageError
from agent_cli.system import paths

app = typer.Typer(help="List, try, write and add tools.", no_args_is_help=True)
_NAME = typer.Argument(metavar="NAME", help="The name of a tool.", autocompletion=completions.tools)
_YES = typer.Option("--yes", "-y", help="Agree without being asked.")
_TEMPLATE = '''\
# List the packages that it needs here, and run `agent tools install`.
# /// script
# dependencies = []
# ///
from agent_cli import ToolError, tool


# If it changes anything, write @tool(mutates=True), and you are asked before each call.
# If it only reads, write @tool(mutates=False), and it runs in plan mode too.
@tool
def {name}(text: str) -> dict:
    """Count the words in a text. The model reads this to decide when to call the tool.

    Args:
        text: The text to count.
    """
    if not text.strip():
        raise ToolError("The text is empty.")
    return {{"words": len(text.split())}}
'''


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
    from agent_cli.frontends.tools.running import ToolCommands

    ToolCommands(options_from(endpoint, flags)).list_tools(name, as_json=as_json)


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
    as_csv: Annotated[bool, typer.Option("--csv", help="Print its rows as CSV.")] = False,
) -> None:
    """Call a tool with no model, and print its result."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.tools.running import ToolCommands

    commands = ToolCommands(options_from(endpoint, flags))
    raise typer.Exit(commands.run_tool(name, arguments or [], as_csv=as_csv))


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the tool.")],
) -> None:
    """Make a Python file for a new tool, and print its path."""
    from agent_cli.frontends.tools.installing import create_plugin

    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII) or keyword.iskeyword(name):
        raise UsageError(f"'{name}' cannot name a function. Write it like get_weather.")
    path = paths.tools_dir() / f"{name}.py"
    create_plugin(path, _TEMPLATE.format(name=name).encode())
    print(path)
    print(f"Edit it, then try: agent tools run {name} text=hello", file=sys.stderr)


@app.command()
def add(
    place: Annotated[str, typer.Argument(metavar="PATH|URL", help="A .py or .sql file.")],
    yes: Annotated[bool, _YES] = False,
) -> None:
    """Show someone's plugin, copy it to your tools directory, and install its packages."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.tools.installing import Installer

    options = options_from(EndpointFlags(), ToolFlags(yes=yes, no_project=True))
    raise typer.Exit(Installer(options).add(place))


@app.command()
def install(
    tools: Annotated[
        list[str] | None,
        typer.Option("--tools", metavar="PATH", help="Also for this file or directory of tools."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="NAME|FILE", help="For this agent's tools.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option("--profile", metavar="NAME", help="For this profile's tools.")
    ] = None,
    yes: Annotated[bool, _YES] = False,
) -> None:
    """Install the packages that plugins list in their headers."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.tools.installing import Installer

    flags = ToolFlags(tools=tools, agent=agent, yes=yes)
    raise typer.Exit(Installer(options_from(EndpointFlags(profile=profile), flags)).install())
