"""Lists the files of a directory that may be indexed, each with a fingerprint of its state."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.config import paths
from agent_cli.errors import ToolError
from agent_cli.files.secret_files import secrets_among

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


def list_files(root: Path) -> Listing:
    """Walk the directory without following any link."""
    listing = Listing()
    own_directories = {paths.config_dir().resolve(), paths.data_dir().resolve()}
    pending = [""]
    while pending:
        prefix = pending.pop()
        if root / prefix in own_directories:
            listing.problems[prefix] = "It holds this program's own settings or data."
            continue
        try:
            pending += _add_entries(listing, root, prefix)
        except OSError as error:
            if not prefix:
                message = f"Cannot read the documents in {root}: {error.strerror}. Check the path."
                raise ToolError(message) from None
            listing.problems[prefix] = f"It cannot be listed: {error.strerror}."
    for name in secrets_among([*listing.files, *listing.problems]):
        listing.files.pop(name, None)
        listing.problems.pop(name, None)
    return listing


def fingerprint_to_store(path: Path, listed: str) -> str:
    """The listed fingerprint of a file that is about to be read, or "" if it cannot be trusted.

    A file that has just been written could change again and keep its timestamps.
    """
    age = time.time() - path.stat().st_mtime
    return listed if abs(age) > TIMESTAMP_RESOLUTION_SECONDS else ""


def _add_entries(listing: Listing, root: Path, prefix: str) -> list[str]:
    """Add the files of one subdirectory, and return the prefixes of those below it."""
    below = []
    with os.scandir(root / prefix) as entries:
        for entry in entries:
            if entry.name in _SKIPPED_NAMES or entry.name.startswith(_SKIPPED_PREFIXES):
                continue
            name = prefix + entry.name
            if entry.is_symlink():
                # What a link leads to inside the directory is found under its own name.
                if not Path(os.path.realpath(entry)).is_relative_to(root):
                    listing.problems[name] = "It is a link that leads out of the directory."
            elif entry.is_dir():
                below.append(f"{name}/")
            elif entry.is_file():
                try:
                    status = entry.stat()
                except FileNotFoundError:  # It was deleted a moment ago.
                    continue
                # The change time also tells of a copy that kept its modification time.
                listing.files[name] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return below
