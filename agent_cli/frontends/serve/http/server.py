"""Listens for HTTP requests, and lets running turns end when it is told to stop."""

import asyncio
import socket
from contextlib import closing
from types import FrameType

import uvicorn

from agent_cli.errors import UsageError
from agent_cli.frontends.serve.http.app import App, HttpSettings
from agent_cli.frontends.serve.http.changes import ChangeLog
from agent_cli.frontends.serve.pool import DEFAULT, AgentPool
from agent_cli.frontends.serve.process import Log, ServerSetup
from agent_cli.system import paths, signals
from agent_cli.util.text import pluralize

_SECONDS_FOR_LAST_RESPONSES = 2


async def serve(settings: HttpSettings, setup: ServerSetup) -> None:
    """Serve until a signal comes."""
    default = setup.agent.name if setup.agent else ""
    path = paths.data_dir() / "served-changes.sqlite" if setup.options.save else None
    with closing(ChangeLog(path, f"{setup.options.environment.cwd}\0{default}")) as changes:
        async with AgentPool(setup) as pool:
            with _listen(settings.host, settings.port) as listener:
                if default or list(pool.agents) == [DEFAULT]:
                    await pool.open(default or DEFAULT)  # If it fails, there is nothing to serve.
                signals.resume_collection()  # Again, to spare the collector what has been loaded.
                app = App(pool, changes, setup.log, settings, default)
                await _Server(app, pool, setup.log).serve([listener])


class _Server(uvicorn.Server):
    """A first signal lets the running turns end, and a second stops them."""

    def __init__(self, app: App, pool: AgentPool, log: Log) -> None:
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, access_log=False, server_header=False
        )
        super().__init__(config)
        self._pool = pool
        self._log = log
        self._is_stopping_at_once = False
        self._loop = asyncio.get_running_loop()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            self._log.write(f"Listening on {_url(listener)}")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing_down = asyncio.create_task(super().shutdown(sockets))
        while len(self._pool.turns) and not (closing_down.done() or self._is_stopping_at_once):
            await asyncio.wait([closing_down], timeout=0.1)
        # A client that neither ends its request nor reads the response would hold up the exit.
        await asyncio.wait([closing_down], timeout=_SECONDS_FOR_LAST_RESPONSES)
        self.force_exit = True
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await closing_down

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if self.should_exit:
            self._is_stopping_at_once = True
            self._pool.turns.cancel()
        elif running := len(self._pool.turns):
            turns = pluralize(running, "turn")
            self._log.write(f"Waiting for {turns} to end. Press Ctrl-C to stop at once.")
        self.should_exit = True


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # A TypeError is for a name that cannot be encoded.
        reason = getattr(error, "strerror", None) or str(error)
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {reason.partition(' (while')[0]}. "
            "Choose another --host or --port."
        ) from None
    # Accepted sockets inherit this. Without it, a reply's body waits for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if listener.family == socket.AF_INET6:
        host = f"[{host}]"
    return f"http://{host}:{port}/v1"
