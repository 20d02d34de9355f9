"""The list_files tool, which returns what it has found, with a note, when it reaches a limit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from _limits import for_script
from _reading import Deadline, LimitError

from agent_cli import ToolError, tool
from agent_cli.tooling.file_paths import display_path, may_read, readable_path

MAX_FILES = 300
MAX_FILES_FOR_A_SCRIPT = 100_000


@tool(reads="path", mutates=False)
def list_files(path: str = ".", glob: str = "*") -> dict[str, object]:
    """List the files in a directory and its subdirectories.

    Args:
        path: Relative to the working directory.
        glob: Only names like this, such as *.md
    """
    names: list[str] = []
    sizes: dict[str, int] = {}
    note = {}
    max_files = MAX_FILES_FOR_A_SCRIPT if for_script() else MAX_FILES
    try:
        for entry in _matching_entries(readable_path(path), glob):
            if len(names) == max_files:
                raise LimitError("There are more. Choose a subdirectory or a glob.")
            # Path.is_dir would raise in a directory that may be listed but not entered.
            name = display_path(entry) + ("/" if os.path.isdir(entry) else "")  # noqa: PTH112
            names.append(name)
            with suppress(OSError):
                if entry.is_file() and not entry.is_symlink():
                    sizes[name] = entry.stat().st_size
    except LimitError as limit:
        if for_script():
            raise ToolError(f"The list is not complete at {len(names):,} names. {limit}") from None
        note["note"] = str(limit)
    return {"files": sorted(names), "bytes": dict(sorted(sizes.items())), **note}


def _matching_entries(top: Path, glob: str) -> Iterator[Path]:
    from _patterns import glob_filter
    from _tree import walk

    matches_glob = glob_filter(glob, top)
    names = (entry.path for entry in walk(top, Deadline())) if top.is_dir() else [str(top)]
    for name in names:
        if matches_glob(name) and may_read(Path(name)):
            yield Path(name)
