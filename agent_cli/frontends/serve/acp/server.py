"""Answers an editor's ACP requests, and keeps its sessions."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from acp import PROTOCOL_VERSION, Agent, Client, RequestError, schema
from acp.core import AgentSideConnection

from agent_cli import __version__
from agent_cli.assistant.options import Options
from agent_cli.errors import AgentError, UsageError
from agent_cli.frontends.serve.acp.editor import Editor
from agent_cli.frontends.serve.acp.prompts import Block
from agent_cli.frontends.serve.acp.session import AcpSession
from agent_cli.frontends.serve.acp.unsaved import UnsavedChanges
from agent_cli.frontends.serve.process import ServerSetup, describe, sendable
from agent_cli.frontends.serve.stdio import Stdio
from agent_cli.sources.mcp.settings import Unsupported
from agent_cli.storage import catalog
from agent_cli.system import paths
from agent_cli.system.environment import Environment
from agent_cli.tooling.source import SourceConfig
from agent_cli.util.json_values import Json, to_json

_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603
_SETUP_REQUIRED = -32000
_NOT_FOUND = -32002

# A conversation gets its id only with its first message, so a session's id is saved as its name.
_SESSION_PREFIX = "editor-"
_SESSIONS_PER_PAGE = 100
_NO_CONFIG = "No model is set up yet. Run `agent init` in a terminal, then start a new session."

McpServer = schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio


async def serve(setup: ServerSetup) -> None:
    """Serve until the editor closes standard input."""
    transport = _Transport(Stdio(setup.streams))
    server = _Server(setup, transport)
    connection = AgentSideConnection(cast(Agent, server), transport, listening=False)
    try:
        # The SDK swallows a cancellation, by which a signal would pass for a normal end.
        await asyncio.shield(connection.listen())
    finally:
        await connection.close()
        await server.close_sessions()


class _Transport:
    """The SDK's interface to `Stdio`. It masks keys in all that is sent."""

    def __init__(self, stdio: Stdio) -> None:
        self._stdio = stdio
        self._held_updates: dict[str, list[Json]] = {}

    def hold_updates(self, session_id: str) -> None:
        """Keep a new session's updates until the response that tells the client its id."""
        self._held_updates[session_id] = []

    def drop_updates(self, session_id: str) -> None:
        self._held_updates.pop(session_id, None)

    async def receive(self) -> Json | None:
        return await self._stdio.receive()

    async def send(self, message: Json) -> None:
        held = self._held_updates.get(_session_id(message.get("params")))
        if held is not None:
            held.append(message)
            return
        await self._stdio.write(sendable(to_json(message, default=str)) + "\n")
        for update in self._held_updates.pop(_session_id(message.get("result")), []):
            await self.send(update)

    async def close(self) -> None:
        """The streams stay open until the process ends."""


