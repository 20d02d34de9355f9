"""Classifies an endpoint's error, and says what the user can do about it.

This module is imported only after a request has failed. Its patterns match lower-case text.
"""

import json
import re
import ssl
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, get_args

from agent_cli.config import keys
from agent_cli.config.settings import LlmSettings, WireName
from agent_cli.llm.errors import ApiError, ErrorKind, debug_advice, no_tools_advice
from agent_cli.util.option_names import option
from agent_cli.util.text import one_line

MAX_RETRY_WAIT = 60
_MAX_MESSAGE_LENGTH = 600

# An error is a context overflow if it names the context, or says that some input is too large.
_NAMES_CONTEXT = re.compile(
    r"context.?(length|window|size|limit|overflow)|(available|model.s) context"
    r"|\bn_ctx|max_model_len|input token count|reduce the length"
    r"|\b(prompt|input|conversation)( is)? too (long|large)|exceeds? [\d,]+ tokens"
    r"|max_tokens must be at least 1, got -"  # vLLM's own default is the room that is left.
)
_NAMES_INPUT = re.compile(r"input|prompt|messages?\b|conversation|history|context|输入|上下文")
_MAY_NAME_INPUT = re.compile(r"tokens?\b|\b(request|payload|body|content|text|sequence)\b")
_TOO_LARGE = re.compile(
    r"too.?(long|large|big|many|much)|exceed|(longer|larger|greater|more) than|maximum.{0,25}length"
    r"|(over|above|beyond) the.{0,20}(limit|max)|range of.{0,20}length|(must|should) be (<|less)"
    r"|(not|n't) fit|at most \d+ (tok|char)|overflow|must have less than|shorten|token limit"
    r"|\d tokens\b.{0,30}(>|limit|max|only)|超[长过出]|过长"
)
_NAMES_OUTPUT_LIMIT = re.compile(r"max_\w*tokens|maxtokens|(output|completion) tokens")
_OUTPUT_LIMIT_TOO_HIGH = re.compile(r"\W*max_\w*tokens\W+must be less")
_NAMES_OTHER_LIMIT = re.compile(
    r"\btools\W{1,3}(\d|array|max)|(many|of|\d) (tools|functions|images)|schema|\.(id|name)\b"
    r"|(call|use)_id|temperature|top_[pk]|\bstop\b|than one\b|timeout|timed out|deadline|retries"
    r"|concurren|overloaded|queue|quota|credit|(?<!token )budget|daily|monthly|per.day"
)
_VALIDATOR_PHRASE = re.compile(r"input (should|validation|tag)")

# Gateways pass these on under any status.
_RATE_LIMITED = re.compile(
    r"(?<![a-z])rate.?limit|throttl|too many requests|per.minute|wait before"
)
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|[hms](?![a-z])|hour|min|sec)"
_WAIT_IN_WORDS = re.compile(
    r"(?:retry|try again|wait|resets?|available in)\D{0,24}?"
    rf"((?:{_DURATION}[a-z]*,? ?(?:and )?)+)"
)
_WAIT_IN_FIELD = re.compile(r"retry.?(?:after|delay)\W*_?(ms|seconds)?\W+(\d+(?:\.\d+)?)")
_SECONDS_PER_UNIT = {"ms": 0.001, "milli": 0.001, "m": 60, "min": 60, "h": 3600, "hour": 3600}
_NUMBER = re.compile(r"\d{1,15}(\.\d+)?", re.ASCII)

_NO_CREDIT = re.compile(
    r"insufficient.(quota|credit|balance|funds)|exceeded_current_quota|balance is too low"
    r"|spend.limit|reached your specified (\w+ )?api usage limits"
)
_NO_TOOL_SUPPORT = re.compile(
    r"support[a-z]* (for )?(tool|function)|tool.*not supported|--jinja|auto-tool"
)
_BAD_KEY = re.compile(r"(invalid|incorrect|valid).api.?key|api.key.(not valid|invalid)")
_UNKNOWN_MODEL = re.compile(r"model.not.found|(unknown|invalid|no such).model")
# Error codes of OpenAI and Azure.
_SAFETY_CODE = re.compile(r"\b(misalignment_policy_violation|bio_policy|cyber_policy)\b")
_CONTENT_POLICY_CODE = re.compile(r"content_policy_violation\b|\bcontent_filter\b")


def from_response(
    settings: LlmSettings, status: int, body: str, headers: Mapping[str, str], key_source: str
) -> ApiError:
    """Makes the error for an HTTP response whose status is not a success."""
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError):
        payload = "a web page, not an API's reply" if body.lstrip().startswith("<") else body
    error = from_payload(settings, payload, status, _wait_in_headers(headers), key_source)
    error.should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return error


