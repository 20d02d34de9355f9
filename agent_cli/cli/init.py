"""`agent init`"""

from agent_cli.cli.options import Where


def init(where: Where) -> None:
    """Choose a provider and a model, and save them as the default profile."""
    from agent_cli.cli.interview import set_up

    set_up(where)
