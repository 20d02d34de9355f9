"""`agent agents`"""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agent_cli.cli.flags import AsJson
from agent_cli.errors import UsageError
from agent_cli.system import paths
from agent_cli.system.environment import Environment

app = typer.Typer(help="List the named agents, or start a new one.")
_TEMPLATE = """\
---
description: Say in one line what this agent does.
# Any key of a profile fits here, and so do tables of sources. Paths start from this file.
# profile: work
# tools: [my_tools.py]
# openapi: {shop: shop.yaml}
# only_tools: [read_file, "shop_*"]
# deny: [run_shell]
# schema: "answer, confidence: low|high"
# prompt: "Look into ticket {id}."
---
You are a helpful assistant. Replace this text with the agent's system prompt.
"""


@app.callback(invoke_without_command=True)
def _default_to_list(context: typer.Context, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        list_all(as_json)


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List your agents, and those of this project if it is trusted. This is the default."""
    from agent_cli.project.agents import read_agents
    from agent_cli.project.layout import AGENTS, CLAUDE_AGENTS
    from agent_cli.project.trust import Project
    from agent_cli.terminal.formatting import columns
    from agent_cli.terminal.streams import emit, emit_json, tell

    project = Project(Environment.of_process())
    agents = read_agents(project, partial(tell, sys.stderr))
    if as_json:
        rows = [
            {"name": agent.name, "description": agent.description, "file": str(agent.path)}
            for agent in agents
        ]
        emit_json(sys.stdout, rows)
    elif agents:
        emit(sys.stdout, columns([[agent.name, agent.description] for agent in agents]))
    else:
        tell(sys.stderr, "There is no agent yet. `agent agents new NAME` starts one.")
    if {AGENTS, CLAUDE_AGENTS}.intersection(project.untrusted_parts):
        tell(sys.stderr, "This project's own agents are left out. Run `agent trust` to allow them.")


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the agent.")],
    project: Annotated[
        bool, typer.Option("--project", help="Put it in this project, to share it.")
    ] = False,
) -> None:
    """Make the file for a new agent, and print its path."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) or name == "default":
        raise UsageError(f"'{name}' cannot name an agent. Write it like ticket-sorter.")
    path = _directory(in_project=project) / f"{name}.md"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_TEMPLATE)
    except FileExistsError:
        raise UsageError(f"{path} exists already. Edit it, or choose another name.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check the directory.") from None
    print(path)
    trust = "run `agent trust`, " if project else ""
    print(f'Edit it, {trust}then try: agent ask --agent {name} "..."', file=sys.stderr)


def _directory(*, in_project: bool) -> Path:
    from agent_cli.project.layout import AGENTS
    from agent_cli.system.paths import find_root

    if in_project:
        return find_root(Environment.of_process().cwd) / AGENTS
    return paths.agents_dir()
