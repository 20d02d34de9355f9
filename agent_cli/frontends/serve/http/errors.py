"""Failures as HTTP responses, in the shape of OpenAI's errors."""

from agent_cli.errors import BlockedPromptError, ContextOverflowError, RefusalError, UsageError
from agent_cli.frontends.serve.pool import Outcome
from agent_cli.frontends.serve.process import describe, sendable
from agent_cli.storage.approvals import NotWaitingError
from agent_cli.util.json_values import Json

_ANSWERED = ("truncated", "unapproved", "waiting")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class HttpError(Exception):
    """Ends a request with an error response."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self._param = param

    @property
    def body(self) -> Json:
        usual_type = "invalid_request_error" if self.status < 500 else "server_error"
        error = {
            "message": sendable(str(self)),
            "type": _TYPES.get(self.status, usual_type),
            "param": self._param,
            "code": self.code,
        }
        return {"error": error}

    @property
    def headers(self) -> dict[str, str]:
        # The turn has tried the model several times already.
        return {"X-Should-Retry": "false"} if self.status >= 500 else _HEADERS.get(self.status, {})

    def made_final(self) -> "HttpError":
        """The error of a turn that has changed something, with a status that no client retries."""
        if self.status < 500:
            return self
        message = f"{self} It may have changed things by then, so check before you ask again."
        return HttpError(424, self.code, message)


def invalid_request(message: str, param: str | None = None) -> HttpError:
    return HttpError(400, "invalid_request", message, param)


def from_exception(error: Exception) -> HttpError:
    """The error for an exception that kept a turn from starting, or broke it off."""
    if isinstance(error, HttpError):
        return error
    if isinstance(error, NotWaitingError):
        return HttpError(404 if error.reason == "unknown" else 410, error.reason, str(error))
    if isinstance(error, UsageError):
        return invalid_request(str(error))
    return HttpError(500, "server_error", describe(error))


def from_outcome(outcome: Outcome) -> HttpError | None:
    """The error for a turn without an answer. One that was cut off or filtered counts as one."""
    result = outcome.result
    if result.status in _ANSWERED or isinstance(outcome.failure, RefusalError) or not result.error:
        return None
    message = result.error["message"]
    if isinstance(outcome.failure, ContextOverflowError):
        return HttpError(400, "context_length_exceeded", message, "messages")
    if isinstance(outcome.failure, BlockedPromptError):
        return HttpError(400, "prompt_blocked", message, "messages")
    if result.status == "error":
        return HttpError(502, "turn_failed", message)
    return HttpError(422, result.status, message)
