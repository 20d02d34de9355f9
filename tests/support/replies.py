"""Replies for the fake endpoint to give."""

import json
from dataclasses import dataclass, field

COUNTS = {"prompt_tokens": 50, "completion_tokens": 5, "total_tokens": 55}


@dataclass
class Raw:
    """`parts` holds text or bytes to send, and functions to call in between, such as a wait."""

    parts: object
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


def sse(payload):
    return f"data: {payload if isinstance(payload, str) else json.dumps(payload)}\n\n"


def _chunk(fields, reason, **more):
    choice = {"index": 0, "delta": fields, "finish_reason": reason}
    stamp = {"id": "fake", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    return sse({**stamp, "choices": [choice], **more})


def delta(**fields):
    return _chunk(fields, None)


def ending(reason="stop", usage=COUNTS):
    return _chunk({}, reason, usage=usage) + sse("[DONE]")


def json_reply(payload, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw([json.dumps(payload)], status, {"Content-Type": "application/json", **headers})


def failure(status, message, code=None, **headers):
    return json_reply({"error": {"message": message, "code": code}}, status, **headers)


def text(content, reason="stop", usage=COUNTS, **fields):
    return Raw([delta(**fields), delta(content=content), ending(reason, usage)])


def calls(*wanted, reason="tool_calls", usage=COUNTS, ids="id", **fields):
    """Each of `wanted` is a tool's name and its arguments."""
    listed = [
        {
            "index": index,
            "id": f"{ids}-{index}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            },
        }
        for index, (name, arguments) in enumerate(wanted)
    ]
    return Raw([delta(tool_calls=listed, **fields), ending(reason, usage)])
