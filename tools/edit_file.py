"""A tool that shows what it will do in the consent question."""

from _editing import ONE_AT_A_TIME, Change, plain, splice, stored_text
from _workdir import holds_secrets

from agent_cli import ToolError, tool


def _plan(path: str, old_text: str, new_text: str) -> Change:
    stored = stored_text(path)
    text, old_text = plain(stored), plain(old_text)
    if not old_text:
        raise ToolError("old_text is empty. To insert text, replace a line next to its place.")
    if (start := text.find(old_text)) < 0:
        raise ToolError(f"old_text is not in {path}. Read the file and copy the text exactly.")
    if text.find(old_text, start + 1) >= 0:
        raise ToolError(f"old_text is in {path} more than once. Include the lines around it.")
    return Change(path, stored, splice(stored, start, start + len(old_text), new_text))


def _preview(path: str, old_text: str, new_text: str) -> str:
    try:
        return _plan(path, old_text, new_text).diff()
    except ToolError as error:
        # Without a question, "not in the file" would let a model guess a secret bit by bit.
        if holds_secrets(path):
            return f"This edit will fail: {error}"
        raise


@tool(mutates=True, confirm=True, preview=_preview)
def edit_file(path: str, old_text: str, new_text: str) -> str:
    """Replace one piece of text in a file.

    Args:
        path: Relative to the working directory.
        old_text: The exact text to replace. It must occur only once.
        new_text: The text to put in its place.
    """
    with ONE_AT_A_TIME:
        _plan(path, old_text, new_text).save()
    return f"Edited {path}."
