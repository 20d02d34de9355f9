"""`agent conversations`"""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agent_cli.cli import completions

if TYPE_CHECKING:
    from agent_cli.assistant.store.records import Contents
    from agent_cli.assistant.store.shelf import Listed

app = typer.Typer(help="List, search, show, export and delete saved conversations.")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_ID = typer.Argument(
    metavar="ID", help="Its start is enough.", autocompletion=completions.conversations
)


@app.callback(invoke_without_command=True)
def _bare(context: typer.Context, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        list_all(as_json)


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List them, newest first. This is the default."""
    from agent_cli.assistant.store import shelf

    _print_list(shelf.listing(), as_json, "No conversation is saved yet.")


@app.command()
def search(words: list[str], as_json: AsJson = False) -> None:
    """List those that hold all these words."""
    from agent_cli.assistant.store import shelf

    _print_list(shelf.search(words), as_json, "No conversation holds those words.")


@app.command()
def show(name: Annotated[str | None, _ID] = None) -> None:
    """Show one as the chat did; by default the latest."""
    if not sys.stdout.isatty():
        export(name)
        return
    from agent_cli.frontends.render.transcript import Transcript

    transcript = Transcript(sys.stdout)
    transcript.replay(_read(name)[1].conversation.messages)
    print(transcript.take(), end="")


@app.command()
def export(
    name: Annotated[str | None, _ID] = None,
    form: Annotated[Literal["markdown", "json"], typer.Option("--format")] = "markdown",
) -> None:
    """Print one whole, as Markdown or JSON."""
    from agent_cli.assistant.store import export
    from agent_cli.frontends.streams import emit, emit_json

    name, contents = _read(name)
    if form == "json":
        emit_json(sys.stdout, export.as_json(name, contents.conversation), indent=2)
    else:
        emit(sys.stdout, export.as_markdown(contents.conversation))


@app.command()
def delete(names: Annotated[list[str], _ID]) -> None:
    """Delete these for good."""
    from agent_cli.assistant.store import shelf

    for name in dict.fromkeys([shelf.find(prefix) for prefix in names]):
        shelf.delete(name)
        print(f"Deleted {name}.", file=sys.stderr)


def _read(prefix: str | None) -> "tuple[str, Contents]":
    from agent_cli.assistant.store import shelf

    contents = shelf.read(name := shelf.find(prefix))
    if line := contents.damaged_line:
        print(f"agent: {name} is damaged at line {line}. This is what is whole.", file=sys.stderr)
    return name, contents


def _print_list(found: "list[Listed]", as_json: bool, if_none: str) -> None:
    from agent_cli.assistant.store.records import iso_time
    from agent_cli.frontends import listings
    from agent_cli.frontends.streams import emit, emit_json

    if as_json:
        rows = [vars(listed) | {"updated": iso_time(listed.updated)} for listed in found]
        emit_json(sys.stdout, rows)
    elif found:
        emit(sys.stdout, listings.conversations(found))
    else:
        print(if_none, file=sys.stderr)
