"""The write_file tool, which shares its helper files with edit_file."""

from _editing import Change, load
from _seen import Seen

from agent_cli import ToolError, tool


def _plan(path: str, content: str) -> Change:
    file = load(path, may_be_missing=True)
    new_content = file.with_text(content)
    if new_content != file.content:
        if file.seen is Seen.NOTHING:
            raise file.changed_error()
        if file.seen is Seen.PART:
            raise ToolError(
                f"{path} has changed, and you have read only part of it since, so nothing was "
                "written. Read it again from its first line to its last, or use edit_file."
            )
    return Change(file, new_content, replaced=file.text)


def _preview(path: str, content: str) -> str:
    return _plan(path, content).preview()


@tool(writes="path", mutates=True, confirm=True, preview=_preview)
def write_file(path: str, content: str) -> str:
    """Create a text file, or replace all of its content.

    Args:
        path: Relative to the working directory.
    """
    notes = _plan(path, content).save()
    return f"Wrote {path}.{notes}"
