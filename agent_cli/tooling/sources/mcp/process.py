"""A server's process group, which does not outlive this program."""

import os
import signal
import subprocess

import anyio
from anyio.abc import Process

from agent_cli.tooling.process import signal_group

_GRACE_SECONDS = 1
# `read` returns when the pipe from this program closes, as it does even after a kill -9.
_GUARD = f'read _; kill -TERM -"$1" && sleep {_GRACE_SECONDS}; kill -KILL -"$1"'


class ProcessGroup:
    def __init__(self, leader: Process) -> None:
        """`leader` was started in a session of its own."""
        self.leader = leader
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "agent-mcp-guard", str(leader.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
        )

    async def stop(self) -> None:
        """The order that the protocol asks for: end of input, SIGTERM, SIGKILL."""
        assert self.leader.stdin
        try:
            with anyio.move_on_after(_GRACE_SECONDS):
                await self.leader.stdin.aclose()
                await self.leader.wait()
            signal_group(self.leader.pid, signal.SIGTERM)
            with anyio.move_on_after(_GRACE_SECONDS):
                await self.leader.wait()
        finally:
            signal_group(self.leader.pid, signal.SIGKILL)
            with self._guard:
                self._guard.kill()
        await self.leader.wait()
