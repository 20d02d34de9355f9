"""A model on this machine, through Ollama: the user's own if it has one, or else a starter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class LocalModel:
    base_url: str
    model: str
    is_starter: bool


class Reporter(Protocol):
    def say(self, message: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Show bytes done, from any thread. A total of None marks a step with no measure."""


@contextmanager
def serve(model: str | None, reporter: Reporter) -> Iterator[LocalModel]:
    """Serve this model, or any that calls tools. A server started for it ends with the block.

    It blocks, and needs a thread on which no event loop runs.
    """
    from agent_cli.errors import AgentError
    from agent_cli.local.choice import choose

    with ExitStack() as servers:
        try:
            url, name, is_starter = choose(model, reporter, servers)
        except OSError as error:
            raise AgentError(
                f"Cannot set up the local model: {error}. Put that right and try again, "
                "or run `agent init` to use a gateway."
            ) from None
        yield LocalModel(f"{url}/v1", name, is_starter)
