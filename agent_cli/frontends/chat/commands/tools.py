"""Commands about tools and their results."""

from agent_cli.errors import UsageError
from agent_cli.frontends import wording
from agent_cli.frontends.chat.commands.table import command
from agent_cli.frontends.chat.state import ChatState
from agent_cli.text import counted, one_line


@command("tools", "[on|off NAME…]", lambda state: ["on", "off", *state.assistant.toolset.all])
async def tools(state: ChatState, argument: str) -> None:
    """List the tools, or switch some."""
    toolset = state.assistant.toolset
    if argument:
        switch, *names = argument.split()
        if switch not in ("on", "off"):
            raise UsageError("Write /tools on NAME or /tools off NAME. Without a name it is all.")
        named = {toolset.find(name).name for name in names} or set(toolset.all)
        toolset.switched_off = toolset.switched_off - named | (named if switch == "off" else set())
    rows = [
        ["on" if name in toolset.offered else "off", name, one_line(tool.description, 60)]
        for name, tool in toolset.all.items()
    ]
    state.say(wording.columns(rows) or "There are no tools. `agent tools new NAME` starts one.")


@command("reload")
async def reload(state: ChatState, _: str) -> None:
    """Read the plugins again."""
    toolset = state.assistant.toolset
    before = set(toolset.all)
    await toolset.load(state.assistant.settings)
    state.screen.show_notes()
    changes = [f"+{name}" for name in toolset.all if name not in before]
    changes += [f"-{name}" for name in sorted(before - set(toolset.all))]
    state.say(" ".join([f"Loaded {counted(len(toolset.all), 'tool')}.", *changes]), "dim")


@command("result", "[NUMBER]")
async def result(state: ChatState, number: str) -> None:
    """Show a call and its result in full."""
    if not (calls := state.screen.transcript.calls):
        raise UsageError("No tool has been called yet.")
    if number and not (number.isdecimal() and 1 <= int(number) <= len(calls)):
        raise UsageError(f"Give a number from 1 to {len(calls)}, or none for the last call.")
    view = calls[int(number or 0) - 1]
    state.say(view.call.name, "bold")
    state.say(wording.in_full(view.call.arguments), "dim")
    state.say(wording.in_full(view.result.result) if view.result else "It was interrupted.")