def from_payload(
    settings: LlmSettings,
    payload: Any,
    status: int | None = None,
    retry_after: float | None = None,
    key_source: str = "",
) -> ApiError:
    """Makes the error for an error's JSON. `status` is None if it came inside a 200 response."""
    error = _unwrap(payload)
    fields = error if isinstance(error, dict) else {}
    reason = one_line(_reason(error), _MAX_MESSAGE_LENGTH) or "no reason given"
    codes = [str(fields.get(key, "")) for key in ("details", "type", "code", "param")]
    detail = " ".join([reason, *codes])
    text = detail.lower()
    status = status or _status_in(fields)
    if retry_after is None and (status == 429 or _RATE_LIMITED.search(text)):
        retry_after = _wait_in_body(json.dumps(payload).lower())
    kind = _classify(status, text, retry_after)

    endpoint = settings.endpoint
    outcome = f"answered {status}" if status else "reported an error"
    full_stop = "" if reason[-1] in ".!?…" else "."
    message = f"{endpoint.base_url} {outcome}: {reason}{full_stop}"
    if kind is not ErrorKind.SAFETY_STOP:
        message = f"{message} {_wire_advice(endpoint.wire, status, text)}".rstrip()
    is_rejection = kind in (ErrorKind.INVALID_REQUEST, ErrorKind.UNKNOWN_MODEL)
    if is_rejection and _NO_TOOL_SUPPORT.search(text):
        advice = f"{no_tools_advice()}, or use a model that calls tools."
    else:
        key_source = key_source or keys.key_source(endpoint)
        advice = _advice(settings, kind, status, retry_after, key_source)
    if isinstance(details := fields.get("details"), dict):
        advice = _advice_in(details) or advice
    return ApiError(kind, message, advice, detail, retry_after)


def from_connection(url: str, error: BaseException, *, proxied: bool) -> ApiError:
    """Makes the error for a connection that could not be opened."""
    causes = _causes(error)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            message = f"The certificate of {url} is not trusted: {cause.verify_message}."
            advice = "For a private CA, set SSL_CERT_FILE to its PEM file."
            return ApiError(ErrorKind.UNREACHABLE, message, advice)
    reason = next((str(cause) for cause in reversed(causes) if str(cause)), "no answer")
    advice = "Check base_url and that the server runs."
    if proxied:
        advice = "Check base_url, and the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY."
    return ApiError(ErrorKind.TRANSIENT, f"Cannot reach {url}: {reason.rstrip('.')}.", advice)


def _causes(error: BaseException) -> list[BaseException]:
    causes = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    return causes


def _classify(status: int | None, text: str, retry_after: float | None) -> ErrorKind:
    """Returns the kind of the first rule that applies."""
    is_long_wait = (retry_after or 0) > MAX_RETRY_WAIT
    is_rate_limit = _RATE_LIMITED.search(text)
    breaks_content_policy = _CONTENT_POLICY_CODE.search(text)
    rules = [
        (_SAFETY_CODE.search(text), ErrorKind.SAFETY_STOP),
        # The conversation can go on without the image.
        (breaks_content_policy and "image" in text, ErrorKind.INVALID_REQUEST),
        (breaks_content_policy, ErrorKind.SAFETY_STOP),
        (status == 401 or _BAD_KEY.search(text), ErrorKind.AUTHENTICATION),
        (status == 402 or _NO_CREDIT.search(text), ErrorKind.QUOTA),
        # Gemini names a short wait even when its quota "PerDay" is spent.
        (status == 429 and (is_long_wait or re.search("daily|perday", text)), ErrorKind.QUOTA),
        (status == 410 or "model_retired" in text, ErrorKind.RETIRED),
        (status == 413, ErrorKind.CONTEXT_OVERFLOW),
        # A request that exceeds a whole minute's allowance would never pass, however long it waits.
        (status == 429 and "request too large" in text, ErrorKind.CONTEXT_OVERFLOW),
        (_is_context_overflow(status, text), ErrorKind.CONTEXT_OVERFLOW),
        (is_long_wait and is_rate_limit, ErrorKind.QUOTA),
        (status == 429 or is_rate_limit, ErrorKind.RATE_LIMIT),
        (status == 404 or _UNKNOWN_MODEL.search(text), ErrorKind.UNKNOWN_MODEL),
        (status == 501 or is_long_wait, ErrorKind.UNREACHABLE),
        # The model wrote a malformed call, and may not the next time.
        ("tool_use_failed" in text, ErrorKind.TRANSIENT),
        (status in (408, 409) or (status or 0) >= 500, ErrorKind.TRANSIENT),
        (status is None and not re.search("invalid_(request|prompt)", text), ErrorKind.TRANSIENT),
    ]
    return next((kind for applies, kind in rules if applies), ErrorKind.INVALID_REQUEST)


