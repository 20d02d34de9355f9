"""Reads and checks the bodies of requests."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette import requests

from agent_cli.assistant.answer_format import JsonAnswer
from agent_cli.assistant.history import from_json
from agent_cli.errors import UsageError
from agent_cli.frontends.serve.http.errors import HttpError, invalid_request
from agent_cli.frontends.serve.pool import Request
from agent_cli.frontends.serve.process import sendable
from agent_cli.messages import UserMessage
from agent_cli.util.json_values import Json, json_size, parse_json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, suggest

MAX_BODY_BYTES = 20_000_000
_SECONDS_OF_SILENCE = 30
_MAX_SCHEMA_CHARACTERS = 200_000
_SYSTEM_ROLES = ("system", "developer")


class _Strict(BaseModel):
    """Converts no types. Unknown fields, such as `temperature`, are ignored."""

    model_config = ConfigDict(strict=True)


class _StreamOptions(_Strict):
    include_usage: bool | None = None


class _NamedSchema(_Strict):
    content: Json | None = Field(None, alias="schema")


class _ResponseFormat(_Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None


class _Body(_Strict):
    model: str
    messages: list[Json]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    response_format: _ResponseFormat | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    user: str | None = Field(None, max_length=256)
    safety_identifier: str | None = Field(None, max_length=256)
    """OpenAI's newer name for `user`."""


class _Decision(_Strict):
    approve: bool
    reason: str | None = None
    by: str | None = None


_Model = TypeVar("_Model", bound=_Strict)


@quick_dataclass(kw_only=True)
class ChatRequest:
    """The turn to run, and the form in which the client wants its answer."""

    turn: Request
    model: str
    stream: bool
    include_usage: bool


async def read_body(request: requests.Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(_SECONDS_OF_SILENCE) as timeout:
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
                timeout.reschedule(loop.time() + _SECONDS_OF_SILENCE)
    except TimeoutError:
        raise HttpError(408, "timeout", "The body stopped arriving. Send it again.") from None
    return bytes(body)


def parse_decision(data: bytes) -> tuple[bool | str, str]:
    """True to approve or else the reason for the refusal, and who decides, for the record."""
    body = _parse_body(data, _Decision)
    by = f"{one_line(body.by, 100)} (http)" if body.by else "http"
    return body.approve or body.reason or "", by


def parse_request(data: bytes, agents: Mapping[str, str]) -> ChatRequest:
    """`agents` has the agent behind each model. Raises HttpError if the body cannot be served."""
    body = _parse_body(data, _Body)
    check_model(body.model, agents)
    if body.tools or body.functions:
        param = "tools" if body.tools else "functions"
        message = f"An agent runs only its own tools. Leave '{param}' out of the request."
        raise invalid_request(message, param)
    system = [each for each in body.messages if each.get("role") in _SYSTEM_ROLES]
    others = [each for each in body.messages if each.get("role") not in _SYSTEM_ROLES]
    try:
        messages = from_json(others)
    except UsageError as error:
        raise invalid_request(str(error), "messages") from None
    last = messages[-1] if messages else None
    is_last = bool(others) and others[-1].get("role") == "user" and _has_content(others[-1])
    if not (is_last and isinstance(last, UserMessage) and (last.text.strip() or last.images)):
        raise invalid_request("The last message must be a user's, and not empty.", "messages")
    turn = Request(
        agent=agents[body.model],
        text=last.text,
        attachments=last.images,
        history=messages[:-1],
        extra_system=sendable("\n\n".join(map(_system_text, system))),
        answer_format=_answer_format(body.response_format),
        user=body.user or body.safety_identifier,
    )
    include_usage = bool(body.stream_options and body.stream_options.include_usage)
    return ChatRequest(
        turn=turn, model=body.model, stream=bool(body.stream), include_usage=include_usage
    )


def check_model(model: str, models: Collection[str]) -> None:
    if model not in models:
        name = one_line(model, 80)
        message = f"There is no agent '{name}' to use as the model. {suggest(name, models)}"
        raise HttpError(404, "model_not_found", message, "model")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"The body is over the limit of {MAX_BODY_BYTES // 10**6} MB. Send less."
        raise HttpError(413, "request_too_large", message)


def _parse_body(data: bytes, model: type[_Model]) -> _Model:
    try:
        value = parse_json(data.decode("utf-8-sig"))
    except ValueError as error:
        raise invalid_request(f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise invalid_request("The body must be a JSON object.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        param = ".".join(map(str, problem["loc"]))
        raise invalid_request(f"Fix '{param}': {problem['msg']}.", param) from None


def _has_content(message: Json) -> bool:
    """An empty message is left out of a history, which must not make an earlier one the last."""
    return bool(from_json([message]))


def _system_text(message: Json) -> str:
    content = message.get("content")
    texts = []
    for part in content if isinstance(content, list) else [{"text": content}]:
        text = part.get("text") if isinstance(part, dict) else None
        if not isinstance(text, str):
            raise invalid_request("A system message can hold only text.", "messages")
        texts.append(text)
    return "\n\n".join(texts)


def _answer_format(wanted: _ResponseFormat | None) -> JsonAnswer | None:
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return JsonAnswer({"type": "object"})
    param = "response_format.json_schema"
    if wanted.json_schema is None:
        raise invalid_request(f"Add '{param}', with the schema in it.", param)
    schema = wanted.json_schema.content or {"type": "object"}
    if json_size(schema, _MAX_SCHEMA_CHARACTERS) > _MAX_SCHEMA_CHARACTERS:
        limit = f"{_MAX_SCHEMA_CHARACTERS:,} characters"
        raise invalid_request(f"'{param}' has over {limit}. Send a smaller schema.", param)
    try:
        return JsonAnswer(schema)
    except ValueError as error:
        raise invalid_request(f"'{param}' is not a valid JSON Schema: {error}", param) from None
