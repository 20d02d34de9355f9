"""`agent serve mcp`: each agent as a tool of an MCP server on the standard streams."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

from anyio import AsyncFile
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from agent_cli import __version__
from agent_cli.assistant.frontend import Frontend
from agent_cli.events import Event, Step, Subagent, ToolCall
from agent_cli.frontends.serve.pool import AgentPool, Outcome, Request
from agent_cli.frontends.serve.process import Log, ServerSetup, cancel_once, describe, sendable
from agent_cli.frontends.serve.stdio import Stdio
from agent_cli.util.text import one_line, suggest, tool_name

_DEFAULT_DESCRIPTION = "Give a task or a question to an assistant that has the user's own tools."
_INPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {
            "type": "string",
            "description": "The whole task or question. The agent remembers no earlier call.",
        }
    },
    "required": ["prompt"],
}

ReportProgress = Callable[[float, float | None, str | None], Awaitable[None]]


async def serve(setup: ServerSetup) -> None:
    """Serve until the client closes standard input."""
    async with AgentPool(setup) as pool:
        tools = _AgentTools(pool, setup.log)
        server = Server[Any](
            "agent", version=__version__, on_list_tools=tools.list, on_call_tool=tools.call
        )
        stdio = cast(AsyncFile[str], Stdio(setup.streams))
        async with stdio_server(stdio, stdio) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())


class _AgentTools:
    """Lists the agents as tools, and runs each call as a conversation of its own."""

    def __init__(self, pool: AgentPool, log: Log) -> None:
        self._pool = pool
        self._log = log
        self._descriptions = {
            name: agent.description if agent else _DEFAULT_DESCRIPTION
            for name, agent in pool.agents.items()
        }
        self._agents_by_tool = {tool_name(agent): agent for agent in self._descriptions}

    async def list(
        self, context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        tools = [
            types.Tool(name=name, description=self._descriptions[agent], input_schema=_INPUT_SCHEMA)
            for name, agent in self._agents_by_tool.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        agent = self._agents_by_tool.get(params.name)
        if agent is None:
            name = one_line(params.name, 80)
            message = f"There is no tool '{name}'. {suggest(name, self._agents_by_tool)}"
            raise MCPError(types.INVALID_PARAMS, sendable(message))
        prompt = (params.arguments or {}).get("prompt")
        if not (isinstance(prompt, str) and prompt.strip()):
            return _error_result("The argument 'prompt' must be a string with some text in it.")
        progress = _Progress(context.session.report_progress, self._log)
        turn = self._pool.start(Request(agent=agent, text=prompt), progress)
        started = time.monotonic()
        facts = {"outcome": "interrupted"}
        try:
            # The SDK cancels again at every await, which would break the turn's clean-up.
            outcome = await asyncio.shield(turn)
            facts = outcome.facts
            return self._result_of(outcome)
        except Exception as error:
            facts = {"outcome": "error"}
            return self._failure(describe(error))
        finally:
            cancel_once(turn)
            self._log.request("tools/call", started, {"agent": agent, **facts})

    def _result_of(self, outcome: Outcome) -> types.CallToolResult:
        result = outcome.result
        if result.error and result.status not in ("unapproved", "waiting"):
            return self._failure(sendable(result.error["message"]))
        # The caller must be able to tell an answer from work that was not done.
        details = {"answer": outcome.answer, "status": result.status, "pending": result.pending}
        return types.CallToolResult(
            content=[types.TextContent(text=outcome.answer)],
            structured_content=None if result.status == "done" else details,
        )

    def _failure(self, message: str) -> types.CallToolResult:
        self._log.write(message)
        return _error_result(message)


class _Progress(Frontend):
    """Reports each step and tool call to a client that has asked for progress."""

    shows_details = False

    def __init__(self, report: ReportProgress, log: Log) -> None:
        self._report = report
        self._log = log
        self._count = 0

    async def show(self, event: Event) -> None:
        await self._log.show(event)
        if message := _progress_message(event):
            self._count += 1
            await self._report(self._count, None, sendable(message))


def _progress_message(event: Event) -> str:
    match event:
        case Step():
            return f"Asking the model (step {event.number})"
        case ToolCall():
            return f"Calling {one_line(event.name, 80)}"
        case Subagent():
            return _progress_message(event.event)
    return ""


def _error_result(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)
