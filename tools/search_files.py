"""The search_files tool, which runs a model's regular expression without risk of hanging."""

from typing import Annotated

from pydantic import Field

from agent_cli import ToolResult, tool


@tool(reads="path", mutates=False)
def search_files(
    pattern: str,
    path: str = ".",
    glob: str = "*",
    context: Annotated[int, Field(ge=0, le=20)] = 0,
    count: bool = False,
) -> ToolResult:
    """Find the lines in text files that match a pattern.

    Args:
        pattern: A word or a regular expression. Letter case is ignored.
        path: A directory or a file.
        glob: Only names like this, such as *.md
        context: Lines to show around each match.
        count: Give only the number of matching lines in each file.
    """
    from _search_results import run_search

    return run_search(pattern, path, glob, context, count)
