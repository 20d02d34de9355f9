"""Parses documents in other processes, under limits of time and memory, so that one fails alone."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from agent_cli.files.documents.document import MAX_MEMORY_BYTES, MAX_SECONDS, DocumentError

if TYPE_CHECKING:
    from agent_cli.process.worker import Worker

_MAX_WORKERS = 4
"""More than one, so that a slow document holds up no other caller's."""

_free = threading.Semaphore(_MAX_WORKERS)
_idle: list["Worker"] = []
"""They are kept, since starting one costs more than reading most documents."""


def in_worker(function: str, name: str, *arguments: object) -> Any:
    """Call "module:function" of this package for the named file. Raises DocumentError."""
    from agent_cli.process.worker import MemoryLimitError, TimeLimitError, WorkerError

    try:
        with _worker() as worker:
            return worker.call_blocking(
                f"{__package__}.{function}", *arguments, timeout=MAX_SECONDS
            )
    except DocumentError:
        raise
    except TimeLimitError:
        raise DocumentError(f"{name} takes over {MAX_SECONDS} s to read. Split it first.") from None
    except MemoryLimitError as error:
        raise DocumentError(f"{name} is too large to read. {error} Split it first.") from None
    except Exception as error:  # A parser's own fault says nothing about the file.
        cause = error if isinstance(error, WorkerError) else f"({error})"
        raise DocumentError(f"The reader failed on {name}. {cause} Export it anew.") from None


@contextmanager
def _worker() -> Iterator["Worker"]:
    from agent_cli.process.worker import Worker

    with _free:
        try:
            worker = _idle.pop()
        except IndexError:
            worker = Worker(max_memory=MAX_MEMORY_BYTES)
            atexit.register(worker.close)
        try:
            yield worker
        finally:
            _idle.append(worker)
