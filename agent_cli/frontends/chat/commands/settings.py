"""Commands that change the model and its settings."""

from agent_cli.config.settings import REASONING_LEVELS, reasoning_level
from agent_cli.errors import UsageError
from agent_cli.frontends.chat.chat_screen import Choices
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.project.memory import memory_file
from agent_cli.terminal.formatting import model_table
from agent_cli.util.text import suggest

_DISPLAY_WORDS = {"hide": "hidden", "show": "shown"}


async def _set(chat: Chat, **overrides: object) -> None:
    await chat.session.switch(chat.assistant.overrides.changed(**overrides))


@command("model", "[NAME]", Chat.known_models)
async def model(chat: Chat, name: str) -> None:
    """Switch the model, or pick one."""
    name = name or await _pick_model(chat)
    if not name:
        return
    known = chat.known_models()
    await _set(chat, model=name)
    chat.say(f"The model is {name}.", "dim")
    if known and not chat.assistant.settings.llm.endpoint.is_among(known):
        chat.say(f"The endpoint does not list it. {suggest(name, known)}", "yellow")


async def _pick_model(chat: Chat) -> str:
    chat.screen.transcript.start_waiting()
    models = await chat.assistant.list_models()
    chat.screen.transcript.settle()
    if not models:
        raise UsageError("The endpoint lists no models. Name one, as in /model NAME.")
    heading, *rows = model_table(models).splitlines()
    ids = [each.id for each in models]
    current = chat.assistant.settings.llm.endpoint.model
    selected = ids.index(current) if current in ids else 0
    answer = await chat.pick(Choices("Model: ", rows, heading, selected, numbered=False))
    if isinstance(answer, int):
        return ids[answer]
    if answer:
        raise UsageError(f"No listed model matches. /model {answer} takes that name anyway.")
    return ""


@command("profile", "[NAME]", lambda chat: chat.assistant.config.profiles)
async def profile(chat: Chat, name: str) -> None:
    """Switch the profile, or list them."""
    if not name:
        chat.say(
            "\n".join(chat.assistant.config.profiles) or "There are none. /save NAME makes one."
        )
        return
    await chat.session.switch(chat.assistant.overrides.of_profile(name))
    chat.say(f"The profile is {name}, with {chat.assistant.settings.llm.endpoint.model}.", "dim")


def _tool_choices(chat: Chat) -> list[str]:
    return ["auto", "none", "required", *chat.session.enabled_tools]


@command("tool_choice", "[CHOICE]", _tool_choices)
async def tool_choice(chat: Chat, choice: str) -> None:
    """Set it to auto, none, required or a tool."""
    if choice:
        await _set(chat, tool_choice=choice)
    chat.say(f"The tool choice is {chat.assistant.settings.loop.tool_choice}.", "dim")


@command("reasoning", "[LEVEL]", lambda _: [*REASONING_LEVELS, *_DISPLAY_WORDS])
async def reasoning(chat: Chat, level: str) -> None:
    """Toggle it, set a level, or hide or show it."""
    if level in _DISPLAY_WORDS:
        chat.screen.transcript.shows_reasoning = level == "show"
        chat.say(f"Reasoning is {_DISPLAY_WORDS[level]}. The model thinks as before.", "dim")
        return
    toggled = "off" if chat.assistant.settings.llm.may_reason else "on"
    level = reasoning_level(level) or toggled
    if level not in REASONING_LEVELS:
        advice = suggest(level, [*REASONING_LEVELS, *_DISPLAY_WORDS])
        raise UsageError(f"'{level}' is not a reasoning level. {advice}")
    await _set(chat, reasoning=level)
    chat.say(f"Reasoning is {level}.", "dim")


@command("system", "[TEXT]", lambda _: ["default"])
async def system(chat: Chat, text: str) -> None:
    """Show the system prompt, or set it."""
    if text:
        await chat.session.set_system_prompt(None if text == "default" else text)
        chat.say("The system prompt is set. `/system default` restores the built-in one.", "dim")
    else:
        chat.say(chat.session.system_prompt or "There is no system prompt.")


@command("memory")
async def memory(chat: Chat, _: str) -> None:
    """Edit what is remembered about you."""
    path = memory_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
    await chat.screen.lend_terminal(lambda: chat.programs.edit_file(path))
    chat.say(f"{path} goes to the model from the next conversation on.", "dim")


@command("save", "NAME")
async def save(chat: Chat, name: str) -> None:
    """Save these settings as a profile."""
    if not name:
        raise UsageError("Give the profile a name, as in /save work.")
    path = chat.assistant.save_profile(name)
    chat.say(f"Saved in {path}. Use it with --profile {name}.", "dim")
