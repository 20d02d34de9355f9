"""`agent approvals`"""

import sys
from typing import Annotated

import typer

from agent_cli.cli.flags import AsJson

app = typer.Typer(help="List and decide the calls that wait for approval.")


def _waiting_ids() -> list[str]:
    from agent_cli.storage import approvals

    return [call.id for call in approvals.waiting()]


Id = Annotated[
    str, typer.Argument(metavar="ID", help="As the list gives it.", autocompletion=_waiting_ids)
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show only errors and warnings.")]
By = Annotated[str, typer.Option(hidden=True)]
"""Who decides, for a server that hands a decision on."""


@app.callback(invoke_without_command=True)
def _default_to_list(context: typer.Context, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        list_all(as_json)


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """Show each waiting call with its arguments or its diff, oldest first. This is the default."""
    from agent_cli.frontends.approvals import describe
    from agent_cli.storage import approvals
    from agent_cli.terminal.streams import emit, emit_json, tell

    calls = approvals.waiting()
    if as_json:
        emit_json(sys.stdout, [call.as_json() for call in calls])
    elif calls:
        emit(sys.stdout, "\n".join(map(describe, calls)))
        tell(sys.stderr, "\nDecide with `agent approvals approve ID` or `deny ID --reason TEXT`.")
    else:
        tell(sys.stderr, "No call waits for approval.")


@app.command()
def approve(id: Id, as_json: AsJson = False, quiet: Quiet = False, by: By = "") -> None:
    """Run exactly this call, and go on with its turn."""
    _decide(id, True, as_json=as_json, quiet=quiet, by=by)


@app.command()
def deny(
    id: Id,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the model is told.")] = "",
    as_json: AsJson = False,
    quiet: Quiet = False,
    by: By = "",
) -> None:
    """Refuse this call, and go on with its turn."""
    _decide(id, reason, as_json=as_json, quiet=quiet, by=by)


def _decide(id: str, decision: bool | str, *, as_json: bool, quiet: bool, by: str) -> None:
    from agent_cli.frontends.ask import Pipe
    from agent_cli.system.environment import Environment

    with Pipe("json" if as_json else "answer", quiet=quiet, yes=False) as pipe:
        pipe.decide(id, decision, Environment.of_process(), by=by)
    raise typer.Exit(pipe.exit_code)
