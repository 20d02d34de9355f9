"""The registry of slash commands, which /help and completion also read."""

from collections.abc import Awaitable, Callable, Iterable

from agent_cli.frontends.chat.state import Chat
from agent_cli.util.quick_dataclass import quick_dataclass

Action = Callable[[Chat, str], Awaitable[None]]
Values = Callable[[Chat], Iterable[str]]


@quick_dataclass
class Command:
    """A slash command."""

    run: Action
    argument: str
    """How /help shows its argument, such as `[NAME]`. Empty if it takes none."""
    summary: str
    values: Values = lambda _: ()
    """Gives the completions for its argument."""
    takes_path: bool = False
    takes_message: bool = False
    """Whether its argument keeps the marks of what was pasted, to be sent."""


COMMANDS: dict[str, Command] = {}


def command(
    name: str,
    argument: str = "",
    values: Values = lambda _: (),
    *,
    takes_path: bool = False,
    takes_message: bool = False,
) -> Callable[[Action], Action]:
    """Register a function as a slash command. Its docstring is the command's line in /help."""

    def register(run: Action) -> Action:
        summary = (run.__doc__ or "").rstrip(".")
        COMMANDS[name] = Command(run, argument, summary, values, takes_path, takes_message)
        return run

    return register


def unquoted(argument: str) -> str:
    """A path as it was meant. A file dropped on a terminal arrives quoted, or with escapes."""
    return argument.strip("'\"").replace("\\ ", " ")
