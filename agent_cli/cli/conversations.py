"""`agent conversations`"""

from typing import Annotated, Literal

import typer

from agent_cli.cli import completions

app = typer.Typer(help="Find, show, name, export and delete saved conversations.")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_ID = typer.Argument(
    metavar="ID", help="A name, or the start of an id.", autocompletion=completions.conversations
)


@app.callback(invoke_without_command=True)
def _bare(context: typer.Context, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        list_all(as_json)


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the conversations, newest first. This is the default."""
    from agent_cli.frontends import conversations

    conversations.list_all([], as_json=as_json)


@app.command()
def search(
    words: Annotated[list[str], typer.Argument(metavar="WORD", help="What to look for.")],
    as_json: AsJson = False,
) -> None:
    """Find the conversations that hold all these words."""
    from agent_cli.frontends import conversations

    conversations.list_all(words, as_json=as_json)


@app.command()
def show(name: Annotated[str | None, _ID] = None) -> None:
    """Show a conversation as the chat did. By default the latest."""
    from agent_cli.frontends import conversations

    conversations.show(name, "screen")


@app.command()
def export(
    name: Annotated[str | None, _ID] = None,
    form: Annotated[
        Literal["markdown", "json"],
        typer.Option("--format", metavar="markdown|json", help="How to write it."),
    ] = "markdown",
) -> None:
    """Print a whole conversation. By default the latest."""
    from agent_cli.frontends import conversations

    conversations.show(name, form)


@app.command()
def rename(
    conversation: Annotated[str, _ID],
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its new name.")],
) -> None:
    """Name a conversation. The name works wherever its id does."""
    from agent_cli.frontends import conversations

    conversations.rename(conversation, name)


@app.command()
def delete(names: Annotated[list[str], _ID]) -> None:
    """Delete conversations for good."""
    from agent_cli.frontends import conversations

    conversations.delete(names)
