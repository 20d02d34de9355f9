"""Finds the part of a request that an endpoint rejected, so that it can be sent again without.

This module is imported only after a request has failed. Its patterns match lower-case text.
`Wire` lists the names by which the rejected parts are known.
"""

import json
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from agent_cli.events import Notice, Retry
from agent_cli.llm.errors import ApiError, ErrorKind
from agent_cli.llm.request import Request
from agent_cli.llm.wires.wire import EFFORTS, Body, without_images
from agent_cli.messages import AssistantMessage, Message, UserMessage
from agent_cli.util.quick_dataclass import quick_dataclass

# Optional fields, each with the pattern by which an error names it. Those that we add on our own
# are dropped first and silently. The user hears when one that they asked for is dropped.
_AUTOMATIC_FIELDS = {
    "stream_options": "stream_options|include_usage",
    "cache_control": "cache.control",
    "include": r"'include'|include\s*$|reasoning.encrypted_content|encrypted content is not",
    "reasoning.summary": "summary|summaries",
    "thinking.display": "display",
}
_REQUESTED_FIELDS = {
    "temperature": "temperature",
    "max_output_tokens": r"(unsupported|unknown) (parameter|field)\W+max_output_tokens",
    "reasoning_effort": "reasoning.?effort|support thinking|(reasoning|think) value",
    "output_config.effort": "effort|output_config",
    "reasoning": "reasoning|support thinking",
    "thinking": "thinking",
    "chat_template_kwargs": "chat.?template.?kwargs",
}
_TOKEN_LIMIT_FIELDS = {name: name for name in ("max_tokens", "max_completion_tokens")}
# The fields of earlier replies that go back to the endpoint in the history.
_ECHOED_FIELDS = (
    "reasoning_content",
    "reasoning_details",
    "extra_content",
    "thought_signature",
    "reasoning",
    "thinking",
)
_NOT_CAUSED_BY_IMAGES = (
    ErrorKind.AUTHENTICATION,
    ErrorKind.QUOTA,
    ErrorKind.RATE_LIMIT,
    ErrorKind.RETIRED,
)

_UNSUPPORTED = re.compile("support|permitted|allowed|unknown|unrecogni")
_OUT_OF_RANGE = re.compile(
    r"too (large|high|small|low)|at (most|least)|(less|greater) than|range|between|exceed|[<>]=?"
)
_NAMES_SIGNATURE = re.compile(
    r"(invalid|corrupt).{0,20}(signature|encrypted)|signature.{0,20}(invalid|not valid)"
    r"|encrypted content.*could not|bound to a different|thinking.{0,80}cannot be modified"
    r"|block_binding|prefix.mismatch|without its required|item with id|server_tool_use"
)
_NAMES_IMAGE = re.compile(
    r"image|\bvision\b|multi.?modal|mmproj|media.type|content.{0,30}(be|expected) a (valid )?string"
)
_NAMES_SCHEMA = re.compile(
    r"schema|grammar|function.?declaration|tools[\[./](\d|function)|\.parameters"
    r"|(tool|function)\b.{0,80}parameters"
)
_TOOL_INDEX_PATTERNS = (r"function.?declarations\W(\d+)", r"tools\W+(\d+)\W", r"\btool (\d+)\b")
_NAME_AFTER_TOOL = re.compile(r"(?:function|tool)(?: name)?:? ['\"`]?([\w-]+)")
_NAME_BEFORE_TOOL = re.compile(r"([\w-]+)['\"`] (?:function|tool)")
_MAX_TOOLS = re.compile(
    r"tools\b.*?(?:maximum|at most|more than|limit)\D{0,30}(\d+)"
    r"|(?:maximum|at most|more than|up to)\D{0,20}(\d+) (?:tools|functions)"
    r"|maximum (?:number of )?tools\D{0,30}(\d+)"
)


@quick_dataclass
class Adjustment:
    """The next attempt after a rejection."""

    request: Request
    rejected: frozenset[str]
    event: Notice | Retry | None = None
    """What the user is told of the change."""


