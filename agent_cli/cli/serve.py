"""The `agent serve` commands."""

import os
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Exit, Option, Typer

from agent_cli.cli.command import with_flag_groups
from agent_cli.cli.flags import EndpointFlags, ToolFlags, TurnFlags
from agent_cli.errors import UsageError
from agent_cli.system.environment import Environment
from agent_cli.util import secrets

if TYPE_CHECKING:
    from agent_cli.frontends.serve.process import ServerSetup

_KEY_VARIABLE = "AGENT_CLI_SERVE_KEY"
_APPROVE_KEY_VARIABLE = "AGENT_CLI_APPROVE_KEY"

app = Typer(help="Serve agents to an editor, an MCP client or over HTTP.", no_args_is_help=True)


@app.command()
@with_flag_groups
def acp(
    endpoint: EndpointFlags,
    turn: TurnFlags,
    tools: ToolFlags,
    init: Annotated[
        bool, Option("--init", help="Instead, run `agent init`. Editors use this to set up.")
    ] = False,
) -> None:
    """Serve an editor, by the Agent Client Protocol on stdio."""
    if init:
        from agent_cli.cli import setup

        setup.init(setup.NewProfileFlags(**vars(endpoint)))
        return
    from agent_cli.frontends.serve.acp.server import serve

    _run(serve, endpoint, turn, tools)


@app.command()
@with_flag_groups
def mcp(endpoint: EndpointFlags, turn: TurnFlags, tools: ToolFlags) -> None:
    """Offer each named agent as a tool, by MCP on stdio."""
    from agent_cli.frontends.serve.mcp import serve

    _run(serve, endpoint, turn, tools)


@app.command()
@with_flag_groups
def http(
    endpoint: EndpointFlags,
    turn: TurnFlags,
    tools: ToolFlags,
    host: Annotated[
        str, Option("--host", metavar="ADDRESS", help="Listen on this address.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="0 takes a free port.")
    ] = 8642,
    max_turns: Annotated[
        int, Option("--max-turns", metavar="N", min=1, help="Run at most this many turns at once.")
    ] = 256,
) -> None:
    """Offer each named agent as a model, by OpenAI's chat completions API.

    Clients must send the key that is in the variable AGENT_CLI_SERVE_KEY. Calls that wait are
    decided with the one in AGENT_CLI_APPROVE_KEY.
    """
    variables = Environment.of_process().variables
    key = variables.get(_KEY_VARIABLE, "").strip()
    approve_key = variables.get(_APPROVE_KEY_VARIABLE, "").strip()
    if not key:
        raise UsageError(
            f"Set {_KEY_VARIABLE} to the key that clients must send, as in "
            f"export {_KEY_VARIABLE}=$(openssl rand -hex 24)."
        )
    if approve_key == key:
        raise UsageError(
            f"{_APPROVE_KEY_VARIABLE} is the same as {_KEY_VARIABLE}, so any client could approve "
            "its own calls. Give it a key of its own."
        )
    if not host.strip():  # The system would take it to mean every address.
        raise UsageError("--host is empty. Give an address, such as 127.0.0.1.")
    # A plugin runs in this process, and could hand the key to a program that it starts.
    secrets.protect(approve_key)
    os.environ.pop(_APPROVE_KEY_VARIABLE, None)
    from agent_cli.frontends.serve.http.app import HttpSettings
    from agent_cli.frontends.serve.http.server import serve

    settings = HttpSettings(
        host=host, port=port, key=key, approve_key=approve_key, max_turns=max_turns
    )
    _run(partial(serve, settings), endpoint, turn, tools)


def _run(
    serve: "Callable[[ServerSetup], Coroutine[Any, Any, None]]",
    endpoint: EndpointFlags,
    turn: TurnFlags,
    tools: ToolFlags,
) -> NoReturn:
    from agent_cli.assistant.agents import load_agent
    from agent_cli.assistant.attachments import read_attachment
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.serve.process import Log, ServerSetup, options_for_agent, run_server
    from agent_cli.terminal.streams import Streams

    streams = Streams()
    log = Log(streams)
    options = options_from(endpoint, tools, turn, notify=log.write)
    agent = load_agent(options.agent, options) if options.agent else None
    if agent:
        options = options_for_agent(options, agent)
    names = turn.attach or []
    attachments = [read_attachment(name, options.environment, log.write) for name in names]
    setup = ServerSetup(
        options=options, agent=agent, attachments=attachments, streams=streams, log=log
    )
    raise Exit(run_server(serve, setup))
