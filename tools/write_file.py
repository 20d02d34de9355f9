"""A tool that shares a helper file with another."""

from _editing import ONE_AT_A_TIME, Change, splice, stored_text
from _paths import writable

from agent_cli import tool


def _plan(path: str, content: str) -> Change:
    if not writable(path).exists():
        return Change(path, "", content)
    stored = stored_text(path)
    return Change(path, stored, splice(stored, 0, len(stored), content))


@tool(mutates=True, confirm=True, preview=lambda path, content: _plan(path, content).diff())
def write_file(path: str, content: str) -> str:
    """Create a text file, or replace all of its content.

    Args:
        path: Relative to the working directory.
    """
    with ONE_AT_A_TIME:
        _plan(path, content).save()
    return f"Wrote {path}."
