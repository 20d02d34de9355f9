"""`agent models`"""

from contextlib import closing
from functools import partial

from agent_cli.cli.flags import AsJson, EndpointFlags


def models(endpoint: EndpointFlags, as_json: AsJson = False) -> None:
    """List the chat models that the endpoint serves now."""
    from agent_cli.assistant.connector import Connector
    from agent_cli.assistant.workspace import Workspace
    from agent_cli.cli.options import options_from
    from agent_cli.system import signals
    from agent_cli.terminal.formatting import model_table
    from agent_cli.terminal.setup_reporter import SetupReporter
    from agent_cli.terminal.streams import Streams, emit, emit_json, tell

    streams = Streams()
    workspace = Workspace(options_from(endpoint))
    connector = Connector(workspace.config, workspace.environment, partial(tell, streams.err))
    with closing(connector):
        model = connector.prepare(workspace.overrides, SetupReporter(streams))
        found = signals.run(connector.models(model))
    if as_json:
        emit_json(streams.out, [_as_json(vars(info)) for info in found])
    else:
        emit(streams.out, model_table(found))


def _as_json(fields: dict[str, object]) -> dict[str, object]:
    row = {key: value for key, value in fields.items() if key != "vision"}
    row["max_output_tokens"] = row.pop("max_tokens_cap")
    return row
