"""Reads an endpoint's error: what kind it is, and what the user can do about it."""

import json
import re
import ssl
import time
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, get_args

from agent_cli.config.keys import key_source
from agent_cli.config.settings import LlmSettings, WireName
from agent_cli.text import one_line

LONGEST_WAIT = 60

# An overflow names the context, or says that some input is too much.
_CONTEXT = re.compile(
    r"context.?(length|window|size|limit|overflow)|(available|model.s) context"
    r"|\bn_ctx|max_model_len|input token count|reduce the length"
)
_INPUT = re.compile(r"input|prompt|messages?\b|conversation|history|context")
_VAGUER_INPUT = re.compile(r"tokens?\b|\b(request|payload|body|content|text|sequence)\b")
_TOO_MUCH = re.compile(
    r"too.?(long|large|big|many|much)|exceed|(longer|larger|greater|more) than|maximum.{0,25}length"
    r"|(over|above|beyond) the.{0,20}(limit|max)|range of.{0,20}length|(must|should) be (<|less)"
    r"|(not|n't) fit|at most \d+ (tok|char)|overflow|must have less than"
)
_OUTPUT_LIMIT = re.compile(r"max_\w*tokens|maxtokens|(output|completion) tokens")
_NOT_THE_TEXT = re.compile(
    r"\btools\W{1,3}(\d|array|max)|(many|of|\d) (tools|functions)|schema|[._](id|name)\b"
    r"|temperature|top_[pk]|\bstop\b|timeout|timed out|deadline|too many requests|quota|rate.limit"
    r"|retries|concurren|overloaded|queue|credit"
)
_NAMED_WAIT = re.compile(
    r"(?:retry|try again|wait|resets?)\D{0,24}?((?:\d+(?:\.\d+)? ?(?:ms|[hms])[a-z]* ?)+)"
    r"|retry.?after(?:.?seconds)?\W+(\d+(?:\.\d+)?)"
)
_SECONDS_IN = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_NO_CREDIT = re.compile(
    r"insufficient.(quota|credit|balance|funds)|exceeded_current_quota|balance is too low"
    r"|spend.limit",
    re.I,
)
_NO_TOOLS = re.compile(
    r"support[a-z]* (for )?(tool|function)|tool.*not supported|--jinja|auto-tool", re.I
)
_BAD_KEY = re.compile(r"(invalid|incorrect|valid).api.?key|api.key.(not valid|invalid)", re.I)
_NO_MODEL = re.compile(r"model.not.found|(unknown|invalid|no such).model", re.IGNORECASE)


class Kind(Enum):
    PASSING = auto()
    RATE_LIMIT = auto()
    SILENCE = auto()
    UNREACHABLE = auto()
    """Like PASSING, but trying again would not help."""
    QUOTA = auto()
    RETIRED = auto()
    NO_MODEL = auto()
    KEY = auto()
    OVERFLOW = auto()
    REFUSED = auto()


@dataclass
class Fault(Exception):  # noqa: N818
    kind: Kind
    message: str
    """The cause, for the user."""
    advice: str = ""
    detail: str = ""
    """The endpoint's own words and codes."""
    retry_after: float | None = None

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()


def from_response(settings: LlmSettings, status: int, body: str, retry_after: str | None) -> Fault:
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError):
        payload = "a web page, not an API's reply" if body.lstrip().startswith("<") else body
    return from_payload(settings, payload, status, _seconds(retry_after))


def from_payload(
    settings: LlmSettings, payload: Any, status: int | None = None, retry_after: float | None = None
) -> Fault:
    """Without `status`, the error came with a 200, and says itself what it is."""
    error = _unwrap(payload)
    fields = error if isinstance(error, dict) else {}
    words = one_line(_words(error), 600) or "no reason given"
    detail = " ".join(
        [words, *(str(fields.get(key, "")) for key in ("details", "type", "code", "param"))]
    )
    codes = (str(fields.get(key)) for key in ("status_code", "code", "status"))
    status = status or next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), None)
    if retry_after is None and (status == 429 or "rate_limit" in detail):
        retry_after = _named_wait(json.dumps(payload).lower())
    kind = _kind(status, detail, retry_after)
    said = f"answered {status}" if status else "reported an error"
    message = f"{settings.endpoint.base_url} {said}: {words}{'' if words[-1] in '.!?…' else '.'}"
    advice = _advice(settings, kind, status, retry_after)
    if kind in (Kind.REFUSED, Kind.NO_MODEL) and _NO_TOOLS.search(detail):
        advice = "Add --no-tools, or use a model that calls tools."
    if wire_advice := _wire_advice(settings.endpoint.wire, status, detail.lower()):
        return Fault(kind, f"{message} {wire_advice}", advice, detail, retry_after)
    return Fault(kind, message, advice, detail, retry_after)


def from_connection(url: str, error: BaseException, *, proxied: bool) -> Fault:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            message = f"The certificate of {url} is not trusted: {cause.verify_message}."
            advice = "For a private CA, set SSL_CERT_FILE to its PEM file."
            return Fault(Kind.UNREACHABLE, message, advice)
    reason = next((str(cause) for cause in reversed(causes) if str(cause)), "no answer")
    advice = "Check base_url and that the server runs."
    if proxied:
        advice = "Check base_url, and the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY."
    return Fault(Kind.PASSING, f"Cannot reach {url}: {reason.rstrip('.')}.", advice)


