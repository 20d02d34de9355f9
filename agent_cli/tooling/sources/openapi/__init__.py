"""One tool for each operation of an OpenAPI 3 document."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from agent_cli.errors import AgentError, UsageError
from agent_cli.secrets import redact
from agent_cli.text import printable
from agent_cli.tooling.sources import Source, SourceConfig
from agent_cli.tooling.sources.openapi.credential import read_key
from agent_cli.tooling.sources.openapi.document import DocumentError
from agent_cli.tooling.sources.openapi.loading import load
from agent_cli.tooling.sources.openapi.options import read_options
from agent_cli.tooling.sources.openapi.tools import ToolMaker
from agent_cli.tooling.sources.openapi.transport import Transport, shown

__all__ = ["open_source"]


@asynccontextmanager
async def open_source(entry: SourceConfig) -> AsyncIterator[Source]:
    options = read_options(entry)
    key = read_key(options.api_key_env, entry.label)
    source = options.spec_url or entry.path(options.spec)
    async with aclosing(Transport()) as transport:
        try:
            document = await load(source, transport)
            tools = ToolMaker(document, options, key, transport, entry.label).tools()
        except DocumentError as error:
            # A file is the user's to mend. A service that is down costs only its own tools.
            failure = AgentError if options.spec_url else UsageError
            place = shown(options.spec_url) if options.spec_url else source
            message = f"{entry.label} cannot use {place}: {error}"
            raise failure(printable(redact(message))) from None
        yield Source(tools=tools)
