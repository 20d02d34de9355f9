"""Sends requests to one server, starting a new session whenever the last one has ended."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import httpx2
from mcp import MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import (
    ConnectionClosedError,
    SessionNotFoundError,
    UrlElicitationRequiredError,
)
from pydantic import ValidationError

from agent_cli.errors import AgentError
from agent_cli.sources.mcp import content
from agent_cli.sources.mcp.command import ServerCommand
from agent_cli.sources.mcp.elicitation import Elicitation
from agent_cli.sources.mcp.listing import ListedPrompt, ListedTool, ServerListing
from agent_cli.sources.mcp.remote import HttpTransport
from agent_cli.sources.mcp.session import McpSession
from agent_cli.sources.mcp.settings import ServerOptions
from agent_cli.sources.mcp.stdio import StdioTransport
from agent_cli.sources.mcp.transport import ServerTransport
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import current_call_or_process
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json, has_long_decimals
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, printable, suggest

T = TypeVar("T")

# The SDK logs tracebacks of failures that it also raises. Its session logs as "client".
for _logger in map(logging.getLogger, ("mcp", "client")):
    _logger.addHandler(logging.NullHandler())
    _logger.propagate = False


class Connection:
    """A client for one server. Its methods report any failure as an AgentError.

    `on_listing` is called when a session starts, and whenever the server's lists change.
    """

    def __init__(
        self,
        config: SourceConfig,
        options: ServerOptions,
        command: ServerCommand | None,
        on_listing: Callable[[ServerListing], None],
    ) -> None:
        self._config = config
        self._label = config.label
        self._options = options
        self._command = command
        self._on_listing = on_listing
        self._elicitation = Elicitation(config.label)
        self._sessions: list[McpSession] = []

    async def start(self) -> McpSession:
        """Give the current session, or a new one if that has ended."""
        if not self._sessions or self._sessions[-1].ended:
            for session in self._sessions:
                session.stop_if_idle()
            self._sessions = [old for old in self._sessions if not old.task.done()]
            self._sessions.append(self._new_session())
        session = self._sessions[-1]
        await session.wait_until_started()
        return session

    async def close(self) -> None:
        for session in self._sessions:
            session.stop()
        await asyncio.gather(*(session.task for session in self._sessions), return_exceptions=True)

    async def call_tool(self, name: str, arguments: Json) -> object:
        if has_long_decimals(arguments):
            raise AgentError(
                f"Nothing was sent: a number has more digits than {self._label} can be given. "
                "Write it as a string if the tool takes one, or else with at most 15 digits."
            )
        show = current_call_or_process().show_output

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            show(printable(one_line(redact(f"{count} {message or ''}"), 200)) + "\n")

        async def send(session: McpSession) -> types.CallToolResult:
            self._require("tool", name, session.listing.tools)
            result = await session.client.call_tool(name, arguments, progress_callback=on_progress)
            await session.await_changed_listing()
            return result

        result = await self._request(send)
        return await in_thread(partial(content.tool_result, result))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> str:
        def send(session: McpSession) -> Awaitable[types.GetPromptResult]:
            self._require("prompt", name, session.listing.prompts)
            return session.client.get_prompt(name, arguments)

        result = await self._request(send)
        text = await in_thread(partial(content.prompt_text, result))
        if not text.strip():
            raise AgentError(f"The prompt '{name}' of {self._label} came back empty.")
        return redact(text)

    async def list_resources(self) -> object:
        return await self._request(lambda session: session.discovery.resources(session.client))

    async def read_resource(self, uri: str) -> object:
        result = await self._request(lambda session: session.client.read_resource(uri))
        return await in_thread(partial(content.resource_result, result))

    def _new_session(self) -> McpSession:
        transport: ServerTransport
        if self._command:
            transport = StdioTransport(self._config, self._command)
        else:
            transport = HttpTransport(self._config, self._options)
        timeout = self._options.start_timeout
        return McpSession(self._label, transport, timeout, self._elicitation, self._on_listing)

    def _require(self, kind: str, name: str, listed: Iterable[ListedTool | ListedPrompt]) -> None:
        names = [entry.name for entry in listed]
        if name not in names:
            hint = printable(suggest(name, names))
            raise AgentError(f"{self._label} no longer has the {kind} '{name}'. {hint}")

    async def _request(
        self, send: Callable[[McpSession], Awaitable[T]], *, may_retry: bool = True
    ) -> T:
        """Send a request. Retry it only if the server says that it rejected the first attempt."""
        session = await self.start()
        with session.in_use(), self._elicitation.during_call():
            try:
                return await send(session)
            except (MCPError, OAuthError, ValidationError) as error:
                session_expired = isinstance(error, SessionNotFoundError)
                if session_expired:
                    session.transport.ended = True
                will_retry = may_retry and (session_expired or await self._visit_pages(error))
                if not will_retry:
                    raise AgentError(f"{self._label} {_explain(error, session)}") from None
        return await self._request(send, may_retry=False)

    async def _visit_pages(self, error: Exception) -> bool:
        """Ask the user to visit the pages that the error names. Say whether the user did."""
        pages = _pages_to_visit(error)
        for page in pages:
            answer = await self._elicitation.answer(None, page)
            if answer.action != "accept":
                return False
        return bool(pages)


def _pages_to_visit(error: Exception) -> list[types.ElicitRequestURLParams]:
    if isinstance(error, MCPError):
        with suppress(ValueError, AttributeError, TypeError):
            return UrlElicitationRequiredError.from_error(error.error).elicitations
    return []


def _explain(error: Exception, session: McpSession) -> str:
    """Say why a request failed, and what follows from that."""
    text = f"{session.describe_error(error)}."
    if pages := _pages_to_visit(error):
        return f"{text} The user must first visit {' and '.join(page.url for page in pages)}"
    was_sent = not isinstance(error.__cause__, httpx2.ConnectError)
    if isinstance(error, ConnectionClosedError) and was_sent:
        text += " The call may have run, and was not repeated. The next call connects again."
    if isinstance(error, ConnectionClosedError | OAuthError) or session.transport.ended:
        text += session.transport.advice(error)
    return text
