"""Listens for HTTP requests, and lets running turns end when it is told to stop."""

import asyncio
import socket
from dataclasses import field
from types import FrameType

import uvicorn

from agent_cli.errors import UsageError
from agent_cli.frontends.serve.http.app import App
from agent_cli.frontends.serve.pool import DEFAULT, AgentPool
from agent_cli.frontends.serve.process import Log, ServerSetup
from agent_cli.system import signals
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import pluralize


@quick_dataclass(kw_only=True)
class HttpSettings:
    host: str
    port: int
    key: str = field(repr=False)
    max_turns: int


async def serve(settings: HttpSettings, setup: ServerSetup) -> None:
    """Serve until a signal comes."""
    async with AgentPool(setup) as pool:
        with _listen(settings.host, settings.port) as listener:
            if pool.has_one_agent:  # If it cannot be opened, there is nothing to serve.
                await pool.open(DEFAULT)
            signals.resume_collection()  # Again, to spare the collector what has just been loaded.
            app = App(pool, setup.log, key=settings.key, max_turns=settings.max_turns)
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
        self._loop = asyncio.get_running_loop()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            self._log.write(f"Listening on {_url(listener)}")

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if self.should_exit:
            self.force_exit = True
            self._pool.cancel_turns()
        elif self._pool.running_turns:
            turns = pluralize(self._pool.running_turns, "turn")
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
