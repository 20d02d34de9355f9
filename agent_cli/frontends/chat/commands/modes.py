"""Commands that change who the assistant is and what it may do."""

from agent_cli.config.settings import Mode
from agent_cli.errors import UsageError
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.terminal.formatting import columns
from agent_cli.util.text import pluralize, suggest

_MODES: dict[Mode, str] = {
    "ask": "a change needs approval, unless a rule or a flag gives it",
    "edits": "files in the project are edited without a question",
    "plan": "nothing can be changed",
}


def _agent_names(chat: Chat) -> list[str]:
    return ["default", *(agent.name for agent in chat.assistant.list_agents())]


@command("agent", "[NAME]", _agent_names)
async def agent(chat: Chat, name: str) -> None:
    """Switch to a named agent, or list them."""
    if not name:
        rows = [[each.name, each.description] for each in chat.assistant.list_agents()]
        chat.say(columns(rows) or "There is no agent yet. `agent agents new NAME` starts one.")
        return
    await chat.session.switch_agent(None if name == "default" else name)
    model = chat.assistant.settings.llm.endpoint.model
    tools = pluralize(len(chat.session.offered_tools()), "tool")
    chat.say(f"The agent is {name}, with {model} and {tools}.", "dim")


@command("mode", "[ask|edits|plan]", lambda _: _MODES)
async def mode(chat: Chat, wanted: str) -> None:
    """Ask for each change, allow edits, or only plan."""
    modes = list(_MODES)
    if wanted == "next":  # The status line shows it.
        await chat.set_mode(modes[(modes.index(chat.session.mode) + 1) % len(modes)])
        return
    if wanted.lower() in _MODES:
        await chat.set_mode(next(each for each in modes if each == wanted.lower()))
    elif wanted:
        raise UsageError(f"'{wanted}' is not a mode. {suggest(wanted, modes)}")
    _say_mode(chat)


@command("plan", "[on|off|TASK]", lambda _: ["on", "off"], takes_message=True)
async def plan(chat: Chat, argument: str) -> None:
    """Toggle plan mode, or plan a task."""
    words = argument.lower().split()
    if len(words) > 1 and words[0] == "off":  # It may be a task, and a guess could lift the guard.
        raise UsageError("Write /plan off by itself. Then send your message.")
    is_planning = chat.session.mode == "plan"
    wants_to_plan = words != ["off"] if words else not is_planning
    if wants_to_plan != is_planning:
        await chat.set_mode("plan" if wants_to_plan else chat.mode_before_plan)
    _say_mode(chat)
    if words not in ([], ["on"], ["off"]):
        await chat.send(argument)


def _say_mode(chat: Chat) -> None:
    chat.say(f"The mode is {chat.session.mode}: {_MODES[chat.session.mode]}.", "dim")
