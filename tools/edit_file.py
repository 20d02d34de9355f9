"""A tool that shows what it will do in the consent question."""

from itertools import islice

from _editing import ONE_AT_A_TIME, Change, splice, stored_text
from _lookalikes import difference, places, respelled
from _paths import holds_secrets
from _reading import plain

from agent_cli import ToolError, tool


def _plan(path: str, old_text: str, new_text: str) -> tuple[Change, str]:
    """The change, and what the model should know of it."""
    stored = stored_text(path)
    text, old_text = plain(stored), plain(old_text)
    if not old_text:
        raise ToolError("old_text is empty. To insert text, replace a line next to its place.")
    place = _place(path, text, old_text)
    if (real := text[place]) == old_text:
        return Change(path, stored, splice(stored, place.start, place.stop, new_text)), ""
    new_text = respelled(plain(new_text), old_text, real)
    note = f" The file had a look-alike of old_text, which differs in {difference(real, old_text)}."
    return Change(path, stored, splice(stored, place.start, place.stop, new_text)), note


def _place(path: str, text: str, old_text: str) -> slice:
    if (start := text.find(old_text)) >= 0:
        if text.find(old_text, start + 1) >= 0:
            raise ToolError(f"old_text is in {path} more than once. Include the lines around it.")
        return slice(start, start + len(old_text))
    match list(islice(places(text, old_text), 2)):
        case [only]:
            return only
        case [first, _]:
            raise ToolError(
                f"old_text is not in {path}, but look-alikes are, more than once. The first "
                f"differs in {difference(text[first], old_text)}. Include the lines around it."
            )
    if any(places("".join(text.split()), "".join(old_text.split()))):
        raise ToolError(
            f"old_text is in {path} only with other whitespace. Read the file, and copy its "
            "tabs, spaces and line breaks exactly."
        )
    raise ToolError(f"old_text is not in {path}. Read the file and copy the text exactly.")


def _preview(path: str, old_text: str, new_text: str) -> str:
    try:
        return _plan(path, old_text, new_text)[0].diff()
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
        change, note = _plan(path, old_text, new_text)
        change.save()
    return f"Edited {path}.{note}"
