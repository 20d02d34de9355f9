"""A model on this machine, through Ollama: the user's own if it has one, or else a starter.

Every command imports this module, so the work is imported only when it is done.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from agent_cli.errors import AgentError


class Reporter(Protocol):
    def say(self, message: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Show bytes done, from any thread. A total of None marks a step with no measure."""


@dataclass(frozen=True)
class LocalModel:
    base_url: str
    model: str
    is_starter: bool
    explain_failure: Callable[[], str]
    """Empty, unless a server that `agent` started has stopped. It does not block."""


@contextmanager
def serve(model: str | None, reporter: Reporter, idle_minutes: float = 0) -> Iterator[LocalModel]:
    """Serve this model, or any that calls tools.

    A server that is started for it is shared with other commands, and stays up until none has
    used it for `idle_minutes`. With 0 it is private, and ends with the block.

    It blocks, and needs a thread on which no event loop runs.
    """
    from agent_cli.local import choice, starter

    with ExitStack() as servers:
        with _explaining_os_errors():
            server, name = choice.choose(model, reporter, idle_minutes, servers)
        is_starter = starter.named(name) is not None
        yield LocalModel(f"{server.url}/v1", name, is_starter, server.explain_failure)


def can_upgrade() -> bool:
    """Whether a starter model is installed, but not the best one."""
    from agent_cli.local import starter

    return starter.best_installed() not in (None, starter.PREFERRED)


def upgrade(reporter: Reporter) -> None:
    """Offer the best starter, and install it beside the other. It blocks, as `serve` does."""
    from agent_cli.local import starter

    with _explaining_os_errors(), suppress(starter.DeclinedError):
        starter.ensure_installed(starter.PREFERRED, reporter)
        reporter.say(f"{starter.PREFERRED.name} is now the starter model.")


@contextmanager
def _explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AgentError(
            f"Cannot set up the local model: {error}. Put that right and try again, "
            "or run `agent init` to use a gateway."
        ) from None
