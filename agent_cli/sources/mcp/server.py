"""Offers a server's tools and prompts as a Source, and starts the server when one is first used."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from agent_cli.errors import AgentError, ToolError, UsageError
from agent_cli.sources.mcp import prompts
from agent_cli.sources.mcp.command import resolve_command
from agent_cli.sources.mcp.listing import ListedPrompt, ListedTool, ListingCache, ServerListing
from agent_cli.sources.mcp.settings import PartlySupported, read_options
from agent_cli.tooling.source import Prompt, Source, SourceConfig
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_values import Json
from agent_cli.util.text import printable, suggest

if TYPE_CHECKING:
    from agent_cli.sources.mcp.connection import Connection

_Handler = Callable[["Connection", Json], Awaitable[object]]
"""Makes the request for one call of a tool, given the call's arguments."""

_URI_SCHEMA = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}


@asynccontextmanager
async def open_source(config: SourceConfig) -> AsyncIterator[Source]:
    """Raises UsageError for wrong settings, and AgentError for a server that is down."""
    server = _LazyServer(config)
    try:
        await server.open()
        yield server.source
    finally:
        await server.close()


class _LazyServer:
    """Keeps a Source up to date with the latest listing, from the cache or from the server."""

    def __init__(self, config: SourceConfig) -> None:
        self.source = Source(tools=[])
        self._config = config
        self._options = read_options(config)
        self._command = resolve_command(config, self._options) if self._options.command else None
        self._cache = ListingCache(config, self._options, self._command)
        self._connection: Connection | None = None
        self._pattern_errors: list[str] = []
        self._reported_warnings: set[str] = set()
        if self._command:
            self.source.warnings += self._command.warnings
        if isinstance(config.value, PartlySupported):
            self.source.warnings.append(config.value.warning)

    async def open(self) -> None:
        cached = None if self._config.fresh else self._cache.read()
        if cached and not self._check_patterns(cached):
            self._update_source(cached)
            return
        await self._connect()
        if self._pattern_errors:
            raise UsageError(self._pattern_errors[0])

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _connect(self) -> "Connection":
        # On a thread, so that the screen and the other calls continue meanwhile.
        module = await asyncio.to_thread(import_module, f"{__package__}.connection")
        connection = self._connection or module.Connection(
            self._config, self._options, self._command, self._on_listing
        )
        self._connection = connection
        try:
            await connection.start()
        except AgentError:
            self._cache.delete()  # So that the next run reports the broken server at its start.
            raise
        return connection

    def _on_listing(self, listing: ServerListing) -> None:
        self._cache.write(listing)
        self._update_source(listing)

    def _update_source(self, listing: ServerListing) -> None:
        self.source.tools = self._tools(listing)
        self.source.prompts = [self._prompt(listed) for listed in listing.prompts]
        self.source.summary = listing.summary
        self.source.instructions = listing.instructions
        self._pattern_errors = self._check_patterns(listing)
        idle_exclusions = self._unmatched("exclude_tools", listing)
        for warning in [*listing.warnings, *self._pattern_errors, *idle_exclusions]:
            if warning not in self._reported_warnings:
                self._reported_warnings.add(warning)
                self.source.warnings.append(warning)

    def _tools(self, listing: ServerListing) -> list[AnyTool]:
        enabled = True if self._options.tools is None else self._options.tools
        return [
            Tool(
                name=name,
                description=listed.description,
                parameters=listed.parameters,
                function=partial(self._run_tool, handler),
                confirm=not _matches(name, self._options.trust),
                mutates=not listed.read_only,
                source=self._config.label,
            )
            for name, (listed, handler) in self._handlers(listing).items()
            if _matches(name, enabled) and not _matches(name, self._options.exclude_tools)
        ]

    def _prompt(self, listed: ListedPrompt) -> Prompt:
        async def fill(typed: str) -> str:
            arguments = prompts.parse_arguments(listed, typed.strip())
            connection = await self._connect()
            return await connection.get_prompt(listed.name, arguments)

        return Prompt(listed.name, listed.description, prompts.usage(listed), fill)

    def _check_patterns(self, listing: ServerListing) -> list[str]:
        """Give a message for each pattern in `tools` or `trust` that matches no tool."""
        return self._unmatched("tools", listing) + self._unmatched("trust", listing)

    def _unmatched(self, key: str, listing: ServerListing) -> list[str]:
        patterns = getattr(self._options, key)
        names = list(self._handlers(listing))
        return [
            f"'{pattern}' in '{key}' of {self._config.label} matches no tool. "
            + printable(suggest(pattern, names))
            for pattern in (patterns if isinstance(patterns, list) else [])
            if not any(fnmatchcase(name, pattern) for name in names)
        ]

    def _handlers(self, listing: ServerListing) -> dict[str, tuple[ListedTool, _Handler]]:
        """Every tool with its handler, by name, including the two for resources."""
        handlers = _resource_tools(self._config.name) if listing.has_resources else []
        handlers += [(listed, partial(_call_tool, listed.name)) for listed in listing.tools]
        return {listed.name: (listed, handler) for listed, handler in handlers}

    async def _run_tool(self, handler: _Handler, /, **arguments: object) -> object:
        try:
            return await handler(await self._connect(), arguments)
        except AgentError as error:
            raise ToolError(str(error)) from None


def _resource_tools(server: str) -> list[tuple[ListedTool, _Handler]]:
    list_tool = ListedTool(
        f"{server}_list_resources",
        f"List the resources (documents and data) of {server}, and templates for more URIs.",
        {},
        read_only=True,
    )
    read_tool = ListedTool(
        f"{server}_read_resource",
        f"Read a resource of {server} by its URI.",
        _URI_SCHEMA,
        read_only=True,
    )
    return [
        (list_tool, lambda connection, arguments: connection.list_resources()),
        (read_tool, lambda connection, arguments: connection.read_resource(arguments["uri"])),
    ]


def _call_tool(name: str, connection: "Connection", arguments: Json) -> Awaitable[object]:
    return connection.call_tool(name, arguments)


def _matches(name: str, patterns: bool | list[str]) -> bool:
    if isinstance(patterns, bool):
        return patterns
    return any(fnmatchcase(name, pattern) for pattern in patterns)
