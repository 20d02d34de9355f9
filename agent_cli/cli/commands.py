"""The commands that have few flags of their own."""

from typing import Annotated

from typer import Exit, Option

from agent_cli.cli.flags import EndpointFlags, ToolFlags, TurnFlags


def chat(endpoint: EndpointFlags, turn: TurnFlags, tools: ToolFlags) -> None:
    """Start a conversation. A bare `agent` does the same."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.chat.start import ChatCommand

    command = ChatCommand()
    options = options_from(endpoint, tools, turn, command.warn)
    raise Exit(command.run(options, turn.attach or [], yes=tools.yes))


def models(
    endpoint: EndpointFlags,
    as_json: Annotated[bool, Option("--json", help="Print a list of objects.")] = False,
) -> None:
    """List the chat models that the endpoint serves now."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.models import list_models

    list_models(options_from(endpoint), as_json=as_json)


def doctor(endpoint: EndpointFlags, tools: ToolFlags) -> None:
    """Check the config, the key, the model and a tool call."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.doctor import Doctor

    raise Exit(Doctor(options_from(endpoint, tools), yes=tools.yes).run())


def init(endpoint: EndpointFlags) -> None:
    """Choose a provider and a model.

    They are saved as the default profile, under the name that --profile gives.
    """
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.init import set_up

    set_up(options_from(endpoint).choice)
