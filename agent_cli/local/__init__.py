"""Serves a model on this machine through Ollama: one of the user's, or else a starter model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from agent_cli.errors import AgentError
from agent_cli.system.environment import Environment
from agent_cli.util.quick_dataclass import quick_dataclass

if TYPE_CHECKING:
    from agent_cli.local.server import Ollama


class Reporter(Protocol):
    """Shows the progress of the setup to the user, and asks before a download."""

    def say(self, message: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Show how many bytes are done, from any thread. `total` is None if it is unknown."""


@quick_dataclass
class LocalModel:
    """A model that a running Ollama serves."""

    base_url: str
    model: str
    is_starter: bool
    explain_failure: Callable[[], str]
    """Gives a message if a server that `agent` started has stopped, or else an empty string."""


@contextmanager
def serve(
    model: str | None,
    reporter: Reporter,
    idle_minutes: float = 0,
    *,
    environment: Environment | None = None,
    writable: Sequence[Path] = (),
) -> Iterator[LocalModel]:
    """Serve the named model, or with no name, any model that calls tools.

    A server that has to be started is shared with other commands, and stays up until none has
    used it for `idle_minutes`. With 0 it is private, and ends with the block. No `ollama` is run
    from the working directory or from a `writable` one.

    This blocks, and needs a thread on which no event loop runs.
    """
    from agent_cli.local import selection, starters

    with ExitStack() as servers:
        with _explaining_os_errors():
            ollama = _find_ollama(environment, writable)
            server, name = selection.select_model(model, ollama, reporter, idle_minutes, servers)
        is_starter = starters.named(name) is not None
        yield LocalModel(f"{server.url}/v1", name, is_starter, server.explain_failure)


def can_upgrade() -> bool:
    """Whether a starter model is installed, but not the best one."""
    from agent_cli.local import starters

    return starters.best_installed() not in (None, starters.PREFERRED)


def upgrade(
    reporter: Reporter, *, environment: Environment | None = None, writable: Sequence[Path] = ()
) -> None:
    """Offer the best starter model, and install it beside the other. This blocks, like `serve`."""
    from agent_cli.local import install, starters

    with _explaining_os_errors(), suppress(install.DeclinedError):
        install.ensure_installed(starters.PREFERRED, _find_ollama(environment, writable), reporter)
        reporter.say(f"{starters.PREFERRED.name} is now the starter model.")


def _find_ollama(environment: Environment | None, writable: Sequence[Path]) -> "Ollama":
    from agent_cli.local.server import Ollama

    return Ollama.find(environment or Environment.of_process(), writable)


@contextmanager
def _explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AgentError(
            f"Cannot set up the local model: {error}. Fix that and try again, "
            "or run `agent init` to use a gateway."
        ) from None
