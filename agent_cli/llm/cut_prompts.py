"""Notices that a server, such as Ollama, has answered from a part of the prompt."""

import json
import re
from collections.abc import Iterator
from typing import Any

from agent_cli.events import Usage
from agent_cli.llm.errors import ApiError, ErrorKind
from agent_cli.llm.wires.wire import Body

# Tokenizers split text at least this finely, so the count of these is a floor for its tokens.
_PIECE = re.compile(r"[A-Za-z]{1,12}|\d{1,3}|[^\W\d_A-Za-z]{1,5}|[^\w\s]{1,16}")
_SHARE_THAT_MUST_BE_READ = 0.9
_SMALLEST_CONTEXT = 1000
# A template may leave earlier reasoning out, so only these fields are sure to be read.
_READ_FIELDS = ("content", "text", "output")


def refuse_if_cut(body: Body, usage: Usage) -> None:
    """Raises an ApiError if the server counted fewer tokens than the history must have."""
    read = usage.input_tokens or 0
    if read < _SMALLEST_CONTEXT:  # No context is that small, so this count means something else.
        return
    history = json.loads(b"[%b]" % body.history)
    at_least = sum(len(_PIECE.findall(text)) for text in _texts(history))
    if read < at_least * _SHARE_THAT_MUST_BE_READ:
        raise ApiError(
            ErrorKind.CONTEXT_OVERFLOW,
            f"The server read only {read:,} tokens of a prompt that has over {at_least:,}, so its "
            "answer is not used.",
            "Send less, or raise the server's context (OLLAMA_CONTEXT_LENGTH for Ollama) and set "
            "context_window to match.",
            detail="cut",
        )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict) and value.get("type") != "reasoning":
        yield from _texts([value.get(name) for name in _READ_FIELDS])
