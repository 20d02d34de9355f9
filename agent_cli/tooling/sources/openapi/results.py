"""Turns an API's answer into a value for the model."""

from contextlib import suppress

import httpx2

from agent_cli.errors import ToolError
from agent_cli.messages import parse_json
from agent_cli.tooling.sources.openapi.transport import Answer


def read_answer(answer: Answer, key_variable: str) -> object:
    response, text = answer.response, _text(answer)
    if not response.is_success:
        hint = ""
        if response.status_code == httpx2.codes.UNAUTHORIZED:
            hint = f" (check the key in {key_variable})" if key_variable else " (set api_key_env)"
        raise ToolError(f"{answer.status}{hint}: {text or 'no details'}")
    media_type = response.headers.get("Content-Type", "")
    if not answer.body:
        return {"status": response.status_code}
    if text is None:
        note = "Binary content is not shown."
        return {"mime_type": media_type, "bytes": len(answer.body), "note": note}
    if "json" in media_type:
        with suppress(ValueError):
            return parse_json(text)
    return text


def _text(answer: Answer) -> str | None:
    try:
        return answer.body.decode(answer.response.encoding or "utf-8")
    except UnicodeError:
        return None
