"""The one table of slash commands, which also feeds /help and completion."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from agent_cli.frontends.chat.state import Chat

Action = Callable[[Chat, str], Awaitable[None]]
Values = Callable[[Chat], Iterable[str]]


@dataclass(frozen=True)
class Command:
    run: Action
    argument: str
    summary: str
    values: Values = lambda _: ()
    takes_path: bool = False


COMMANDS: dict[str, Command] = {}


def command(
    name: str, argument: str = "", values: Values = lambda _: (), *, takes_path: bool = False
) -> Callable[[Action], Action]:
    """The function's docstring is the command's line in /help."""

    def register(run: Action) -> Action:
        COMMANDS[name] = Command(run, argument, (run.__doc__ or "").rstrip("."), values, takes_path)
        return run

    return register
