"""Reads and checks the body of a request for a chat completion."""

import json
from collections.abc import Collection
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent_cli.assistant.answer_format import JsonAnswer
from agent_cli.assistant.history import from_json
from agent_cli.errors import UsageError
from agent_cli.frontends.serve.http.errors import HttpError, invalid_request
from agent_cli.frontends.serve.pool import Request
from agent_cli.messages import UserMessage
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import fix_surrogates, one_line, suggest

_SYSTEM_ROLES = ("system", "developer")


class _Strict(BaseModel):
    """Converts no types. Unknown fields, such as `temperature`, are ignored."""

    model_config = ConfigDict(strict=True)


class _StreamOptions(_Strict):
    include_usage: bool | None = None


class _NamedSchema(_Strict):
    content: Json = Field(alias="schema")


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


@quick_dataclass(kw_only=True)
class ChatRequest:
    """The turn to run, and the form in which the client wants its answer."""

    turn: Request
    stream: bool
    include_usage: bool


def parse_request(data: bytes, models: Collection[str]) -> ChatRequest:
    """Raises HttpError for a body that cannot be served."""
    body = _parse_body(data)
    check_model(body.model, models)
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
    if not (isinstance(last, UserMessage) and (last.text.strip() or last.images)):
        raise invalid_request("The last message must be a user's, and not empty.", "messages")
    turn = Request(
        agent=body.model,
        text=last.text,
        attachments=last.images,
        history=messages[:-1],
        extra_system=fix_surrogates("\n\n".join(map(_system_text, system))),
        answer_format=_answer_format(body.response_format),
    )
    include_usage = bool(body.stream_options and body.stream_options.include_usage)
    return ChatRequest(turn=turn, stream=bool(body.stream), include_usage=include_usage)


def check_model(model: str, models: Collection[str]) -> None:
    if model not in models:
        name = one_line(model, 80)
        message = f"There is no agent '{name}' to use as the model. {suggest(name, models)}"
        raise HttpError(404, "model_not_found", message, "model")


def _parse_body(data: bytes) -> _Body:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise invalid_request(f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise invalid_request("The body must be a JSON object with 'model' and 'messages'.")
    try:
        return _Body.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        param = fix_surrogates(".".join(map(str, problem["loc"])))
        raise invalid_request(f"Fix '{param}': {problem['msg']}.", param) from None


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
    try:
        return JsonAnswer(wanted.json_schema.content)
    except ValueError as error:
        raise invalid_request(f"'{param}' is not a valid JSON Schema: {error}", param) from None
