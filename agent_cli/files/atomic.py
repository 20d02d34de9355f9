"""Replaces a file's content atomically, unless someone else has changed it meanwhile."""

import os
import shutil
import threading
import uuid
from pathlib import Path

# It is here because each assistant in a process loads its own copy of the bundled tools' modules.
_REPLACING = threading.Lock()


def replace_if_unchanged(file: Path, expected: bytes | None, content: bytes) -> bool:
    """Write `content` if the file still holds `expected`, and say whether it did.

    `expected` is None for a file that should not exist yet. The file's mode is kept.
    """
    temporary = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as stream:
            if file.exists():
                shutil.copymode(file, temporary)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        with _REPLACING:
            current = file.read_bytes() if file.exists() else None
            if current != expected:
                return False
            temporary.replace(file)
            return True
    finally:
        temporary.unlink(missing_ok=True)
