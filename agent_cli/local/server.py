"""A private Ollama server on a free loopback port."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.local import api
from agent_cli.local.process import tethered
from agent_cli.secrets import environment_without_keys

_START_SECONDS = 60
_POLL_SECONDS = 0.01


@contextmanager
def running(binary: str, models: Path, log: Path) -> Iterator[str]:
    """Serve the models in this directory, and give the URL once the server answers."""
    url = f"http://127.0.0.1:{_free_port()}"
    with tethered([binary, "serve"], environment(url, models), log) as process:
        deadline = time.monotonic() + _START_SECONDS
        while api.list_models(url) is None:
            if process.poll() is not None or time.monotonic() > deadline:
                raise AgentError(f"Ollama ({binary}) did not start. See why in {log}.")
            time.sleep(_POLL_SECONDS)
        try:
            yield url
        except AgentError as error:
            if process.poll() is None:
                raise
            raise AgentError(f"{error}\nThe local server has stopped. See why in {log}.") from None


def environment(url: str, models: Path) -> dict[str, str]:
    return environment_without_keys() | {
        "OLLAMA_HOST": url,
        "OLLAMA_MODELS": str(models),
        "OLLAMA_NO_CLOUD": "1",
        # Otherwise a starting server deletes unused blobs, such as the user's unfinished pulls.
        "OLLAMA_NOPRUNE": "1",
    }


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
