"""A model on this machine, through Ollama: the user's own if it has one, or else a starter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from agent_cli.local.interface import LocalModel, Reporter

__all__ = ["LocalModel", "Reporter", "serve"]


@contextmanager
def serve(model: str | None, reporter: Reporter) -> Iterator[LocalModel]:
    """Serve this model, or any that calls tools. A server started for it ends with the block.

    It blocks, and needs a thread on which no event loop runs.
    """
    from agent_cli.errors import AgentError
    from agent_cli.local.choice import choose

    with ExitStack() as servers:
        try:
            chosen = choose(model, reporter, servers)
        except OSError as error:
            raise AgentError(
                f"Cannot set up the local model: {error}. Put that right and try again, "
                "or run `agent init` to use a gateway."
            ) from None
        yield chosen
