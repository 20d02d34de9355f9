"""The tools of an MCP server. Importing this package does not import the SDK, which is slow."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent_cli.tooling.sources import Source, SourceConfig
from agent_cli.tooling.sources.mcp.settings import read_options, read_servers

__all__ = ["open_source", "read_servers"]


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = read_options(entry)

    from agent_cli.tooling.sources.mcp.connection import connect
    from agent_cli.tooling.sources.mcp.tools import make_tools

    async with connect(entry, options) as connection:
        yield Source(tools=make_tools(connection, options, entry.label))
