"""`agent conversations`"""

import sys
import time
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agent_cli.cli import completions
from agent_cli.cli.command import flag, with_flag_groups
from agent_cli.cli.flags import AsJson
from agent_cli.errors import UsageError
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, printable, suggest

if TYPE_CHECKING:
    from agent_cli.storage.catalog import Listing
    from agent_cli.storage.outcomes import Outcome

app = typer.Typer(help="Find, show, name, export and delete saved conversations.")
_ID = typer.Argument(
    metavar="ID", help="A name, or the start of an id.", autocompletion=completions.conversations
)
_filter = partial(flag, "Filters")


@quick_dataclass
class Filters:
    status: list[str] | None = _filter(
        "--status STATUS", "Only those whose last turn ended so, such as error or waiting."
    )
    agent: str | None = _filter("--agent NAME", "Only those of this named agent.")
    name: str | None = _filter("--name NAME", "Only the runs that have this name.")
    user: str | None = _filter("--user NAME", "Only those that a server had for this user.")
    since: str | None = _filter("--since TIME", "From then on: 12h, 7d, today or 2026-12-01.")
    until: str | None = _filter("--until TIME", "Up to and including then.")


@app.callback(invoke_without_command=True)
@with_flag_groups
def _default_to_list(context: typer.Context, filters: Filters, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        _print_list([], filters, as_json=as_json)


@app.command("list")
@with_flag_groups
def list_all(filters: Filters, as_json: AsJson = False) -> None:
    """List the conversations and how each ended, newest first. This is the default."""
    _print_list([], filters, as_json=as_json)


@app.command()
@with_flag_groups
def search(
    words: Annotated[list[str], typer.Argument(metavar="WORD", help="What to look for.")],
    filters: Filters,
    as_json: AsJson = False,
) -> None:
    """Find the conversations that hold all these words."""
    _print_list(words, filters, as_json=as_json)


@app.command()
def show(name: Annotated[str | None, _ID] = None) -> None:
    """Show a conversation as the chat did. By default the latest."""
    _print_conversation(name, "screen" if sys.stdout.isatty() else "markdown")


@app.command()
def export(
    name: Annotated[str | None, _ID] = None,
    form: Annotated[
        Literal["markdown", "json", "case"],
        typer.Option(
            "--format", metavar="markdown|json|case", help="How to write it. A case is for a suite."
        ),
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
    for name in names:
        if catalog.ids_named(name):
            print(f"Earlier runs still have the name '{name}'.", file=sys.stderr)


def _print_list(words: list[str], filters: Filters, *, as_json: bool) -> None:
    from agent_cli.terminal.streams import emit, emit_json

    found = _matching(words, filters)
    if as_json:
        emit_json(sys.stdout, [_as_json(*row) for row in found])
    elif found:
        emit(sys.stdout, _table(found, has_heading=sys.stdout.isatty()))
    else:
        missing = "fits that" if any(vars(filters).values()) else "is saved yet"
        print(f"No conversation {'holds those words' if words else missing}.", file=sys.stderr)


def _matching(words: list[str], filters: Filters) -> "list[tuple[Listing, Outcome]]":
    from agent_cli.cli.usage import period
    from agent_cli.storage import catalog
    from agent_cli.storage.outcomes import STATUSES, outcomes_of

    statuses = [word.strip() for each in filters.status or [] for word in each.split(",")]
    for status in statuses:
        if status not in STATUSES:
            raise UsageError(f"'{status}' is not a status. {suggest(status, STATUSES)}")
    start, end = (each.timestamp() for each in period(filters.since, filters.until, hours=True))
    listings = [
        listing
        for listing in (catalog.search(words) if words else catalog.listings())
        if start <= listing.updated <= end
        and _fits(filters.name, listing.name)
        and filters.user in (None, listing.user)
    ]
    return [
        (listing, outcome)
        for listing, outcome in zip(
            listings, outcomes_of(each.id for each in listings), strict=True
        )
        if (not statuses or outcome.status in statuses) and _fits(filters.agent, outcome.agent)
    ]


def _fits(wanted: str | None, name: str | None) -> bool:
    return wanted is None or wanted.casefold() == (name or "").casefold()


def _as_json(listing: "Listing", outcome: "Outcome") -> dict[str, object]:
    from agent_cli.storage.records import iso_time

    error = {"message": outcome.error} if outcome.error else None
    return vars(listing) | vars(outcome) | {"updated": iso_time(listing.updated), "error": error}


def _table(found: "list[tuple[Listing, Outcome]]", *, has_heading: bool) -> str:
    """A row for each conversation, and under it its error or the text that a search matched."""
    from agent_cli.terminal.formatting import columns

    rows = [["ID", "UPDATED", "STATUS", "AGENT", "COST", "CHANGES", "TITLE"]]
    for listing, outcome in found:
        rows.append(
            [
                listing.id,
                time.strftime("%Y-%m-%d %H:%M", time.localtime(listing.updated)),
                outcome.status or "",
                outcome.agent or "",
                "" if outcome.cost is None else f"${outcome.cost:,.4f}",
                str(outcome.changes or ""),
                f"[{listing.name}] {listing.title}" if listing.name else listing.title,
            ]
        )
        match = listing.match if listing.match != listing.title else None
        if below := match or one_line(outcome.error or "", 100):
            rows.append([*[""] * 6, f"└ {below}"])
    used = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    return columns([[row[index] for index in used] for row in rows[0 if has_heading else 1 :]])


def _print_conversation(name: str | None, form: str) -> None:
    from agent_cli.storage import catalog, export
    from agent_cli.terminal.streams import emit, emit_json

    found = catalog.find(name)
    contents = catalog.read(found)
    if line := contents.damaged_line:
        print(f"agent: {found} is damaged at line {line}. This is what is whole.", file=sys.stderr)
    if form == "json":
        emit_json(sys.stdout, export.as_json(found, contents), indent=2)
    elif form == "markdown":
        emit(sys.stdout, export.as_markdown(contents))
    elif form == "case":
        from agent_cli.frontends.evals.export import case_from

        emit(sys.stdout, case_from(contents.conversation.messages, name or found))
    else:
        from agent_cli.terminal.render.transcript import Transcript

        transcript = Transcript(sys.stdout)
        transcript.replay(contents.conversation.messages)
        print(transcript.take(), end="")
        if record := export.unseen_record(contents):
            print(printable("\n".join(["", *record])))
