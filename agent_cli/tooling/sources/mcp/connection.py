"""A session with one server, whose every failure becomes one message."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from agent_cli import __version__
from agent_cli.errors import AgentError, ToolError
from agent_cli.messages import Json
from agent_cli.secrets import redact
from agent_cli.text import one_line, printable
from agent_cli.tooling.sources import SourceConfig
from agent_cli.tooling.sources.mcp.links import LARGEST_MESSAGE, Link, RemoteLink, StdioLink
from agent_cli.tooling.sources.mcp.settings import Options

_MOST_PAGES = 1000

# The SDK logs tracebacks of failures that it also raises. Its session logs as "client".
for _logger in map(logging.getLogger, ("mcp", "client")):
    _logger.addHandler(logging.NullHandler())
    _logger.propagate = False


@dataclass(frozen=True)
class Connection:
    tools: list[types.Tool]
    _label: str
    _link: Link
    _client: Client

    async def call(self, name: str, arguments: Json) -> types.CallToolResult:
        try:
            return await self._client.call_tool(name, arguments)
        except (MCPError, ValidationError) as error:
            advice = self._link.advice() if isinstance(error, ConnectionClosedError) else ""
            raise ToolError(f"{self._label} {_describe(error, self._link)}.{advice}") from None


@asynccontextmanager
async def connect(entry: SourceConfig, options: Options) -> AsyncIterator[Connection]:
    link: Link = RemoteLink(entry, options) if options.url else StdioLink(entry, options)
    # Closed by hand: an error that passed through the SDK's task groups would come out as a group.
    stack = AsyncExitStack()
    try:
        try:
            async with asyncio.timeout(options.start_timeout):
                client = await _greet(link, stack)
                tools = await _list_tools(client, entry.label)
        except Exception as error:
            raise _start_failure(error, entry.label, options, link) from None
        yield Connection(tools, entry.label, link, client)
    finally:
        try:
            await stack.aclose()
        except Exception as error:
            raise AgentError(f"{entry.label} {_describe(error, link)}.{link.advice()}") from None


async def _greet(link: Link, stack: AsyncExitStack) -> Client:
    """The older handshake goes first: the newer one's probe crashes servers on early SDKs."""

    def client(mode: str) -> Client:
        return Client(
            link.transport(),
            mode=mode,
            client_info=types.Implementation(name="agent-cli", version=__version__),
            cache=None,
            validate_tool_results=False,  # The model never sees the output schema.
        )

    try:
        return await stack.enter_async_context(client("legacy"))
    except Exception as error:
        cause = _ungrouped(error)
        if isinstance(cause, ConnectionClosedError) or not isinstance(cause, MCPError):
            raise
    return await stack.enter_async_context(client("auto"))


async def _list_tools(client: Client, label: str) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor, size = None, 0
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return list(tools.values())
        if (size := size + len(page.model_dump_json())) > LARGEST_MESSAGE:
            break
    raise AgentError(f"{label} sends a list of tools that does not end. Tell its authors.")


def _start_failure(error: Exception, label: str, options: Options, link: Link) -> AgentError:
    if isinstance(error, AgentError):
        return error
    if isinstance(error, TimeoutError):
        return AgentError(
            f"{label} did not start within {options.start_timeout:g} s. "
            f"If it is only slow, raise its 'start_timeout'.{link.advice()}"
        )
    return AgentError(f"{label} did not start: it {_describe(error, link)}.{link.advice()}")


def _ungrouped(error: Exception) -> Exception:
    return _ungrouped(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _describe(error: Exception, link: Link) -> str:
    error = _ungrouped(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        what = (
            f"sent an answer that is not MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        )
    else:
        what = link.diagnose(error) or f"failed with: {str(error) or type(error).__name__}"
    return printable(one_line(redact(what), 2000)).removesuffix(".")
