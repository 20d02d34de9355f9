"""The remember tool, which adds a line to the user's memory if they approve."""

from typing import Annotated

from pydantic import Field

from agent_cli import ToolError, tool
from agent_cli.project.memory import add_to_memory
from agent_cli.util.secrets import MASK, redact

MAX_CHARACTERS = 500


def _line(text: str) -> str:
    """Exactly what the user is shown, and what is then saved."""
    words = " ".join(text.split()).removeprefix("- ")
    if not words or not words.replace("\u200d", "").replace("\u200c", "").isprintable():
        raise ToolError("Give one sentence of plain text, without invisible characters.")
    if MASK in redact(words):
        raise ToolError("That holds a key, and no key is saved.")
    return f"- {words}"


@tool(mutates=True, only_user_approves=True, preview=_line)
def remember(text: Annotated[str, Field(max_length=MAX_CHARACTERS)]) -> str:
    """Save one lasting fact or preference for later conversations, when the user asks for that."""
    add_to_memory(_line(text))
    return "Saved. Later conversations begin with it."
