"""`agent doctor`"""

from typer import Exit

from agent_cli.cli.options import ToolOptions, Where


def doctor(where: Where, tools: ToolOptions) -> None:
    """Check config, key, plugins, endpoint, model and one tool round trip."""
    from agent_cli.cli.checkup import Checkup

    raise Exit(Checkup(where, tools).run())
