"""Commands that change how the model is asked."""

from agent_cli.config import file
from agent_cli.config.resolve import as_profile
from agent_cli.config.settings import REASONING_VALUES, reasoning_value
from agent_cli.core.prompt import SYSTEM_PROMPT, system_prompt
from agent_cli.errors import UsageError
from agent_cli.frontends import listings
from agent_cli.frontends.chat.commands.table import command
from agent_cli.frontends.chat.state import ChatState
from agent_cli.text import suggest


async def _set(state: ChatState, **overrides: object) -> None:
    await state.switch(state.assistant.choice.changed(**overrides))


@command("model", "[NAME]", ChatState.known_models)
async def model(state: ChatState, name: str) -> None:
    """Switch the model, or list them."""
    if not name:
        state.say(listings.models(await state.assistant.model.models()))
        return
    known = state.known_models()
    await _set(state, model=name)
    state.say(f"The model is {name}.", "dim")
    if known and not state.assistant.settings.is_among(known):
        state.say(f"The endpoint does not list it. {suggest(name, known)}", "yellow")


@command("profile", "[NAME]", lambda state: state.assistant.config.profiles)
async def profile(state: ChatState, name: str) -> None:
    """Switch the profile, or list them."""
    assistant = state.assistant
    if not name:
        state.say("\n".join(assistant.config.profiles) or "There are none. /save NAME makes one.")
        return
    await state.switch(assistant.choice.of_profile(name))
    state.say(f"The profile is {name}, with {assistant.settings.model}.", "dim")


@command(
    "tool_choice",
    "[CHOICE]",
    lambda state: ["auto", "none", "required", *state.assistant.toolset.offered],
)
async def tool_choice(state: ChatState, choice: str) -> None:
    """auto, none, required or a tool's name."""
    if choice:
        await _set(state, tool_choice=choice)
    state.say(f"The tool choice is {state.assistant.settings.tool_choice}.", "dim")


@command("reasoning", "[LEVEL]", lambda _: REASONING_VALUES)
async def reasoning(state: ChatState, level: str) -> None:
    """Toggle, or on, off, first, low, high…"""
    level = reasoning_value(level) or ("off" if state.assistant.settings.may_reason else "on")
    if level not in REASONING_VALUES:
        raise UsageError(f"'{level}' is no level of reasoning. {suggest(level, REASONING_VALUES)}")
    await _set(state, reasoning=level)
    state.say(f"Reasoning is {level}.", "dim")


@command("system", "[TEXT]", lambda _: ["default"])
async def system(state: ChatState, text: str) -> None:
    """Show the system prompt, or set it."""
    if text:
        await _set(state, system=SYSTEM_PROMPT if text == "default" else text)
        state.say("The system prompt is set. `/system default` restores the built-in one.", "dim")
    else:
        state.say(system_prompt(state.assistant.settings) or "There is no system prompt.")


@command("save", "NAME")
async def save(state: ChatState, name: str) -> None:
    """Save these settings as a profile."""
    if not name:
        raise UsageError("Give the profile a name, as in /save work.")
    config = state.assistant.config
    table = as_profile(config, state.assistant.choice)
    path = file.save_profile(name, table)
    config.profiles[name] = table
    state.say(f"Saved in {path}. Use it with --profile {name}.", "dim")
