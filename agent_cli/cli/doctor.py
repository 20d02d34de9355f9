"""`agent doctor`"""

from typer import Exit

from agent_cli.cli.options import ToolOptions, Where


def doctor(where: Where, tools: ToolOptions) -> None:
    """Check the config, the key, the model and a tool call."""
    from agent_cli.cli.checkup import Checkup

    raise Exit(Checkup(where, tools).run())
