"""Empty directories that take the place of missing protected paths while a command runs.

Only a path that exists can be mounted read-only, and removing it lifts that mount in every
sandbox. So each user of a placeholder holds a shared lock on it, and the last one removes it.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agent_cli.errors import ToolError
from agent_cli.sandbox.mounts import is_inside
from agent_cli.system.locks import try_lock
from agent_cli.system.placeholders import PLACEHOLDER_MODE, has_placeholder_mode

_LOCK_ATTEMPTS = 200
_SECONDS_BETWEEN_ATTEMPTS = 0.01


@contextmanager
def placeholders(paths: Iterable[Path], writable: Sequence[Path]) -> Iterator[None]:
    """Make each of these real paths exist until the block ends."""
    needed: set[Path] = set()
    for path in paths:
        needed.update(step for step in (path, *path.parents) if is_inside(step.parent, writable))
    with ExitStack() as stack:
        for path in sorted(needed):
            try:
                _hold(path, stack)
            except OSError as error:
                if not _is_out_of_reach(path.parent):
                    raise ToolError(
                        f"The sandbox cannot protect {path}, so the command did not run: "
                        f"{error.strerror}."
                    ) from None
        yield


def _hold(path: Path, stack: ExitStack) -> None:
    for _ in range(_LOCK_ATTEMPTS):
        created = False
        with suppress(FileExistsError):
            path.mkdir(PLACEHOLDER_MODE)
            created = True
        # Another process may remove it at any time until we have the lock.
        with suppress(FileNotFoundError), ExitStack() as attempt:
            if not created and not has_placeholder_mode(path):
                return
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            attempt.callback(os.close, descriptor)
            is_locked = try_lock(descriptor, shared=True)
            if is_locked and os.path.samestat(os.fstat(descriptor), path.lstat()):
                attempt.callback(_remove_if_unused, path, descriptor)
                stack.push(attempt.pop_all())
                return
        time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
    raise TimeoutError(0, "another process keeps it locked")


def _remove_if_unused(path: Path, descriptor: int) -> None:
    with suppress(OSError):  # It stays if the user has put something in it.
        if try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), path.lstat()):
            path.rmdir()


def _is_out_of_reach(directory: Path) -> bool:
    """Whether a command could not create anything in the directory either."""
    try:
        if os.statvfs(directory).f_flag & os.ST_RDONLY:
            return True
        return directory.stat().st_uid != os.getuid() and not os.access(directory, os.W_OK)
    except OSError:
        return False
