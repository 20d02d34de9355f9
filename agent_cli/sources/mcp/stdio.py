"""Runs a server as a child process, and talks to it over its standard streams.

The SDK's own stdio transport buffers a line of any length, leaves a server's children running
when the server itself exits, and takes stderr only as a file, where keys could not be masked.
"""

import asyncio
import codecs
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from agent_cli.errors import AgentError
from agent_cli.process.child import StartError
from agent_cli.process.streams import ConnectedChild, connect
from agent_cli.sources.mcp.command import ServerCommand, explain_skipped
from agent_cli.sources.mcp.transport import (
    MAX_MESSAGE_BYTES,
    MESSAGE_TOO_LARGE,
    Streams,
    with_exact_copy,
)
from agent_cli.system import paths
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.secrets import redact
from agent_cli.util.text import printable, tool_name

# Many servers print a banner to stdout, which the protocol forbids but which does no harm.
_MAX_INVALID_LINES = 1000
_DRAIN_SECONDS = 0.5
_MAX_LOG_CHARACTERS = 100_000
_MAX_QUOTED_CHARACTERS = 1000
_LOG_SAVE_DELAY_SECONDS = 1
_PIPE_ERRORS = (EOFError, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

_ToClient = MemoryObjectSendStream[SessionMessage | Exception]
_FromClient = MemoryObjectReceiveStream[SessionMessage]


class StdioTransport:
    """The ServerTransport for a server with a `command`."""

    def __init__(self, config: SourceConfig, command: ServerCommand) -> None:
        self._label = config.label
        self._command = command
        self._log = _ServerLog(config.name)
        self._end_reason: str | None = None
        self.ended = False

    def diagnose(self, error: Exception) -> str | None:
        return self._end_reason if isinstance(error, ConnectionClosedError) else None

    def advice(self, error: Exception) -> str:
        advice = self._log.tail() or " It wrote nothing to stderr. Try its command in a terminal."
        if self._command.skipped_program:
            return explain_skipped(self._command.skipped_program) + advice
        return advice

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        self._end_reason = None
        self.ended = False
        async with AsyncExitStack() as stack:
            try:
                connecting = connect(self._command.program, max_line_bytes=MAX_MESSAGE_BYTES)
                child = await stack.enter_async_context(connecting)
            except StartError as error:
                raise AgentError(
                    f"{self._label} cannot start: {redact(error.cause)}. Install the program or "
                    "give its full path. In a table, its arguments go in 'args'."
                ) from None
            to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
            outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
            closing = asyncio.Event()
            relay = asyncio.create_task(self._relay(child, to_client, from_client, closing))
            try:
                with incoming, outgoing:
                    yield incoming, outgoing
            finally:
                closing.set()
                await relay

    async def _relay(
        self,
        child: ConnectedChild,
        to_client: _ToClient,
        from_client: _FromClient,
        closing: asyncio.Event,
    ) -> None:
        """Carry messages until either side ends, then stop the server and record why it ended."""
        stdout = asyncio.create_task(self._read(child, to_client))
        stderr = asyncio.create_task(self._log_stderr(child))
        stdin = asyncio.create_task(_write(child, from_client))
        exited = asyncio.create_task(child.wait())
        closed = asyncio.create_task(closing.wait())
        endings = [stdout, stdin, exited, closed]
        # Closing the streams fails every waiting call, so it comes after the cause is known.
        with to_client, from_client:
            try:
                await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self.ended = True
                status = await child.stop()
                await asyncio.wait([stdout, stderr], timeout=_DRAIN_SECONDS)
                for task in (*endings, stderr):
                    task.cancel()
                self._end_reason = self._end_reason or _describe_exit(status)
                self._log.save()

    async def _read(self, child: ConnectedChild, to_client: _ToClient) -> None:
        invalid_lines = 0
        with suppress(*_PIPE_ERRORS):
            while invalid_lines < _MAX_INVALID_LINES:
                try:
                    line = await child.stdout.readuntil()
                except asyncio.LimitOverrunError:
                    self._end_reason = MESSAGE_TOO_LARGE
                    return
                text = line.decode(errors="replace")
                if message := _parse(text):
                    invalid_lines = 0
                    await to_client.send(message)
                else:
                    invalid_lines += 1
                    self._log.add(f"[stdout, not MCP] {text}")
            self._end_reason = "keeps printing lines that are not MCP messages"

    async def _log_stderr(self, child: ConnectedChild) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while data := await child.stderr.read(2**16):
            self._log.add(decoder.decode(data))


def _parse(line: str) -> SessionMessage | None:
    """Pydantic's own parser rejects JavaScript's lone surrogates."""
    try:
        value = json.loads(with_exact_copy(line))
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    except (ValueError, ArithmeticError, RecursionError):
        return None


async def _write(child: ConnectedChild, from_client: _FromClient) -> None:
    with suppress(*_PIPE_ERRORS):
        async for item in from_client:
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            child.stdin.write(f"{line}\n".encode())
            await child.stdin.drain()


def _describe_exit(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


class _ServerLog:
    """The end of a server's stderr, with keys masked, in memory and in a file."""

    def __init__(self, server: str) -> None:
        self._path = paths.data_dir() / "logs" / f"mcp-{tool_name(server)}.log"
        self._text = ""
        self._next_save: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        # Redacted after joining and before cutting, since either can split a key.
        self._text = redact(self._text + text)[-_MAX_LOG_CHARACTERS:]
        if not self._next_save:
            loop = asyncio.get_running_loop()
            self._next_save = loop.call_later(_LOG_SAVE_DELAY_SECONDS, self.save)

    def save(self) -> None:
        if self._next_save:
            self._next_save.cancel()
            self._next_save = None
            with suppress(OSError):  # A full disk must not stop the server.
                paths.write_privately(self._path, self._text)

    def tail(self) -> str:
        """The path of the log and its last lines, to append to an error."""
        text = self._text.strip()[-_MAX_QUOTED_CHARACTERS:]
        if not text:
            return ""
        return f"\nIts log, {self._path}, ends with:\n{printable(text)}"
