"""A tool that returns what it has, with a note, when it reaches a limit."""

import os

from _workdir import Deadline, LimitError, shown, walk

from agent_cli import tool

MOST_FILES = 300


@tool(mutates=False)
def list_files(path: str = ".", glob: str = "*") -> dict[str, object]:
    """List the files in a directory and its subdirectories.

    Args:
        path: Relative to the working directory.
        glob: Only names like this, such as *.md
    """
    files: list[str] = []
    try:
        for entry in walk(path, glob, Deadline()):
            if len(files) == MOST_FILES:
                raise LimitError("There are more. Choose a subdirectory or a glob.")
            # Path.is_dir would raise in a directory that may be listed but not entered.
            files.append(shown(entry) + ("/" if os.path.isdir(entry) else ""))  # noqa: PTH112
    except LimitError as limit:
        return {"files": sorted(files), "note": str(limit)}
    return {"files": sorted(files)}
