"""The events that tell of a call and its result, as it runs or from a saved conversation."""

from dataclasses import replace

from agent_cli.events import Display, ResultDisplay, ToolCall, ToolResult
from agent_cli.messages import Call, ToolMessage
from agent_cli.tooling.tool import AnyTool


def call_event(call: Call, tool: AnyTool | None = None) -> ToolCall:
    display = Display()
    if tool:
        display = replace(
            tool.display,
            path=tool.writes or tool.reads,
            command=tool.command,
            is_script=tool.runs_tools,
        )
    return ToolCall(id=call.id, name=call.name, arguments=call.parsed or {}, display=display)


def result_event(call: Call, result: ToolMessage) -> ToolResult:
    return ToolResult(
        id=call.id,
        name=call.name,
        result=result.value,
        status=result.status,
        seconds=result.seconds,
        approved_by=result.approved_by,
        error_kind=result.error_kind,
        notes=list(result.notes.values()),
        files=list(result.files),
        display=ResultDisplay(
            text=result.error or result.rendered,
            summary=result.summary,
            failed=result.failed,
            screen=result.screen,
            location=result.location,
        ),
    )
