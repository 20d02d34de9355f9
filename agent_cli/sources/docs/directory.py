"""Lists the files of a directory that may be indexed, each with a fingerprint of its state."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.files.secret_files import secret_paths
from agent_cli.files.tree import Entry, walk
from agent_cli.system.environment import Environment

TIMESTAMP_RESOLUTION_SECONDS = 2
"""The coarsest among common file systems, which is FAT's."""

_SKIPPED_NAMES = {"node_modules", "__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini"}
_SKIPPED_PREFIXES = (".", "~$")
"""Hidden files, and the lock files that Word keeps beside an open document."""


@dataclass
class Listing:
    """Files by their paths from the directory. None has a name that suggests secrets."""

    files: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each regular file."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why a link or a subdirectory is left out."""
    withheld: int = 0
    """How many entries are left out as hidden or secret."""


def list_files(root: Path, environment: Environment) -> Listing:
    """Walk the directory without following any link."""
    listing = Listing()
    start = len(str(root).rstrip("/")) + 1

    def skip(entry: Entry) -> bool:
        skipped = is_skipped(entry.name)
        listing.withheld += skipped and entry.name.startswith(".")
        return skipped

    def note_unlisted(path: str, _: object) -> None:
        listing.problems[path[start:]] = f"{path[start:]} is a directory that cannot be listed."

    try:
        entries = list(walk(root, skip=skip, on_left_out=note_unlisted))
    except OSError as error:
        raise ToolError(f"Cannot read the documents: {error.strerror}. Check their path.") from None
    secrets = secret_paths([entry.path for entry in entries], environment)
    for entry in entries:
        name = entry.path[start:]
        if entry.path in secrets:
            listing.withheld += not entry.is_dir(follow_symlinks=False)
            listing.problems.pop(name, None)
        elif entry.is_symlink():
            # What a link leads to inside the directory is found under its own name.
            if not Path(os.path.realpath(entry)).is_relative_to(root):
                listing.problems[name] = f"{name} is a link that leads out of the directory."
        elif entry.is_file():
            try:
                status = entry.stat()
            except FileNotFoundError:  # It was deleted a moment ago.
                continue
            # The change time also tells of a copy that kept its modification time.
            listing.files[name] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return listing


def is_skipped(name: str) -> bool:
    """Whether a file or directory of this name is no document."""
    return name in _SKIPPED_NAMES or name.startswith(_SKIPPED_PREFIXES)


def fingerprint_to_store(path: Path, listed: str) -> str:
    """The listed fingerprint of a file that is about to be read, or "" if it cannot be trusted.

    A file that has just been written could change again and keep its timestamps.
    """
    age = time.time() - path.stat().st_mtime
    return listed if abs(age) > TIMESTAMP_RESOLUTION_SECONDS else ""
