"""`agent chat`"""

from typer import Exit

from agent_cli.cli.options import ToolOptions, TurnOptions, Where


def chat(where: Where, turn: TurnOptions, tools: ToolOptions) -> None:
    """Start a conversation. A bare `agent` does the same."""
    from agent_cli.cli.chatting import ChatCommand

    raise Exit(ChatCommand(where, turn, tools).run())
