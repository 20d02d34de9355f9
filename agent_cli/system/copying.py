"""Copies a file in the cheapest way that the system has."""

import fcntl
import shutil
import sys
from contextlib import suppress
from typing import BinaryIO

_FICLONE = 0x40049409
_BLOCK_BYTES = 1 << 20


def copy_content(source: BinaryIO, target: BinaryIO) -> None:
    """Copy into an empty file. On Btrfs and XFS the two share their blocks until one changes."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source.fileno())
            return
    shutil.copyfileobj(source, target, _BLOCK_BYTES)
