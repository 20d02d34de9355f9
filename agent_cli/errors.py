"""Failures that are shown as a message, never as a traceback."""

from collections.abc import Callable


class AgentError(Exception):
    """A failure whose message names the cause and the next step."""

    exit_code = 1


class UsageError(AgentError):
    """A wrong flag, config or input, found before any request."""

    exit_code = 2


class ContextOverflowError(AgentError):
    """The conversation is longer than the model can read."""


class UnusableModelError(AgentError):
    """Every request would fail: the key is wrong, the credit is spent, or the model is unknown."""


class RefusalError(AgentError):
    """The provider's safety system, or the model, has refused to answer."""


class BlockedPromptError(AgentError):
    """A hook of the user's has kept the prompt from the model."""


class ToolError(Exception):
    """Raised by a tool to give the model this message, and nothing else, as its error."""


class InvalidCallError(ToolError):
    """A call names no tool, or its arguments do not fit."""


class DeniedError(ToolError):
    """A rule or the user has refused a call."""


class UnapprovedError(DeniedError):
    """A call that may change things is refused, because nobody could be asked."""


class WaitingError(DeniedError):
    """A call waits for an approval that comes later. The turn stops until then."""

    def __init__(self) -> None:
        # This stays true if the call is withdrawn, or the conversation is copied.
        super().__init__("This call did not run: it was waiting for the user's approval.")


Warn = Callable[[str], None]
"""Tells the user of something that is no reason to stop."""
