"""The list_files tool, which gives what it has found, and says so, when it reaches a limit."""

from agent_cli import ToolResult, tool
from agent_cli.tooling.file_paths import readable_path


@tool(reads="path", mutates=False)
def list_files(path: str = ".", glob: str = "*") -> ToolResult:
    """List the files in a directory and its subdirectories.

    Args:
        path: Relative to the working directory.
        glob: Only names like this, such as *.md
    """
    from agent_cli.tooling.file_listing import listing

    return listing(readable_path(path), glob)
