"""`agent conversations`"""

import sys
from typing import Annotated, Literal

import typer

from agent_cli.cli import completions
from agent_cli.cli.flags import AsJson

app = typer.Typer(help="Find, show, name, export and delete saved conversations.")
_ID = typer.Argument(
    metavar="ID", help="A name, or the start of an id.", autocompletion=completions.conversations
)


@app.callback(invoke_without_command=True)
def _default_to_list(context: typer.Context, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        list_all(as_json)


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the conversations, newest first. This is the default."""
    _print_list([], as_json=as_json)


@app.command()
def search(
    words: Annotated[list[str], typer.Argument(metavar="WORD", help="What to look for.")],
    as_json: AsJson = False,
) -> None:
    """Find the conversations that hold all these words."""
    _print_list(words, as_json=as_json)


@app.command()
def show(name: Annotated[str | None, _ID] = None) -> None:
    """Show a conversation as the chat did. By default the latest."""
    _print_conversation(name, "screen" if sys.stdout.isatty() else "markdown")


@app.command()
def export(
    name: Annotated[str | None, _ID] = None,
    form: Annotated[
        Literal["markdown", "json"],
        typer.Option("--format", metavar="markdown|json", help="How to write it."),
    ] = "markdown",
) -> None:
    """Print a whole conversation. By default the latest."""
    _print_conversation(name, form)


@app.command()
def rename(
    conversation: Annotated[str, _ID],
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its new name.")],
) -> None:
    """Name a conversation. The name works wherever its id does."""
    from agent_cli.storage import catalog

    found = catalog.find(conversation)
    catalog.check_name(name, found)
    catalog.save_name(found, name)


@app.command()
def delete(names: Annotated[list[str], _ID]) -> None:
    """Delete conversations for good."""
    from agent_cli.storage import catalog

    ids = [catalog.find(name) for name in names]  # Nothing is deleted if a name is wrong.
    for conversation_id in dict.fromkeys(ids):
        catalog.delete(conversation_id)
        print(f"Deleted {conversation_id}.", file=sys.stderr)


def _print_list(words: list[str], *, as_json: bool) -> None:
    from agent_cli.storage import catalog
    from agent_cli.storage.records import iso_time
    from agent_cli.terminal.streams import emit, emit_json
    from agent_cli.terminal.tables import conversation_table

    found = catalog.search(words) if words else catalog.listings()
    if as_json:
        emit_json(sys.stdout, [vars(each) | {"updated": iso_time(each.updated)} for each in found])
    elif found:
        emit(sys.stdout, conversation_table(found))
    else:
        missing = "holds those words" if words else "is saved yet"
        print(f"No conversation {missing}.", file=sys.stderr)


def _print_conversation(name: str | None, form: str) -> None:
    from agent_cli.storage import catalog, export
    from agent_cli.terminal.streams import emit, emit_json

    found = catalog.find(name)
    contents = catalog.read(found)
    if line := contents.damaged_line:
        print(f"agent: {found} is damaged at line {line}. This is what is whole.", file=sys.stderr)
    if form == "json":
        emit_json(sys.stdout, export.as_json(found, contents.conversation), indent=2)
    elif form == "markdown":
        emit(sys.stdout, export.as_markdown(contents.conversation))
    else:
        from agent_cli.terminal.render.transcript import Transcript

        transcript = Transcript(sys.stdout)
        transcript.replay(contents.conversation.messages)
        print(transcript.take(), end="")
