"""An Ollama server that stays up in the background, and that all commands share.

The server is the child of a supervisor, which is this module run as a program. Commands and the
supervisor coordinate through three files. The kernel releases a lock when its holder dies, so a
crash or a reboot leaves no stale state, and no process id has to be stored.

    record.json  Says where the server listens. It is valid only while the supervisor holds its
                 lock. Deleting it tells the supervisor to exit.
    users.lock   Each command holds a shared lock on it. Its modification time is the last use.
    start.lock   Held while a command looks for the server, and starts one if there is none.
"""

import json
import os
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from threading import Thread

from agent_cli.local.server import Ollama, OllamaServer, free_url, local_dir, open_log
from agent_cli.process.child import Child, Program, daemonize, run_detached
from agent_cli.system.locks import lock, try_lock
from agent_cli.util.quick_dataclass import quick_dataclass

_RECORD = "record.json"
_USERS_LOCK = "users.lock"
_START_LOCK = "start.lock"
_SUPERVISOR_POLL_SECONDS = 0.2


@quick_dataclass
class ServerRecord:
    """The content of record.json."""

    url: str
    store: str
    idle_minutes: float


@contextmanager
def use(ollama: Ollama, store: Path, idle_minutes: float) -> Iterator[OllamaServer]:
    """Keep the shared server for the models in `store` up during the block. Start it if needed."""
    # Machines can share a home directory, but not a loopback port.
    key = zlib.crc32(os.fsencode(f"{socket.gethostname()}:{store}"))
    directory = local_dir() / "servers" / f"{key:08x}"
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (directory / _USERS_LOCK).open("a+") as users_lock:
        lock(users_lock, shared=True)
        os.utime(users_lock.fileno())
        with (directory / _START_LOCK).open("a") as start_lock:
            lock(start_lock)
            server = _connect(directory) or _start(directory, ollama, store, idle_minutes)
        yield server


def list_running() -> list[tuple[ServerRecord, float]]:
    """The shared servers that are up, each with the seconds since it was last in use."""
    running = []
    for directory in sorted(local_dir().glob("servers/*/")):
        if record := _valid_record(directory):
            running.append((record, _idle_seconds(directory)))
    return running


def stop_all() -> None:
    """Stop every shared server, even one that is in use, and wait until they have exited."""
    for path in local_dir().glob(f"servers/*/{_RECORD}"):
        with suppress(FileNotFoundError), path.open() as file:
            path.unlink()
            lock(file, shared=True)


def _connect(directory: Path, *, is_new: bool = False) -> OllamaServer | None:
    record = _valid_record(directory)
    if not record:
        return None
    server = OllamaServer(record.url, lambda: _valid_record(directory) != record, is_new)
    return server if server.wait_until_ready() else None


def _start(directory: Path, ollama: Ollama, store: Path, idle_minutes: float) -> OllamaServer:
    record = ServerRecord(free_url(), str(store), idle_minutes)
    # The supervisor imports this very package, and nothing from the working directory.
    command = [sys.executable, "-P", "-m", __name__]
    command += [str(directory), ollama.program, str(idle_minutes)]
    variables = ollama.variables(record.url, store)
    variables["PYTHONPATH"] = str(Path(__file__).parents[2])

    path = directory / _RECORD
    path.unlink(missing_ok=True)
    with path.open("x") as file, open_log() as log:
        print(json.dumps(asdict(record)), file=file, flush=True)
        lock(file)
        # The supervisor inherits the lock with the open file.
        run_detached(Program(command, variables), stdin=file, output=log)
    if server := _connect(directory, is_new=True):
        return server
    path.unlink(missing_ok=True)
    raise ollama.start_error()


def _valid_record(directory: Path) -> ServerRecord | None:
    with suppress(FileNotFoundError), (directory / _RECORD).open() as file:
        if not try_lock(file, shared=True):
            return ServerRecord(**json.load(file))
    return None


def _idle_seconds(directory: Path) -> float:
    # A clock that is set back must not keep a server up.
    return abs(time.time() - (directory / _USERS_LOCK).stat().st_mtime)


def _supervise(directory: Path, program: str, idle_minutes: float) -> None:
    """Run Ollama until it exits or is no longer needed. Standard input is the locked record."""
    daemonize()
    # This process's own variables were prepared for Ollama by the command that started it.
    process = Child(Program([program, "serve"], os.environ), stdout=None, stderr=None)

    def stop_when_unneeded() -> None:
        try:
            reason = _wait_until_unneeded(directory, idle_minutes)
            print(f"agent: {reason}", flush=True)
        finally:
            process.kill()

    with process:
        Thread(target=stop_when_unneeded, daemon=True).start()
        print(f"agent: Ollama ended with status {process.wait()}.")


def _wait_until_unneeded(directory: Path, idle_minutes: float) -> str:
    """Wait until the server is idle or its record is deleted, and give a line for the log."""
    record = directory / _RECORD
    with suppress(FileNotFoundError):
        while os.path.samestat(record.stat(), os.fstat(sys.stdin.fileno())):
            with (directory / _USERS_LOCK).open("a") as users_lock:
                if not try_lock(users_lock):
                    os.utime(users_lock.fileno())
                elif _idle_seconds(directory) >= idle_minutes * 60:
                    # Under the lock, so that no command connects to a server that is stopping.
                    record.unlink()
                    return "Stopping the server, which nothing has used for a while."
            time.sleep(_SUPERVISOR_POLL_SECONDS)
    return "Stopping the server on request."


if __name__ == "__main__":
    _supervise(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
