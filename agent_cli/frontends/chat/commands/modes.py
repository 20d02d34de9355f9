"""Commands that change who the assistant is and what it may do."""

from agent_cli.errors import UsageError
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.terminal.formatting import columns
from agent_cli.util.text import pluralize


def _agent_names(chat: Chat) -> list[str]:
    return ["default", *(agent.name for agent in chat.assistant.list_agents())]


@command("agent", "[NAME]", _agent_names)
async def agent(chat: Chat, name: str) -> None:
    """Switch to a named agent, or list them."""
    assistant = chat.assistant
    if not name:
        rows = [[each.name, each.description] for each in assistant.list_agents()]
        chat.say(columns(rows) or "There is no agent yet. `agent agents new NAME` starts one.")
        return
    await assistant.switch_agent(None if name == "default" else name)
    model = assistant.settings.llm.endpoint.model
    tools = pluralize(len(assistant.offered_tools()), "tool")
    chat.say(f"The agent is {name}, with {model} and {tools}.", "dim")


@command("plan", "[on|off|TASK]", lambda _: ["on", "off"])
async def plan(chat: Chat, argument: str) -> None:
    """Toggle plan mode, in which tools can only read, or plan a task."""
    words = argument.lower().split()
    if len(words) > 1 and words[0] == "off":  # It may be a task, and a guess could lift the guard.
        raise UsageError("Write /plan off by itself. Then send your message.")
    assistant = chat.assistant
    is_on = words != ["off"] if words else not assistant.settings.permissions.plan
    await assistant.switch(assistant.overrides.changed(plan=is_on))
    if is_on:
        chat.say("Plan mode is on: nothing can be changed. /plan again ends it.", "dim")
    else:
        chat.say("Plan mode is off. Tell the model to go ahead.", "dim")
    if words not in ([], ["on"], ["off"]):
        await chat.send(argument)
