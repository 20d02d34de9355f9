"""`agent init`, `agent config` and `agent doctor`, which set things up and check them."""

from typing import Annotated

from typer import Exit, Option

from agent_cli.cli.command import flag
from agent_cli.cli.flags import EndpointFlags, ToolFlags
from agent_cli.util.quick_dataclass import quick_dataclass


@quick_dataclass
class NewProfileFlags(EndpointFlags):
    profile: str | None = flag("Model", "--profile -p NAME", "Save the choice under this name.")


def init(
    endpoint: NewProfileFlags,
    project: Annotated[
        bool, Option("--project", help="Instead, make .agent/ and AGENTS.md in this project.")
    ] = False,
) -> None:
    """Choose a provider and a model.

    You are asked for what the flags leave out, and the choice becomes your default profile.
    """
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.init import create_profile, start_project

    options = options_from(endpoint)
    if project:
        start_project(options.environment)
    else:
        create_profile(options.overrides, options.environment)


def doctor(endpoint: EndpointFlags, tools: ToolFlags) -> None:
    """Check the config, the key, the model and a tool call."""
    from agent_cli.cli.options import options_from
    from agent_cli.frontends.doctor import Doctor

    raise Exit(Doctor(options_from(endpoint, tools)).run())


def config(
    path: Annotated[bool, Option("--path", help="Print the file's path instead.")] = False,
) -> None:
    """Open your config in $EDITOR."""
    from agent_cli.system import paths

    if path:
        print(paths.config_file())
        return
    from agent_cli.frontends.init import edit_config

    edit_config()
