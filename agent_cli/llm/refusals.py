"""Finds the optional part of a request that an endpoint's error is about."""

import json
import re
from collections.abc import Iterator

from agent_cli.llm.errors import Fault, Kind
from agent_cli.llm.wires.wire import Body
from agent_cli.messages import Json

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_WORTH_A_WORD = ("temperature", "reasoning_effort", "reasoning", "thinking", "chat_template_kwargs")
_ECHOES = ("reasoning_content", "reasoning_details", "extra_content", "thought_signature")
_UNSUPPORTED = re.compile("support|permitted|allowed|unknown|unrecogni")
_ABOUT_THE_VALUE = re.compile(
    r"too (large|high|small|low)|at (most|least)|(less|greater) than|range|between|exceed|[<>]=",
    re.IGNORECASE,
)


def refused_part(fault: Fault, body: Body, refused: frozenset[str]) -> str | None:
    """A name for the wire to leave out, if the complaint is about a part not yet tried."""
    if fault.kind not in (Kind.REFUSED, Kind.NO_MODEL):
        return None
    suspects = _suspects(body.fields, body.history.decode(), fault.detail.lower())
    return next((part for part in suspects if part not in refused), None)


def is_worth_a_word(part: str) -> bool:
    """Whether the user asked for this part, and gets something else without it."""
    return part in _WORTH_A_WORD


def _suspects(body: Json, history: str, complaint: str) -> Iterator[str]:
    def names(*words: str) -> bool:
        return any(re.search(rf"(?<!\w){word}(?!\w)", complaint) for word in words)

    if "stream_options" in body and names("stream_options", "include_usage"):
        yield "stream_options"
    if "stream" in body and names("stream", "streaming") and _UNSUPPORTED.search(complaint):
        yield "stream"
    if not _ABOUT_THE_VALUE.search(complaint):
        yield from (name for name in _TOKEN_LIMITS if name in body and names(name))
    if (choice := body.get("tool_choice")) and names("tool.choice"):
        yield f"tool_choice:{choice if isinstance(choice, str) else 'named'}"
    if (form := body.get("response_format")) and names("response.format", "json.(schema|mode)"):
        yield f"response_format:{form['type']}"
    if names(r"\$ref", r"\$defs", "recursi[a-z]+") and '"$ref"' in json.dumps(body.get("tools")):
        yield "$ref"
    if "reasoning_effort" in body and names("support thinking", "(reasoning|think) value"):
        yield "reasoning_effort"
    echoes = [e for e in (*_ECHOES, "reasoning", "thinking") if f'"{e}":' in history and names(e)]
    switches = [name for name in _WORTH_A_WORD if name in body and names(name.replace("_", ".?"))]
    # `reasoning` and `thinking` name both a switch and a message's field.
    if "message" in complaint:
        yield from (f"echo:{name}" for name in echoes)
    yield from switches
    yield from (f"echo:{name}" for name in echoes)
