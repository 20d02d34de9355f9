"""The link to a server that runs as a child process.

The SDK's own stdio transport buffers a line of any length, leaves a server's children running
when the server itself exits, and takes stderr only as a file, where keys could not be masked.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from anyio.streams.text import TextReceiveStream
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from agent_cli.errors import AgentError
from agent_cli.secrets import environment_without_keys, redact
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.mcp.link import LARGEST_MESSAGE, TOO_LARGE, Streams
from agent_cli.tooling.sources.mcp.log import Log
from agent_cli.tooling.sources.mcp.options import Options
from agent_cli.tooling.sources.mcp.process import ProcessGroup

# Enough to run, and to reach the network as the user does. Anything else may be a credential.
_INHERITED = (
    *("HOME", "LOGNAME", "USER", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_*", "XDG_*"),
    *("*_PROXY", "*_proxy", "SSL_CERT_*", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
# Many servers print a banner to stdout, which the protocol forbids but which does no harm.
_MOST_JUNK_LINES = 1000
_DRAIN_SECONDS = 0.5
_PIPE_ENDED = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

_ToClient = MemoryObjectSendStream[SessionMessage | Exception]
_FromClient = MemoryObjectReceiveStream[SessionMessage]


class StdioLink:
    def __init__(self, entry: SourceConfig, options: Options) -> None:
        self._entry = entry
        self._options = options
        self._log = Log(entry.name)
        self._fault: str | None = None

    def diagnose(self, error: Exception) -> str | None:
        return self._fault if isinstance(error, ConnectionClosedError) else None

    def advice(self) -> str:
        return self._log.tail() or " It wrote nothing to stderr. Try its command in a terminal."

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Streams]:
        self._fault = None
        group = ProcessGroup(await self._spawn())
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        closing = asyncio.Event()
        relay = asyncio.create_task(self._relay(group, to_client, from_client, closing))
        try:
            with incoming, outgoing:
                yield incoming, outgoing
        finally:
            closing.set()
            await relay

    async def _spawn(self) -> Process:
        options = self._options
        inherited = {
            name: value
            for name, value in environment_without_keys().items()
            if any(fnmatchcase(name, pattern) for pattern in _INHERITED)
        }
        try:
            return await anyio.open_process(
                # Not Path.expanduser, which would also rewrite an argument such as a URL.
                [os.path.expanduser(word) for word in (options.command, *options.args)],  # noqa: PTH111
                cwd=self._entry.path(options.cwd),
                env=inherited | options.env,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise AgentError(
                f"{self._entry.label} cannot start: {redact(str(error))}. Install the program or "
                "give its full path. In a table, its arguments go in 'args'."
            ) from None

    async def _relay(
        self,
        group: ProcessGroup,
        to_client: _ToClient,
        from_client: _FromClient,
        closing: asyncio.Event,
    ) -> None:
        """Carry messages until either side ends, then stop the server and note how it went."""
        process = group.leader
        stdout = asyncio.create_task(self._read(process, to_client))
        stderr = asyncio.create_task(self._keep_stderr(process))
        stdin = asyncio.create_task(self._write(process, from_client))
        ends = [stdout, stdin, *map(asyncio.create_task, (process.wait(), closing.wait()))]
        # Closing the streams fails every waiting call, so it comes after the cause is known.
        with to_client, from_client:
            try:
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await group.stop()
                await asyncio.wait([stdout, stderr], timeout=_DRAIN_SECONDS)
                for task in (*ends, stderr):
                    task.cancel()
                self._fault = self._fault or _how_it_ended(await process.wait())
                self._log.save()
                await process.aclose()

    async def _read(self, process: Process, to_client: _ToClient) -> None:
        assert process.stdout
        lines = BufferedByteReceiveStream(process.stdout)
        junk_lines = 0
        with suppress(*_PIPE_ENDED):
            while junk_lines < _MOST_JUNK_LINES:
                try:
                    line = await lines.receive_until(b"\n", LARGEST_MESSAGE)
                except anyio.DelimiterNotFound:
                    self._fault = TOO_LARGE
                    return
                text = line.decode(errors="replace")
                try:
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except ValueError:
                    junk_lines += 1
                    self._log.add(f"[stdout, not MCP] {text}\n")
                else:
                    junk_lines = 0
                    await to_client.send(SessionMessage(message))
            self._fault = "keeps printing lines that are not MCP messages"

    async def _write(self, process: Process, from_client: _FromClient) -> None:
        assert process.stdin
        with suppress(*_PIPE_ENDED):
            async for item in from_client:
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                await process.stdin.send(f"{line}\n".encode())

    async def _keep_stderr(self, process: Process) -> None:
        assert process.stderr
        with suppress(*_PIPE_ENDED):
            async for text in TextReceiveStream(process.stderr, errors="replace"):
                self._log.add(text)


def _how_it_ended(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