def adjust(
    error: ApiError, body: Body, request: Request, rejected: frozenset[str]
) -> Adjustment | None:
    """Returns what to try next, or None if no change to the request is likely to help.

    Raises an ApiError if the cause is an image that the user has just sent.
    """
    if error.kind is ErrorKind.SAFETY_STOP:
        return None
    # A model's name may hold such words as "vision" or "thinking".
    model = re.escape(body.fields["model"].lower())
    text = re.sub(rf"(?<![\w-]){model}(?![\w-])", "", error.detail.lower())
    is_rejection = error.kind in (ErrorKind.INVALID_REQUEST, ErrorKind.UNKNOWN_MODEL)
    if is_rejection and _NAMES_SIGNATURE.search(text):
        unsigned = _change_history(request, _without_signatures)
        if unsigned:
            return Adjustment(unsigned, rejected)
    blames_image = _blames_image(error.kind, text, request)
    if not blames_image:
        named = _parts_named(body, text) if is_rejection else _parts_in_other_errors(body, text)
        if part := next((part for part in named if part not in rejected), None):
            retry = Retry(message=f"{error.message} Trying without {part}.")
            event = retry if part in _REQUESTED_FIELDS else None
            return Adjustment(request, rejected | {part}, event)
        # An earlier image may be the cause of any rejection, and would be sent in every request.
        if error.kind is not ErrorKind.INVALID_REQUEST:
            return None
    if text_only := _change_history(request, without_images):
        message = f"{error.message} Trying with earlier images only named, not shown."
        return Adjustment(text_only, rejected, Notice(message=message))
    if blames_image:
        advice = "The image was refused. Go on without it, or use a model that takes it."
        raise ApiError(ErrorKind.INVALID_REQUEST, error.message, advice)
    return None


class Replacements:
    """Remembers the form in which a rejected message was accepted, while the message exists.

    Messages are told apart by identity: an equal one in another conversation was never rejected.
    """

    def __init__(self) -> None:
        self._by_id: dict[int, Message] = {}

    def apply(self, request: Request) -> Request:
        messages = [self._by_id.get(id(message), message) for message in request.messages]
        return replace(request, messages=messages)

    def remember(self, originals: Sequence[Message], accepted: Sequence[Message]) -> None:
        for original, replacement in zip(originals, accepted, strict=True):
            if replacement is not original and id(original) not in self._by_id:
                self._by_id[id(original)] = replacement
                weakref.finalize(original, self._by_id.pop, id(original), None)


def _change_history(request: Request, change: Callable[[Message], Message]) -> Request | None:
    """Changes every message but a final one from the user. Returns None if none changed."""
    messages = [change(message) for message in request.messages]
    if isinstance(request.messages[-1], UserMessage):
        messages[-1] = request.messages[-1]
    return None if messages == list(request.messages) else replace(request, messages=messages)


def _without_signatures(message: Message) -> Message:
    """Removes a reply's author, since signed reasoning is sent only to the model that wrote it."""
    if isinstance(message, AssistantMessage) and message.author:
        return replace(message, author="")
    return message


def _blames_image(kind: ErrorKind, text: str, request: Request) -> bool:
    if kind in _NOT_CAUSED_BY_IMAGES or (kind is ErrorKind.CONTEXT_OVERFLOW and "token" in text):
        return False
    if re.search(r"schema|function|tools\W\d", text) or not _NAMES_IMAGE.search(text):
        return False
    return any(not isinstance(each, AssistantMessage) and each.images for each in request.messages)


