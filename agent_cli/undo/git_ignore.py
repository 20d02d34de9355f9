"""Asks git which files it ignores."""

import os
from collections.abc import Sequence
from pathlib import Path

from agent_cli.process.git import run_git
from agent_cli.system.environment import Environment

TIMEOUT_SECONDS = 60

# This reads no file's content, so it runs no filter.
_ARGUMENTS = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_paths(
    repository: bytes, environment: Environment, writable: Sequence[Path]
) -> set[bytes]:
    """The absolute paths of `.git` and of the files and whole directories that git ignores."""
    directory = Path(os.fsdecode(repository))
    listing = run_git(directory, _ARGUMENTS, environment, writable, timeout=TIMEOUT_SECONDS)
    names = {name.rstrip(b"/") for name in listing.split(b"\0") if name}
    # A directory that is listed along with its files is not ignored; only they are.
    names -= {name.rpartition(b"/")[0] for name in names}
    return {repository.rstrip(b"/") + b"/" + name for name in (*names, b".git")}
