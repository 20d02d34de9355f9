"""A tool that returns what it has, with a note, when it reaches a limit."""

import os
from contextlib import suppress
from pathlib import Path

from _paths import may_read, readable, shown
from _reading import Deadline, LimitError
from _tree import glob_filter, walk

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
    top = readable(path)
    try:
        names = map(os.fspath, walk(top, Deadline())) if top.is_dir() else [str(top)]
        for entry in filter(may_read, map(Path, filter(glob_filter(glob, top), names))):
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
