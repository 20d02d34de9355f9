"""Commands that change the model and its settings."""

from agent_cli.config.settings import REASONING_LEVELS, reasoning_level
from agent_cli.errors import UsageError
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.terminal.tables import model_table
from agent_cli.util.text import suggest


async def _set(chat: Chat, **overrides: object) -> None:
    await chat.assistant.switch(chat.assistant.overrides.changed(**overrides))


@command("model", "[NAME]", Chat.known_models)
async def model(chat: Chat, name: str) -> None:
    """Switch the model, or list them."""
    if not name:
        chat.say(model_table(await chat.assistant.list_models()))
        return
    known = chat.known_models()
    await _set(chat, model=name)
    chat.say(f"The model is {name}.", "dim")
    if known and not chat.assistant.settings.llm.endpoint.is_among(known):
        chat.say(f"The endpoint does not list it. {suggest(name, known)}", "yellow")


@command("profile", "[NAME]", lambda chat: chat.assistant.config.profiles)
async def profile(chat: Chat, name: str) -> None:
    """Switch the profile, or list them."""
    assistant = chat.assistant
    if not name:
        chat.say("\n".join(assistant.config.profiles) or "There are none. /save NAME makes one.")
        return
    await chat.assistant.switch(assistant.overrides.of_profile(name))
    chat.say(f"The profile is {name}, with {assistant.settings.llm.endpoint.model}.", "dim")


def _tool_choices(chat: Chat) -> list[str]:
    return ["auto", "none", "required", *chat.assistant.enabled_tools]


@command("tool_choice", "[CHOICE]", _tool_choices)
async def tool_choice(chat: Chat, choice: str) -> None:
    """Set it to auto, none, required or a tool."""
    if choice:
        await _set(chat, tool_choice=choice)
    chat.say(f"The tool choice is {chat.assistant.settings.loop.tool_choice}.", "dim")


@command("reasoning", "[LEVEL]", lambda _: REASONING_LEVELS)
async def reasoning(chat: Chat, level: str) -> None:
    """Toggle it, or set on, off, first, low, high…"""
    toggled = "off" if chat.assistant.settings.llm.may_reason else "on"
    level = reasoning_level(level) or toggled
    if level not in REASONING_LEVELS:
        raise UsageError(f"'{level}' is not a reasoning level. {suggest(level, REASONING_LEVELS)}")
    await _set(chat, reasoning=level)
    chat.say(f"Reasoning is {level}.", "dim")


@command("system", "[TEXT]", lambda _: ["default"])
async def system(chat: Chat, text: str) -> None:
    """Show the system prompt, or set it."""
    if text:
        await chat.assistant.set_system_prompt(None if text == "default" else text)
        chat.say("The system prompt is set. `/system default` restores the built-in one.", "dim")
    else:
        chat.say(chat.assistant.system_prompt or "There is no system prompt.")


@command("save", "NAME")
async def save(chat: Chat, name: str) -> None:
    """Save these settings as a profile."""
    if not name:
        raise UsageError("Give the profile a name, as in /save work.")
    path = chat.assistant.save_profile(name)
    chat.say(f"Saved in {path}. Use it with --profile {name}.", "dim")
