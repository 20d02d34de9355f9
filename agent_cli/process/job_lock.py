"""A lock that shows every `agent` process whether a job is running in a project."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agent_cli.config.paths import data_dir
from agent_cli.system import locks


@contextmanager
def marking_a_job(directories: Sequence[Path]) -> Iterator[None]:
    """Show that a job works in these directories, until the block or this process ends."""
    with ExitStack() as stack:
        for file in map(_lock_file, directories):
            with suppress(OSError):  # Without the lock, undo only lacks a warning.
                file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                file.touch(0o600)
                locks.lock(stack.enter_context(file.open("rb")), shared=True)
        yield


def has_running_job(directory: Path) -> bool:
    try:
        with _lock_file(directory).open("rb") as file:
            return not locks.try_lock(file)
    except OSError:
        return False


def _lock_file(directory: Path) -> Path:
    name = hashlib.sha256(bytes(directory.resolve())).hexdigest()[:24]
    return data_dir() / "jobs" / f"{name}.lock"
