"""`agent models`"""

from typing import Annotated

from typer import Option

from agent_cli.cli.options import Where


def models(
    where: Where,
    as_json: Annotated[bool, Option("--json", help="Print a list of objects.")] = False,
) -> None:
    """List the chat models that the endpoint serves now."""
    from contextlib import closing
    from functools import partial

    from agent_cli.assistant.catalog import live_models
    from agent_cli.assistant.connector import Connector
    from agent_cli.cli import running, wiring
    from agent_cli.config import file
    from agent_cli.frontends import listings
    from agent_cli.frontends.streams import Streams, emit, emit_json, tell

    streams = Streams()
    with closing(Connector(file.load(), partial(tell, streams.err))) as connector:
        ready = wiring.prepare(connector, wiring.choice_from(where), streams)
        found = running.run(live_models(connector, ready))
    if as_json:
        emit_json(streams.out, list(map(listings.model_as_json, found)))
    else:
        emit(streams.out, listings.models(found))
