"""`agent chat`"""

from typing import Annotated

from typer import Argument, Exit

from agent_cli.cli.flags import ConversationFlags, EndpointFlags, ToolFlags, TurnFlags


def chat(
    endpoint: EndpointFlags,
    turn: TurnFlags,
    tools: ToolFlags,
    conversation: ConversationFlags,
    words: Annotated[
        list[str] | None, Argument(metavar="[TEXT]", help="The first message.", show_default=False)
    ] = None,
) -> None:
    """Start a conversation. A bare `agent` does the same."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.chat.start import ChatCommand

    command = ChatCommand(yes=tools.yes)
    options = options_from(endpoint, tools, turn, conversation, command.notify)
    raise Exit(command.run(options, turn.attach or [], " ".join(words or [])))