def _is_context_overflow(status: int | None, text: str) -> bool:
    """A wrong yes replaces the user's history with a summary, and a wrong no fails their turn."""
    if _RATE_LIMITED.search(text) or _OUTPUT_LIMIT_TOO_HIGH.match(text):
        return False
    if status == 429:  # Some gateways give any upstream error this status.
        return bool(re.search(r"context.?(length|window)|prompt is too long", text))
    if _NAMES_CONTEXT.search(text):
        return True
    text = _VALIDATOR_PHRASE.sub("", text)
    if _NAMES_OTHER_LIMIT.search(text) or not _TOO_LARGE.search(text):
        return False
    if _NAMES_INPUT.search(text):
        return True
    if status not in (None, 400, 422, 500):
        return False
    return bool(_MAY_NAME_INPUT.search(text)) and not _NAMES_OUTPUT_LIMIT.search(text)


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    """Reads the seconds to wait from `retry-after-ms`, or else from `retry-after`."""
    milliseconds = headers.get("retry-after-ms", "")
    if _NUMBER.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    value = headers.get("retry-after", "")
    if _NUMBER.fullmatch(value):
        return float(value)
    try:
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


def _wait_in_body(body: str) -> float | None:
    """Reads the seconds in `retryDelay: 8s`, `retry_after_ms: 800` or "try again in 1m2.5s"."""
    if found := _WAIT_IN_WORDS.search(body):
        durations = re.findall(_DURATION, found[1])
    elif found := _WAIT_IN_FIELD.search(body):
        durations = [(found[2], found[1])]
    else:
        return None
    seconds = sum(float(number) * _SECONDS_PER_UNIT.get(unit, 1) for number, unit in durations)
    return min(seconds, 1e9)


def _wire_advice(wire: str, status: int | None, text: str) -> str:
    if wire != "responses" and re.search("v1/responses|responses api", text):
        return f"Try {option('wire', 'responses')}."
    if status not in (404, 405) or re.search("model|endpoints|item", text):
        return ""
    others = " or ".join(option("wire", other) for other in get_args(WireName) if other != wire)
    return f"It may not support the {wire} wire: try {others}."


def _advice(
    settings: LlmSettings,
    kind: ErrorKind,
    status: int | None,
    retry_after: float | None,
    key_source: str,
) -> str:
    model = settings.endpoint.model
    successors = settings.endpoint.successors
    when = f"in {max(1, round(retry_after / 60))} min" if retry_after else "later"
    other_profile = f"use another {option('profile')}"
    match kind:
        case ErrorKind.SAFETY_STOP:
            return "The provider's safety system stopped it. Review the task before you go on."
        case ErrorKind.AUTHENTICATION:
            return f"Check the key in {key_source}."
        case ErrorKind.QUOTA:
            return f"The quota or credit is spent. Top it up, try {when}, or {other_profile}."
        case ErrorKind.RETIRED if successors:
            choices = " or ".join(option("model", successor) for successor in successors)
            return f"{model} is retired. Use {choices}."
        case ErrorKind.RETIRED:
            return f"{model} is retired. `agent models` lists the available ones."
        case ErrorKind.UNKNOWN_MODEL:
            return "Check base_url, and the model's name against `agent models`."
        case ErrorKind.INVALID_REQUEST if status == 403:
            return f"Check that the key in {key_source} may use {model}."
        case ErrorKind.INVALID_REQUEST:
            return f"Run `agent doctor`, or {debug_advice()} to see the request."
        case ErrorKind.CONTEXT_OVERFLOW:
            return "Send less, or use a model with a larger context."
    return f"Try again {when}, or {other_profile}."


def _advice_in(details: Mapping[str, Any]) -> str:
    """The next step, if LLMTR's `error.details` names one."""
    if model := details.get("replacement_model"):
        since = f" since {details['retirement_date']}" if details.get("retirement_date") else ""
        return one_line(f"It is retired{since}. Use {option('model', str(model))}.", 200)
    endpoint = str(details.get("suggested_endpoint"))
    wires = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}
    wire = next((name for path, name in wires.items() if endpoint.endswith(path)), None)
    return f"Use {option('wire', wire)} for this model." if wire else ""


def _status_in(error: Mapping[str, Any]) -> int | None:
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", str(error.get(key))):
            return int(error[key])
    return None


def _unwrap(payload: Any) -> Any:
    """Returns the innermost error object of a payload."""
    if isinstance(payload, list) and payload:
        return _unwrap(payload[0])
    if isinstance(payload, dict):
        inner = payload.get("error") or payload.get("errors")
        if inner and not isinstance(inner, str):
            return _unwrap(inner)
    return payload


def _reason(error: Any) -> str:
    """Collects the human-readable text of an error object."""
    if isinstance(error, list):
        return "; ".join(map(_reason, error))
    if not isinstance(error, dict):
        return "" if error is None else str(error)
    if "msg" in error:  # A FastAPI server's validation error.
        location = ".".join(map(str, error.get("loc") or []))
        return f"{location}: {error['msg']}"
    texts = [_reason(error[key]) for key in ("error", "message", "detail") if error.get(key)]
    # OpenRouter's upstream error, and OpenAI's explanation of a safety stop.
    for outer, inner in (("metadata", "raw"), ("misalignment", "detailed_explanation")):
        if isinstance(error.get(outer), dict) and error[outer].get(inner):
            texts.append(str(error[outer][inner]))
    return ": ".join(texts) or json.dumps(error)
