"""A `.sql` file as a tool: a statement below comments that describe it."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from agent_cli.errors import UsageError
from agent_cli.files.decoding import NotTextError, decode, with_unix_newlines
from agent_cli.sources.databases.database import MAX_CALL_SECONDS, find_database
from agent_cli.sources.databases.tools import query_result
from agent_cli.tooling.results import ToolResult
from agent_cli.tooling.tool import AnyTool, Tool
from agent_cli.util.json_values import Json
from agent_cli.util.text import one_line

_TYPES = ("string", "integer", "number", "boolean")
_SOURCE = re.compile(r"source\s*:\s*(?P<name>.*)", re.IGNORECASE)
_STARTS_A_PARAMETER = re.compile(r"param\b", re.IGNORECASE)
_PARAMETER = re.compile(
    rf"param\s+(?P<name>[A-Za-z_]\w*)\s*:\s*(?P<type>{'|'.join(_TYPES)})(?:[\s,-]+(?P<about>.*))?",
    re.IGNORECASE | re.ASCII,
)


@dataclass
class _Header:
    description: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    parameters: dict[str, Json] = field(default_factory=dict)


def read_sql_tool(path: Path) -> AnyTool:
    """Raises UsageError."""
    try:
        text = with_unix_newlines(decode(path.read_bytes()).text)
        header, sql = _parse(text)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (NotTextError, ValueError) as error:
        raise UsageError(f"{path} is no tool: {error}.") from None
    (source,) = header.sources

    async def run(**arguments: object) -> ToolResult:
        values = {
            name: _as_declared(arguments[name], schema["type"])
            for name, schema in header.parameters.items()
        }
        return await query_result(find_database(source), sql, values)

    return Tool(
        name=path.stem,
        description=" ".join(header.description) or f"Run a saved query on the database {source}.",
        parameters={
            "type": "object",
            "properties": header.parameters,
            "required": list(header.parameters),
            "additionalProperties": False,
        },
        function=run,
        timeout=MAX_CALL_SECONDS,
        mutates=False,
        needs_source=source,
        source=str(path),
    )


def sql_file_text(description: str, source: str, sql: str) -> str:
    """The text of a file that `read_sql_tool` reads as this statement, with no parameters."""
    about = one_line(description, 300)
    if _SOURCE.match(about) or _STARTS_A_PARAMETER.match(about):
        about = f"Answers: {about}"
    return f"-- {about}\n-- source: {source}\n\n{sql.strip()}\n"


def _parse(text: str) -> tuple[_Header, str]:
    """The comments at the top, and the statement. Raises ValueError."""
    header = _Header()
    lines = text.strip().split("\n")
    while lines and (not lines[0].strip() or lines[0].lstrip().startswith("--")):
        _read_comment(lines.pop(0).strip().lstrip("-").strip(), header)
    if len(header.sources) != 1 or not header.sources[0]:
        raise ValueError("it needs one line `-- source: NAME` above its statement")
    if not lines:
        raise ValueError("it has no statement below its comments")
    return header, "\n".join(lines)


def _read_comment(comment: str, header: _Header) -> None:
    if source := _SOURCE.fullmatch(comment):
        header.sources.append(source["name"])
    elif parameter := _PARAMETER.fullmatch(comment):
        if parameter["name"] in header.parameters:
            raise ValueError(f"it declares the parameter {parameter['name']} twice")
        about = {"description": parameter["about"]} if parameter["about"] else {}
        header.parameters[parameter["name"]] = {"type": parameter["type"].lower(), **about}
    elif _STARTS_A_PARAMETER.match(comment):
        raise ValueError(
            f"write `-- {one_line(comment, 60)}` as `-- param NAME: TYPE`, "
            f"where TYPE is one of {', '.join(_TYPES)}"
        )
    elif comment:
        header.description.append(comment)


def _as_declared(value: object, declared: str) -> object:
    """A number is bound as an exact decimal, so that 19.99 equals a price of 19.99."""
    if declared == "number":
        return Decimal(str(value))
    return int(value) if declared == "integer" and isinstance(value, float) else value
