"""The write_file tool, which shows a diff in its approval question."""

from agent_cli import ToolResult, tool
from agent_cli.events import Display
from agent_cli.tooling.file_writing import Change, load_text


def _plan(path: str, content: str) -> Change:
    file = load_text(path, may_be_missing=True)
    new_content = file.with_text(content)
    if new_content != file.content:
        file.require_all_seen()
    return Change(file, new_content, replaced=file.text)


def _preview(path: str, content: str) -> str:
    return _plan(path, content).preview()


@tool(writes="path", preview=_preview, display=Display(in_preview=("content",)))
def write_file(path: str, content: str) -> ToolResult:
    """Create a text file, or replace all of its content.

    Args:
        path: Relative to the working directory.
    """
    outcome = f"Wrote {path}.{_plan(path, content).save()}"
    return ToolResult(outcome, outcome)
