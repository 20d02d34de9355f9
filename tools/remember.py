"""The remember tool, which adds a line to the user's memory if they approve."""

from typing import Annotated

from pydantic import Field

from agent_cli import ToolError, tool
from agent_cli.project.memory import add_to_memory, memory_file
from agent_cli.util.secrets import MASK, redact

MAX_CHARACTERS = 500


def _line(text: str) -> str:
    words = " ".join(text.split()).removeprefix("- ")
    if not words or not words.replace("\u200d", "").replace("\u200c", "").isprintable():
        raise ToolError("Give one sentence of plain text, without invisible characters.")
    if MASK in redact(words):
        raise ToolError("That holds a key, and no key is saved.")
    return f"- {words}"


def _preview(text: str) -> str:
    _line(text)  # What would be refused is not asked about.
    return f"Adds a line to {memory_file()}."


@tool(mutates=True, only_user_approves=True, preview=_preview)
def remember(text: Annotated[str, Field(max_length=MAX_CHARACTERS)]) -> str:
    """Save one lasting fact or preference for later conversations, when the user asks for that."""
    add_to_memory(_line(text))
    return "Saved. Later conversations begin with it."