def not_an_api(settings: LlmSettings, what: str) -> Fault:
    message = f"{settings.endpoint.base_url} answered with {what}."
    advice = "Check base_url, which usually ends in /v1, or add --debug to see the reply."
    return Fault(Kind.UNREACHABLE, message, advice, detail="malformed")


def is_error(payload: Any) -> bool:
    if isinstance(payload, list):
        return bool(payload) and is_error(payload[0])
    return isinstance(payload, dict) and bool(
        payload.get("error")
        or payload.get("errors")
        or "error" in (payload.get("object"), payload.get("type"))
    )


def _kind(status: int | None, detail: str, retry_after: float | None) -> Kind:
    waits_long = (retry_after or 0) > LONGEST_WAIT
    rules = [
        (status == 401 or _BAD_KEY.search(detail), Kind.KEY),
        (status == 402 or _NO_CREDIT.search(detail), Kind.QUOTA),
        (status == 429 and (waits_long or "daily" in detail.lower()), Kind.QUOTA),
        (status == 410 or "model_retired" in detail, Kind.RETIRED),
        # One request that is over the allowance for a minute stays so, however long it waits.
        (status == 413 or (status == 429 and "request too large" in detail.lower()), Kind.OVERFLOW),
        (status == 429 or "rate_limit" in detail, Kind.RATE_LIMIT),
        (_is_overflow(detail.lower()), Kind.OVERFLOW),
        (status == 404 or _NO_MODEL.search(detail), Kind.NO_MODEL),
        (status == 501 or waits_long, Kind.UNREACHABLE),
        # The model wrote a malformed call, and may not the next time.
        ("tool_use_failed" in detail, Kind.PASSING),
        (status in (408, 409) or (status or 0) >= 500, Kind.PASSING),
        (status is None and "invalid_request" not in detail, Kind.PASSING),
    ]
    return next((kind for applies, kind in rules if applies), Kind.REFUSED)


def _is_overflow(complaint: str) -> bool:
    if _CONTEXT.search(complaint):
        return True
    said = re.sub(r"input (should|validation|tag)", "", complaint)  # A validator's own words.
    if _NOT_THE_TEXT.search(said) or not _TOO_MUCH.search(said):
        return False
    return bool(
        _INPUT.search(said) or (_VAGUER_INPUT.search(said) and not _OUTPUT_LIMIT.search(said))
    )


def _named_wait(body: str) -> float | None:
    """As in `retryDelay: 8s`, `retry_after: 8` or "try again in 1m2.5s"."""
    if not (found := _NAMED_WAIT.search(body)):
        return None
    spans = re.findall(r"([\d.]+) ?(ms|mil|[hms])", found[1] or f"{found[2]}s")
    return min(sum(float(number) * _SECONDS_IN[unit] for number, unit in spans), 1e9)


def _wire_advice(wire: str, status: int | None, complaint: str) -> str:
    if wire != "responses" and re.search("v1/responses|responses api", complaint):
        return "Try --wire responses."
    if status not in (404, 405) or re.search("model|endpoints|item", complaint):
        return ""
    others = " or ".join(f"--wire {other}" for other in get_args(WireName) if other != wire)
    return f"It may not speak the {wire} wire: try {others}."


def _advice(
    settings: LlmSettings, kind: Kind, status: int | None, retry_after: float | None
) -> str:
    wait = f"in {max(1, round(retry_after / 60))} min" if retry_after else "later"
    endpoint = settings.endpoint
    match kind:
        case Kind.KEY:
            return f"Check the key in {key_source(settings.endpoint)}."
        case Kind.QUOTA:
            return f"The quota or credit is spent. Top it up, try {wait}, or use another --profile."
        case Kind.RETIRED if settings.endpoint.successors:
            return f"{endpoint.model} is retired. Use --model {' or '.join(endpoint.successors)}."
        case Kind.RETIRED:
            return f"{settings.endpoint.model} is retired. `agent models` lists the live ones."
        case Kind.NO_MODEL:
            return "Check base_url, and the model's name against `agent models`."
        case Kind.REFUSED if status == 403:
            return f"Check that the key in {key_source(endpoint)} may use {endpoint.model}."
        case Kind.REFUSED:
            return "Run `agent doctor`, or add --debug to see the request."
        case Kind.OVERFLOW:
            return "Send less, or use a model with a larger context."
    return f"Try again {wait}, or use another --profile."


def _unwrap(payload: Any) -> Any:
    if isinstance(payload, list) and payload:
        return _unwrap(payload[0])
    if isinstance(payload, dict) and (inner := payload.get("error") or payload.get("errors")):
        return payload if isinstance(inner, str) else _unwrap(inner)
    return payload


def _words(error: Any) -> str:
    if isinstance(error, list):
        return "; ".join(map(_words, error))
    if not isinstance(error, dict):
        return "" if error is None else str(error)
    if "msg" in error:  # A FastAPI server's validation error.
        return f"{'.'.join(map(str, error.get('loc') or []))}: {error['msg']}"
    said = [_words(error[key]) for key in ("error", "message", "detail") if error.get(key)]
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        said.append(str(metadata["raw"]))
    return ": ".join(said) or json.dumps(error)


def _seconds(retry_after: str | None) -> float | None:
    from email.utils import parsedate_to_datetime

    if not retry_after:
        return None
    if re.fullmatch(r"\d{1,12}(\.\d+)?", retry_after):
        return float(retry_after)
    try:
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return None
