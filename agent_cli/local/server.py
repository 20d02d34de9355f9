"""A private Ollama server on a free loopback port."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from agent_cli.errors import AgentError
from agent_cli.secrets import environment_without_keys
from agent_cli.watchdog import watched

_START_SECONDS = 60
_POLL_SECONDS = 0.01
_LARGEST_LOG = 1_000_000


@contextmanager
def running(binary: str, models: Path, log: Path) -> Iterator[str]:
    """Serve the models in this directory, and give the URL once the server answers."""
    url = f"http://127.0.0.1:{_free_port()}"
    with tethered([binary, "serve"], environment(url, models), log) as process:
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise AgentError(f"Ollama ({binary}) did not start. See why in {log}.")
            time.sleep(_POLL_SECONDS)
        try:
            yield url
        except AgentError as error:
            if process.poll() is None:
                raise
            raise AgentError(f"{error}\nThe local server has stopped. See why in {log}.") from None


@contextmanager
def tethered(
    command: list[str], environment: dict[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """A process that ends with the block, or with this program."""
    log.parent.mkdir(parents=True, exist_ok=True)
    # Appending lets several programs share the log.
    with log.open("ab") as output:
        if output.tell() > _LARGEST_LOG:
            output.truncate(0)
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    with process, watched(process.pid):
        yield process


def _answers(url: str) -> bool:
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=_START_SECONDS)) as connection:
        try:
            connection.request("GET", "/api/version")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False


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
