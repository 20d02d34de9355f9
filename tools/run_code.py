"""The run_code tool, whose script calls other tools so that the model sees only the outcome."""

from _script import run_script

from agent_cli import ToolResult, tool
from agent_cli.events import Display

DESCRIPTION = """\
Run a short Python script that calls your other tools. You see only what it prints and its last \
expression. Use it to page through, join, filter or sum much data. For one or two calls, or \
results that you must read yourself, a plain call is better.
Each tool is an async function with keyword arguments: `rows = await list_orders(page=1)`. It \
returns its whole JSON result as data, and raises if it fails or is denied. File and shell tools \
give a dict, with `text`, `matches`, `files` or `stdout`. Print a sample of a shape that you do \
not know. Limits on rows, lines and matches are lifted, and a result that is still too large \
raises. A number with more digits than a float holds is a Decimal. There are also `await \
call_tool(name, arguments)` for a name that Python cannot call, `await find_tools(query=...)`, \
and `await read_saved(path)` for all of a `saved_to` file.
The interpreter has no files, network or processes, and keeps no variables between scripts. It \
has asyncio.gather, json, re, math, datetime (in UTC), collections, itertools, functools, \
statistics, csv and decimal. It lacks yield, del, exception subclasses, gather's \
return_exceptions, operator, heapq, io, urllib and all third-party packages. A generator \
expression makes a list, so write next(iter(...)). In a pattern, $ does not match before a final \
newline."""


# It needs no approval and changes nothing itself: each call that it makes is checked.
@tool(
    description=DESCRIPTION,
    mutates=False,
    runs_tools=True,
    display=Display(code="code", language="python"),
)
async def run_code(code: str) -> ToolResult:
    return await run_script(code)
