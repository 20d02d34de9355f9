"""The write_file tool, which shows a diff in its approval question."""

from agent_cli import tool
from agent_cli.tooling.file_writing import Change, load_text


def _plan(path: str, content: str) -> Change:
    file = load_text(path, may_be_missing=True)
    new_content = file.with_text(content)
    if new_content != file.content:
        file.require_all_seen()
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
