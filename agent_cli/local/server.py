"""Finds the `ollama` program, and runs it as a server on a free loopback port."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO, Self

from agent_cli.errors import AgentError
from agent_cli.process.child import Child, Program
from agent_cli.process.programs import find_program, trusted_path
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.util import secrets
from agent_cli.util.quick_dataclass import quick_dataclass

_START_TIMEOUT_SECONDS = 60
_START_POLL_SECONDS = 0.01
_MAX_LOG_BYTES = 1_000_000


def local_dir() -> Path:
    return paths.data_dir() / "local"


def runtime_dir() -> Path:
    """Where Ollama is installed for a user who has none."""
    return local_dir() / "runtime"


def log_file() -> Path:
    return local_dir() / "ollama.log"


@quick_dataclass
class Ollama:
    """The `ollama` program: the user's, or else the one that `agent` installs."""

    program: str
    is_users: bool
    environment: Environment
    """What the program inherits. It has no API key, and no writable directory on its PATH."""

    @classmethod
    def find(cls, environment: Environment, writable: Sequence[Path]) -> Self:
        writable = [environment.cwd, *writable]
        users_program = find_program("ollama", environment, writable)
        variables = secrets.without_keys(environment.variables)
        variables["PATH"] = trusted_path(environment, writable)
        return cls(
            program=users_program or str(runtime_dir() / "bin" / "ollama"),
            is_users=users_program is not None,
            environment=Environment(environment.cwd, variables),
        )

    @property
    def is_installed(self) -> bool:
        return os.access(self.program, os.X_OK)

    def variables(self, url: str, store: Path, *, prune: bool = False) -> dict[str, str]:
        """The environment variables for a server at `url` whose models are in `store`."""
        return {
            **self.environment.variables,
            "OLLAMA_HOST": url,
            "OLLAMA_MODELS": str(store),
            "OLLAMA_NO_CLOUD": "1",
            # Pruning at the start deletes unused blobs, such as the user's unfinished pulls.
            "OLLAMA_NOPRUNE": "0" if prune else "1",
            # The model and its cached prompt stay loaded for as long as the server is up.
            "OLLAMA_KEEP_ALIVE": "-1",
        }

    def start_error(self) -> AgentError:
        return AgentError(f"Ollama ({self.program}) did not start. See why in {log_file()}.")


@quick_dataclass
class OllamaServer:
    """A server that was started by the user or by `agent`."""

    url: str
    has_stopped: Callable[[], bool] = lambda: False
    is_new: bool = False
    """Whether this command started it."""

    def explain_failure(self) -> str:
        if not self.has_stopped():
            return ""
        return f"The local server has stopped. See why in {log_file()}, and start `agent` again."

    def wait_until_ready(self) -> bool:
        """Wait for the server to answer. False if it stops or times out first."""
        address = self.url.removeprefix("http://")
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self.has_stopped() and time.monotonic() < deadline:
            connection = HTTPConnection(address, timeout=_START_TIMEOUT_SECONDS)
            with closing(connection), suppress(OSError, HTTPException):
                connection.request("GET", "/api/version")
                return connection.getresponse().status == HTTPStatus.OK
            time.sleep(_START_POLL_SECONDS)
        return False


@contextmanager
def private(ollama: Ollama, store: Path, *, prune: bool = False) -> Iterator[OllamaServer]:
    """Serve the models in `store` until the block ends, or this program does."""
    url = free_url()
    with _logged([ollama.program, "serve"], ollama.variables(url, store, prune=prune)) as process:
        server = OllamaServer(url, lambda: process.poll() is not None, is_new=True)
        if not server.wait_until_ready():
            raise ollama.start_error()
        yield server


def run_command(ollama: Ollama, arguments: Sequence[str], store: Path) -> int | None:
    """Run an `ollama` command against a private server for `store`, and give its exit status."""
    with (
        private(ollama, store) as server,
        _logged([ollama.program, *arguments], ollama.variables(server.url, store)) as process,
    ):
        return process.wait()


def open_log() -> IO[bytes]:
    local_dir().mkdir(parents=True, exist_ok=True)
    log = log_file().open("ab")  # Appending lets several programs share it.
    if log.tell() > _MAX_LOG_BYTES:
        log.truncate(0)
    return log


def _logged(command: Sequence[str], variables: Mapping[str, str]) -> Child:
    with open_log() as log:
        return Child(Program(command, variables), stdout=log, stderr=log)


def free_url() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{probe.getsockname()[1]}"