def _parts_named(body: Body, text: str) -> Iterator[str]:
    """Yields the optional parts of a request that a rejection names, the likeliest first."""
    if _names_answer_format(text):
        yield from (name for name in body.features if name.startswith("response_format:"))
    if _mentions(text, "tool.choice"):
        yield from (name for name in body.features if name.startswith("tool_choice:"))
    elif "tools" in body.fields:
        yield from _tool_parts_named(body, text)
    yield from _effort_parts_named(body, text)
    cache_keys = {name: name for name in body.fields if "cache_key" in name}
    yield from _fields_named(body, text, _AUTOMATIC_FIELDS | cache_keys)
    if body.has("stream") and _mentions(text, "stream|streaming") and _UNSUPPORTED.search(text):
        yield "stream"
    if "default_max_tokens" in body.features and _mentions(text, "max_tokens"):
        yield "default_max_tokens"
    elif "max_tokens_field" in body.features and not _OUT_OF_RANGE.search(text):
        yield from _fields_named(body, text, _TOKEN_LIMIT_FIELDS)
    if "adaptive_thinking" in body.features and _mentions(text, "adaptive"):
        yield "adaptive_thinking"
    requested = _fields_named(body, text, _REQUESTED_FIELDS)
    echoed = [
        f"echo:{name}"
        for name in _ECHOED_FIELDS
        if _mentions(text, name) and f'"{name}":'.encode() in body.history
    ]
    # `reasoning` and `thinking` name both a request's switch and a message's field.
    yield from (echoed + requested) if "message" in text else (requested + echoed)


def _parts_in_other_errors(body: Body, text: str) -> Iterator[str]:
    """Yields the parts whose rejection some servers report as a 5xx or a context overflow."""
    if "default_max_tokens" in body.features and "max_tokens" in text:
        yield "default_max_tokens"
    if "tools" in body.fields and re.search("schema conversion|parse grammar", text):
        yield from _tool_parts_named(body, text)


def _names_answer_format(text: str) -> bool:
    if _mentions(text, "response.format|text.format|output_config.format|json.(object|mode)"):
        return True
    names_schema = _mentions(text, "(json.)?schema|output.(config|format)")
    return names_schema and not _mentions(text, "tools?|functions?")


def _effort_parts_named(body: Body, text: str) -> Iterator[str]:
    """Yields what an error that quotes the reasoning effort says about the model's efforts.

    OpenAI's reads: "Unsupported value: 'minimal' is not supported with the 'x' model.
    Supported values are: 'low', 'medium', and 'high'."
    """
    if body.effort and f"thinking level {body.effort} is not supported" in text:  # Gemini's.
        yield f"effort:{body.effort}"
    if not body.effort or not _quotes(text, body.effort):
        return
    others = [effort for effort in EFFORTS[1:] if effort != body.effort and _mentions(text, effort)]
    if others:
        if body.effort != "none" and _quotes(text, "none"):
            others.append("none")
        yield f"efforts:{','.join(others)}"
    elif "unsupported value" in text:
        yield f"effort:{body.effort}"


def _tool_parts_named(body: Body, text: str) -> Iterator[str]:
    """Yields simpler schemas for all tools, which may share the problem, and then single tools."""
    matches = [re.search(pattern, text) for pattern in _TOOL_INDEX_PATTERNS]
    index = next((int(match[1]) for match in matches if match), None)
    if index is None and (found := _MAX_TOOLS.search(text)):
        limit = int(found[found.lastindex or 0])
        if 0 < limit < len(body.tools):
            yield f"max_tools:{limit}"
    if re.search(r"\$ref|\$defs|recursi", text) and '"$ref"' in json.dumps(body.fields):
        yield "$ref"
    if _NAMES_SCHEMA.search(text):
        yield "full_schemas"
        quoted = _NAME_AFTER_TOOL.findall(text) + _NAME_BEFORE_TOOL.findall(text)
        yield from (f"tool:{name}" for name in body.tools if name.lower() in quoted)
        if index is not None and index < len(body.tools):
            yield f"tool:{body.tools[index]}"


def _fields_named(body: Body, text: str, patterns: dict[str, str]) -> list[str]:
    return [path for path, words in patterns.items() if body.has(path) and _mentions(text, words)]


def _mentions(text: str, pattern: str) -> bool:
    return bool(re.search(rf"(?<!\w)({pattern})(?!\w)", text))


def _quotes(text: str, word: str) -> bool:
    return bool(re.search(rf"""['"`]{word}\\?['"`]""", text))
