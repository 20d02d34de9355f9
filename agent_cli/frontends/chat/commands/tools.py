"""Commands about tools and their results."""

from agent_cli.errors import UsageError
from agent_cli.frontends.chat.commands.registry import command
from agent_cli.frontends.chat.state import Chat
from agent_cli.system import paths
from agent_cli.terminal import formatting
from agent_cli.tooling.toolbox import TOOLBOX_SETS, toolbox_names
from agent_cli.util.text import one_line, pluralize


def _tools_arguments(chat: Chat) -> list[str]:
    return ["on", "off", *TOOLBOX_SETS, *sorted({*chat.assistant.tools, *toolbox_names()})]


@command("tools", "[on|off NAME…]", _tools_arguments)
async def tools(chat: Chat, argument: str) -> None:
    """List the tools, or switch some; `on work` adds the shell and editing."""
    if argument:
        switch, *words = argument.split()
        if switch not in ("on", "off"):
            raise UsageError(
                "Write /tools on NAME or /tools off NAME. With no name, it switches all."
            )
        await chat.session.switch_tools(words, on=switch == "on")
    enabled = set(chat.session.enabled_tools)
    rows = [
        ["on" if name in enabled else "off", name, one_line(tool.description, 60)]
        for name, tool in chat.assistant.tools.items()
    ]
    chat.say(formatting.columns(rows) or "There are no tools. `agent tools new NAME` starts one.")
    if added := [name for name in chat.session.offered_tools() if name not in chat.assistant.tools]:
        chat.say(f"The model also gets: {', '.join(added)}.", "dim")
    unloaded = [name for name in toolbox_names() if name not in chat.assistant.tools]
    if unloaded:
        chat.say(f"/tools on NAME adds any of: {', '.join(unloaded)}.", "dim")


@command("permissions")
async def permissions(chat: Chat, _: str) -> None:
    """Show the rules for what runs without asking."""
    chat.say(chat.session.describe_permissions())


@command("hooks")
async def hooks(chat: Chat, _: str) -> None:
    """List the hooks that run at each event."""
    advice = f"There are no hooks. Add some in {paths.config_dir() / 'hooks.json'}, then /reload."
    chat.say(chat.assistant.describe_hooks() or advice)


@command("reload")
async def reload(chat: Chat, _: str) -> None:
    """Read the plugins again."""
    before = set(chat.assistant.tools)
    await chat.session.switch(chat.assistant.overrides, reload=True)
    after = chat.assistant.tools
    changes = [f"+{name}" for name in after if name not in before]
    changes += [f"-{name}" for name in sorted(before - set(after))]
    count = pluralize(len(chat.session.offered_tools()), "tool")
    chat.say(" ".join([f"Loaded {count}.", *changes]), "dim")


@command("result", "[NUMBER]")
async def result(chat: Chat, number: str) -> None:
    """Show a call and its result in full."""
    calls = chat.screen.transcript.calls
    if not calls:
        raise UsageError("No tool has been called yet.")
    if number and not (number.isdecimal() and 1 <= int(number) <= len(calls)):
        raise UsageError(f"Give a number from 1 to {len(calls)}, or none for the last call.")
    view = calls[int(number) - 1] if number else calls[-1]
    transcript = chat.screen.transcript
    transcript.add(view.in_full(transcript.painter.console.width))