class _Server:
    """The SDK calls the public methods, each with the fields of its request."""

    def __init__(self, setup: ServerSetup, transport: _Transport) -> None:
        self._setup = setup
        self._transport = transport
        self._sessions: dict[str, AcpSession] = {}
        self._loading = asyncio.Lock()
        self._shows_notices = False
        self._has_buffers = False
        self._can_run_setup = False

    def on_connect(self, client: Client) -> None:
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        client = client_capabilities or schema.ClientCapabilities()
        self._shows_notices = bool(client.session and client.session.notices)
        self._has_buffers = bool(client.fs and client.fs.read_text_file)
        self._can_run_setup = bool(client.auth and client.auth.terminal)
        setup = schema.TerminalAuthMethod(
            id="init", name="Choose a provider and a model", args=["--init"]
        )
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True),
            session_capabilities=schema.SessionCapabilities(
                list=schema.SessionListCapabilities(),
                resume=schema.SessionResumeCapabilities(),
                close=schema.SessionCloseCapabilities(),
            ),
        )
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=capabilities,
            auth_methods=[setup] if self._can_run_setup else [],
            agent_info=schema.Implementation(name="agent", version=__version__),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session_id = f"{_SESSION_PREFIX}{os.urandom(6).hex()}"
        self._transport.hold_updates(session_id)
        try:
            with self._reporting_errors():
                options = self._options_for(cwd, mcp_servers)
                options = replace(options, name=session_id if options.save else None)
                session = await self._open(session_id, options, replay=False)
        except BaseException:
            self._transport.drop_updates(session_id)
            raise
        return schema.NewSessionResponse(
            session_id=session_id, config_options=[*session.config_options()]
        )

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        session = await self._reopen(session_id, cwd, mcp_servers, replay=True)
        return schema.LoadSessionResponse(config_options=[*session.config_options()])

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        session = await self._reopen(session_id, cwd, mcp_servers, replay=False)
        return schema.ResumeSessionResponse(config_options=[*session.config_options()])

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with self._reporting_errors():
            directory = None if cwd is None else str(_real_path(cwd))
        sessions = [
            _session_info(listing, listing.directory)
            for listing in catalog.listings()
            if listing.directory and directory in (None, listing.directory)
        ]
        ids = [session.session_id for session in sessions]
        if cursor and cursor not in ids:
            raise RequestError(_INVALID_PARAMS, "The cursor is unknown. List from the start.")
        start = ids.index(cursor) if cursor else 0
        end = start + _SESSIONS_PER_PAGE
        next_cursor = ids[end] if end < len(ids) else None
        return schema.ListSessionsResponse(sessions=sessions[start:end], next_cursor=next_cursor)

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        session = self._session(session_id)
        del self._sessions[session_id]
        await session.close()
        return schema.CloseSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Block], **_: Any) -> schema.PromptResponse:
        session = self._session(session_id)
        with self._reporting_errors():
            return schema.PromptResponse(stop_reason=await session.prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        with self._reporting_errors():
            if not isinstance(value, str):
                raise UsageError("The option's value must be a string.")
            await session.set_option(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=[*session.config_options()])

    async def close_sessions(self) -> None:
        sessions = list(self._sessions.values())
        self._sessions.clear()
        await asyncio.gather(*(session.close() for session in sessions))

    def _session(self, session_id: str) -> AcpSession:
        if session_id not in self._sessions:
            raise RequestError(_NOT_FOUND, "That session is not open. Load it, or start a new one.")
        return self._sessions[session_id]

    def _options_for(self, cwd: str, servers: Sequence[McpServer] | None) -> Options:
        directory = _real_path(cwd)
        if not os.path.isdir(directory):  # noqa: PTH112 - Path's raises for a name that is too long.
            raise UsageError(f"There is no directory {cwd}. Open another in the editor.")
        options = self._setup.options
        environment = replace(options.environment, cwd=directory)
        sources = list(options.sources)
        if options.configured_tools:
            sources += [_source(server, environment) for server in servers or []]
        return replace(options, environment=environment, sources=sources)

    async def _open(self, session_id: str, options: Options, *, replay: bool) -> AcpSession:
        log = self._setup.log
        editor = Editor(self._client, session_id, log, shows_notices=self._shows_notices)
        unsaved = UnsavedChanges(self._client, session_id) if self._has_buffers else None
        session = AcpSession(editor, self._setup.attachments, unsaved)
        try:
            await session.open(options, replay=replay)
        except AgentError as error:
            if paths.config_file().exists() or options.overrides.names_an_endpoint:
                raise
            code = _SETUP_REQUIRED if self._can_run_setup else _INTERNAL_ERROR
            raise RequestError(code, f"{_NO_CONFIG} {describe(error)}") from None
        self._sessions[session_id] = session
        return session

    async def _reopen(
        self, session_id: str, cwd: str, servers: Sequence[McpServer] | None, *, replay: bool
    ) -> AcpSession:
        saved = [each.id for each in catalog.listings() if session_id in (each.id, each.name)]
        if not saved:
            raise RequestError(_NOT_FOUND, "That session is not saved. Start a new one.")
        with self._reporting_errors():
            options = replace(self._options_for(cwd, servers), resume=saved[0])
            async with self._loading:
                if earlier := self._sessions.pop(session_id, None):
                    await earlier.close()
                return await self._open(session_id, options, replay=replay)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Log a failure, and raise it as the protocol's error."""
        try:
            yield
        except RequestError as error:
            self._setup.log.write(str(error))
            raise
        except Exception as error:
            message = describe(error)
            self._setup.log.write(message)
            code = _INVALID_PARAMS if isinstance(error, UsageError) else _INTERNAL_ERROR
            raise RequestError(code, message) from None


def _session_id(part: object) -> str:
    return str(part.get("sessionId", "")) if isinstance(part, dict) else ""


def _real_path(cwd: str) -> Path:
    if not cwd.startswith("/") or "\0" in cwd:
        raise UsageError(f"cwd must be an absolute path, which '{cwd}' is not.")
    return Path(os.path.realpath(cwd))


def _source(server: McpServer, environment: Environment) -> SourceConfig:
    settings: object
    match server:
        case schema.McpServerStdio():
            variables = {each.name: each.value for each in server.env}
            settings = {
                "command": server.command,
                "args": server.args,
                "env": variables,
                "literal": True,
            }
        case schema.HttpMcpServer():
            headers = {each.name: each.value for each in server.headers}
            settings = {"url": server.url, "headers": headers, "literal": True}
        case _:
            settings = Unsupported("needs a transport other than stdio and streamable HTTP.")
    return SourceConfig("mcp", server.name, settings, environment.cwd, environment)


def _session_info(listing: catalog.Listing, directory: str) -> schema.SessionInfo:
    name = listing.name or ""
    is_from_an_editor = name.startswith(_SESSION_PREFIX)
    return schema.SessionInfo(
        session_id=name if is_from_an_editor else listing.id,
        cwd=directory,
        title=listing.title if is_from_an_editor else name or listing.title,
        updated_at=datetime.fromtimestamp(listing.updated, UTC).isoformat(timespec="seconds"),
    )
