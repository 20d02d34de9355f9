"""Makes tools of what a server lists, and plain values of what it answers."""

import json
from contextlib import suppress
from fnmatch import fnmatchcase

from mcp import types

from agent_cli.errors import ToolError, UsageError
from agent_cli.messages import parse_json
from agent_cli.text import printable, suggest
from agent_cli.tooling.sources.mcp.connection import Connection
from agent_cli.tooling.sources.mcp.settings import Options
from agent_cli.tooling.tool import AnyTool, Tool

_NOT_SHOWN = "Binary content is not shown."


def make_tools(connection: Connection, options: Options, label: str) -> list[AnyTool]:
    names = [listed.name for listed in connection.tools]
    wanted = _select(True if options.tools is None else options.tools, names, f"'tools' of {label}")
    trusted = _select(options.trust, names, f"'trust' of {label}")
    return [
        _make_tool(connection, listed, label, confirm=listed.name not in trusted)
        for listed in connection.tools
        if listed.name in wanted
    ]


def _select(patterns: bool | list[str], names: list[str], where: str) -> set[str]:
    if isinstance(patterns, bool):
        return set(names if patterns else ())
    selected = set()
    for pattern in patterns:
        if not (matches := {name for name in names if fnmatchcase(name, pattern)}):
            hint = printable(suggest(pattern, names))
            raise UsageError(f"'{pattern}' in {where} matches no tool. {hint}")
        selected |= matches
    return selected


def _make_tool(connection: Connection, listed: types.Tool, label: str, *, confirm: bool) -> AnyTool:
    async def call(**arguments: object) -> object:
        return _value(await connection.call(listed.name, arguments))

    return Tool(
        name=listed.name,
        description=listed.description or listed.title or "",
        parameters=listed.input_schema,
        function=call,
        confirm=confirm,
        source=label,
    )


def _value(result: types.CallToolResult) -> object:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.is_error:
        details = result.structured_content
        raise ToolError("\n".join(texts) or (json.dumps(details) if details else ""))
    parts = [_part(block) for block in result.content]
    # The protocol has a server repeat its structured content as text, for older clients.
    if result.structured_content is not None:
        others = [_part(block) for block in result.content if block.type != "text"]
        parts = [result.structured_content, *others]
    return parts[0] if len(parts) == 1 else parts or None


def _part(block: types.ContentBlock) -> object:
    match block:
        case types.TextContent(text=text):
            # JSON inside a JSON string would cost the model a backslash for every quote.
            if text.lstrip().startswith(("{", "[")):
                with suppress(ValueError):
                    return parse_json(text)
            return text
        case types.ImageContent() | types.AudioContent():
            return {"type": block.type, "mime_type": block.mime_type, "note": _NOT_SHOWN}
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return {"uri": resource.uri, "text": resource.text}
        case types.EmbeddedResource(resource=binary):
            return {"uri": binary.uri, "mime_type": binary.mime_type, "note": _NOT_SHOWN}
        case _:
            return block.model_dump(include={"uri", "name", "description"}, exclude_none=True)
