"""A tool that returns what it has, with a note, when it reaches a limit."""

import os
from contextlib import suppress

from _paths import readable, shown
from _reading import Deadline, LimitError
from _tree import entries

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
    sizes: dict[str, int] = {}
    note = {}
    try:
        for entry in entries(readable(path), glob, MOST_FILES + 1, Deadline()):
            if len(files) == MOST_FILES:
                raise LimitError("There are more. Choose a subdirectory or a glob.")
            # Path.is_dir would raise in a directory that may be listed but not entered.
            files.append(shown(entry) + ("/" if os.path.isdir(entry) else ""))  # noqa: PTH112
            with suppress(OSError):
                if entry.is_file() and not entry.is_symlink():
                    sizes[files[-1]] = entry.stat().st_size
    except LimitError as limit:
        note["note"] = str(limit)
    return {"files": sorted(files), "bytes": dict(sorted(sizes.items())), **note}
