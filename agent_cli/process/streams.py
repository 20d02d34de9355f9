"""A long-lived child that async code talks to over its standard streams, such as an MCP server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from typing import IO

from agent_cli.process.child import PIPE, Child, Program
from agent_cli.system.threads import in_thread

_GRACE_SECONDS = 1


@dataclass(frozen=True)
class ConnectedChild:
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    _child: Child
    _exit: asyncio.Future[int | None]

    async def wait(self) -> int:
        """The exit code, as soon as the program itself has exited. Negative for a signal."""
        return await asyncio.shield(self._exit) or 0

    async def stop(self) -> int:
        """End its input, then ask its group to exit, then kill it. Its output stays readable."""
        try:
            for step in (self.stdin.close, self._child.terminate):
                step()
                await asyncio.wait([self._exit], timeout=_GRACE_SECONDS)
        finally:
            self._child.kill()
        return await self.wait()


@asynccontextmanager
async def connect(program: Program, *, max_line_bytes: int) -> AsyncIterator[ConnectedChild]:
    """Start a program, whose group is killed when the block ends. Raises StartError.

    `readline` raises ValueError for a longer line than `max_line_bytes`.
    """
    loop = asyncio.get_running_loop()
    with Child(program, stdin=PIPE) as child, ExitStack() as transports:

        async def reader(pipe: IO[bytes] | None) -> asyncio.StreamReader:
            stream = asyncio.StreamReader(max_line_bytes)
            protocol = asyncio.StreamReaderProtocol(stream)
            transport, _ = await loop.connect_read_pipe(lambda: protocol, pipe)
            transports.enter_context(closing(transport))
            return stream

        stdout = await reader(child.stdout)
        stderr = await reader(child.stderr)
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), child.stdin
        )
        transports.callback(_drop, transport)
        stdin = asyncio.StreamWriter(transport, protocol, None, loop)
        exited = asyncio.ensure_future(in_thread(child.wait))
        transports.callback(exited.cancel)
        yield ConnectedChild(stdin, stdout, stderr, child, exited)


def _drop(transport: asyncio.WriteTransport) -> None:
    """Close a pipe now, also if the child has not read all that was written."""
    if transport.get_write_buffer_size():
        transport.abort()
    transport.close()
