"""Shows a waiting call to whoever decides it."""

import textwrap
import time

from agent_cli.storage.approvals import WaitingCall
from agent_cli.terminal.formatting import in_full
from agent_cli.util.text import one_line, printable


def describe(call: WaitingCall) -> str:
    """The whole call, as the chat would show it: the arguments, the diff and any warning."""
    request = call.request
    origin = [
        time.strftime("%Y-%m-%d %H:%M", time.localtime(call.time)),
        call.agent and f"agent {call.agent}",
        call.user and f"user {one_line(call.user, 60)}",
        f"in {call.directory}",
    ]
    details = [in_full(call.arguments), request.preview, request.warning]
    body = "\n".join(part.rstrip() for part in details if part)
    heading = f"{call.id}  {call.name}  ({', '.join(filter(None, origin))})"
    return printable(f"{heading}\n{textwrap.indent(body, '    ')}".rstrip() + "\n")
