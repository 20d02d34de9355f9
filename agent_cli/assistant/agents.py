"""What a named agent adds to a conversation: its opening prompt and its answer's format.

Most runs have no agent, so the code that reads one is imported only when it is needed.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from agent_cli.assistant.options import Options
from agent_cli.core.loop import AnswerFormat
from agent_cli.errors import UsageError, Warn
from agent_cli.util.option_names import advice
from agent_cli.util.placeholders import fill, placeholders_in

if TYPE_CHECKING:
    from agent_cli.config.agent_file import AgentFile
    from agent_cli.project.trust import Project


def list_agents(options: Options, warn: Warn = lambda message: None) -> "list[AgentFile]":
    """The agents that these options could name."""
    from agent_cli.project.agents import read_agents

    return read_agents(_project(options), warn)


def load_agent(wanted: str, options: Options) -> "AgentFile":
    """The agent of this name or file. Raises UsageError if it is unknown, broken or untrusted."""
    from agent_cli.project.agents import find_agent

    return find_agent(wanted, options.environment, _project(options))


def answer_format_of(agent: "AgentFile | None", warn: Warn) -> AnswerFormat | None:
    if agent is None or agent.schema is None:
        return None
    from agent_cli.assistant.answer_schema import read_schema

    try:
        return read_schema(agent.schema, warn, agent.path.parent)
    except ValueError as error:
        raise UsageError(f"The schema in {agent.path} cannot be used: {error}") from None


def opening_prompt(agent: "AgentFile", variables: Mapping[str, object]) -> str:
    """The agent's prompt with its placeholders filled in. A missing value is a UsageError."""
    for name in placeholders_in(agent.prompt):
        if name not in variables:
            remedy = advice(command=f"Add --var {name}=VALUE.", api="Add it to `variables`.")
            raise UsageError(f"The prompt of the agent {agent.name} needs '{name}'. {remedy}")
    return fill(agent.prompt, dict(variables)).text


def opening_prompt_of(options: Options) -> str:
    """The same for the options' agent, or "" if they have none or do not use its prompt."""
    agent = options.overrides.agent
    if agent is None or options.variables is None:
        return ""
    return opening_prompt(agent, options.variables)


def _project(options: Options) -> "Project | None":
    from agent_cli.project.trust import Project

    return Project(options.environment) if options.use_project else None
