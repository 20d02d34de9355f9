"""`agent init`"""

from agent_cli.cli.options import Where


def init(where: Where) -> None:
    """Choose a provider and a model.

    They are saved as the default profile, under the name that --profile gives.
    """
    from agent_cli.cli.interview import set_up

    set_up(where)
