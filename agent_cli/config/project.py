"""The project around the working directory."""

import os
from pathlib import Path


def find_root(start: Path | None = None) -> Path:
    """The nearest directory that holds `.git`, from `start` upwards, or else `start` itself."""
    start = start.resolve() if start else Path.cwd()
    return next((d for d in (start, *start.parents) if os.path.lexists(d / ".git")), start)
