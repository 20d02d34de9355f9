"""One session with a server, from its handshake to its end."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from agent_cli import __version__
from agent_cli.errors import AgentError
from agent_cli.sources.mcp.discovery import Discovery, first_problem
from agent_cli.sources.mcp.elicitation import Elicitation
from agent_cli.sources.mcp.listing import ListedTool, ServerListing
from agent_cli.sources.mcp.transport import ServerTransport
from agent_cli.util.secrets import redact
from agent_cli.util.text import one_line, printable

_MIN_SECONDS_BETWEEN_LISTINGS = 0.5
_MAX_SECONDS_TO_AWAIT_A_LISTING = 3
_MAX_ERROR_CHARACTERS = 2000


class McpSession:
    """Starts at once, in a task of its own: the SDK's client must exit where it was entered."""

    client: Client
    listing: ServerListing

    def __init__(
        self,
        label: str,
        transport: ServerTransport,
        start_timeout: float,
        elicitation: Elicitation,
        on_listing: Callable[[ServerListing], None],
    ) -> None:
        self.transport = transport
        self.discovery = Discovery(label)
        self._label = label
        self._start_timeout = start_timeout
        self._elicitation = elicitation
        self._on_listing = on_listing
        self._start_finished = asyncio.Event()
        self._listing_changed = asyncio.Event()
        self._listing_is_current = asyncio.Event()
        self._listing_is_current.set()
        self._listed_at = 0.0
        self._stopping = asyncio.Event()
        self._start_error: AgentError | None = AgentError(f"{label} was stopped as it started.")
        self._active_requests = 0
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: self._start_finished.set())

    @property
    def ended(self) -> bool:
        return self._start_finished.is_set() and (self.transport.ended or self.task.done())

    async def wait_until_started(self) -> None:
        await self._start_finished.wait()
        if self._start_error:
            raise self._start_error

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._active_requests += 1
        try:
            yield
        finally:
            self._active_requests -= 1
            if self.ended:
                self.stop_if_idle()

    def stop_if_idle(self) -> None:
        """Stop, unless a request is still waiting to learn from the server whether it ran."""
        if not self._active_requests:
            self.stop()

    def stop(self) -> None:
        self._stopping.set()
        if not self._start_finished.is_set():
            self.task.cancel()

    async def await_changed_listing(self) -> None:
        """After a call, wait for the tools that it has added, so that the next step has them."""
        seconds_valid = self.listing.seconds_valid
        if seconds_valid is not None and time.monotonic() - self._listed_at >= seconds_valid:
            self._listing_changed.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_SECONDS_TO_AWAIT_A_LISTING):
                await self._listing_is_current.wait()

    def describe_error(self, error: Exception) -> str:
        """Say what the server did, in words that follow its name."""
        if isinstance(error, ValidationError):
            description = f"sent an answer that is not MCP ({first_problem(error)})"
        else:
            cause = str(error) or type(error).__name__
            description = self.transport.diagnose(error) or f"failed with: {cause}"
        return printable(one_line(redact(description), _MAX_ERROR_CHARACTERS)).removesuffix(".")

    async def _run(self) -> None:
        # Closed by hand: an error that passed through the SDK's task groups would become a group.
        stack = AsyncExitStack()
        try:
            async with asyncio.timeout(self._start_timeout):
                self.client = await self._handshake(stack)
                tools = await self.discovery.tools(self.client)
            await self._publish_listing(tools)
            self._start_error = None
            self._start_finished.set()
            for watcher in (self._refresh_on_changes, self._subscribe_to_changes):
                task = asyncio.create_task(watcher())
                stack.callback(task.cancel)
            await self._stopping.wait()
        except Exception as error:
            self._start_error = self._explain_failed_start(error)
        finally:
            with suppress(Exception):  # Any request that this affects has its own error.
                await stack.aclose()

    async def _handshake(self, stack: AsyncExitStack) -> Client:
        """Try the older handshake first: the newer one's probe crashes servers on early SDKs."""
        try:
            return await stack.enter_async_context(self._new_client("legacy"))
        except Exception as error:
            cause = _first_in_group(error)
            if isinstance(cause, ConnectionClosedError) or not isinstance(cause, MCPError):
                raise
        return await stack.enter_async_context(self._new_client("auto"))

    def _new_client(self, mode: str) -> Client:
        return Client(
            self.transport.open(),
            mode=mode,
            client_info=types.Implementation(name="agent-cli", version=__version__),
            cache=None,
            validate_tool_results=False,  # The model never sees the output schema.
            middleware=[self.discovery.drop_invalid_entries],
            message_handler=self._on_message,
            elicitation_callback=self._elicitation.answer,
        )

    async def _publish_listing(self, tools: list[ListedTool]) -> None:
        self.listing = await self.discovery.listing(self.client, tools)
        self._listed_at = time.monotonic()
        self._on_listing(self.listing)

    def _note_change(self) -> None:
        self._listing_is_current.clear()
        self._listing_changed.set()

    async def _on_message(self, message: object) -> None:
        if getattr(message, "method", "").endswith("/list_changed"):
            self._note_change()

    async def _subscribe_to_changes(self) -> None:
        """Under the newer protocol, a server reports changes only to a client that subscribes."""
        with suppress(MCPError, OAuthError, RuntimeError):
            async with self.client.listen(
                tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            ) as changes:
                async for _ in changes:
                    self._note_change()

    async def _refresh_on_changes(self) -> None:
        while await self._listing_changed.wait():
            self._listing_changed.clear()
            # After an error the old listing stays, and the next request reports a lasting one.
            with suppress(MCPError, OAuthError, ValidationError, AgentError, TimeoutError):
                async with asyncio.timeout(self._start_timeout):
                    tools = await self.discovery.tools(self.client)
                await self._publish_listing(tools)
            self._listing_is_current.set()
            await asyncio.sleep(_MIN_SECONDS_BETWEEN_LISTINGS)

    def _explain_failed_start(self, error: Exception) -> AgentError:
        if isinstance(error, AgentError):
            return error
        if isinstance(error, TimeoutError):
            return AgentError(
                f"{self._label} did not start within {self._start_timeout:g} s. "
                f"If it is only slow, raise its 'start_timeout'.{self.transport.advice(error)}"
            )
        error = _first_in_group(error)
        description = self.describe_error(error)
        advice = self.transport.advice(error)
        return AgentError(f"{self._label} did not start: it {description}.{advice}")


def _first_in_group(error: Exception) -> Exception:
    return _first_in_group(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
