"""Brings the caches of files up to date, in a worker process, and shows how far it has come."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agent_cli.process.worker import MemoryLimitError, Worker, WorkerError
from agent_cli.sources.databases.data import cache
from agent_cli.sources.databases.data.cache import CacheEntry
from agent_cli.sources.databases.data.tables import MAX_MEMORY, LoadedFile
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import ShowProgress
from agent_cli.util.text import one_line

_LOAD = "agent_cli.sources.databases.data.loading.worker:load_file"
_BASE_SECONDS = 120
_SECONDS_PER_MEGABYTE = 5
_MEGABYTE = 1_000_000


class Loaded(NamedTuple):
    database: Path
    about: LoadedFile


async def load_files(files: Mapping[str, Path], show_progress: ShowProgress) -> dict[str, Loaded]:
    """`files` gives real paths by name. One that cannot be read fails alone."""
    loaded, stale = await in_thread(lambda: _look_up(files))
    if stale:
        await in_thread(cache.prune)
        with Worker(max_memory=MAX_MEMORY) as worker:
            loader = _Loader(worker, show_progress, sum(each.size for each in stale.values()))
            for name, entry in stale.items():
                loaded[name] = Loaded(entry.database, await loader.load(name, entry))
    return {name: loaded[name] for name in files}


def _look_up(files: Mapping[str, Path]) -> tuple[dict[str, Loaded], dict[str, CacheEntry]]:
    loaded, stale = {}, {}
    for name, file in files.items():
        try:
            entry = CacheEntry(file)
        except OSError as error:
            loaded[name] = Loaded(file, LoadedFile(problem=f"{error.strerror}."))
            continue
        if about := entry.read():
            loaded[name] = Loaded(entry.database, about)
        else:
            stale[name] = entry
    return loaded, stale


class _Loader:
    def __init__(self, worker: Worker, show_progress: ShowProgress, total_bytes: int) -> None:
        self._worker = worker
        self._show_progress = show_progress
        self._total_bytes = total_bytes
        self._done_bytes = 0

    async def load(self, name: str, entry: CacheEntry) -> LoadedFile:
        """A failure that may pass, such as a full disk, is not cached."""
        try:
            return await self._load(name, entry)
        except OSError as error:
            return LoadedFile(problem=f"{error.strerror or error}.")
        except MemoryLimitError as error:
            return LoadedFile(problem=f"{error} Save it as CSV or Parquet, or split it.")
        except Exception as error:
            cause = str(error) if isinstance(error, WorkerError) else repr(error)
            return LoadedFile(problem=one_line(cause, 300))
        finally:
            self._done_bytes += entry.size

    async def _load(self, name: str, entry: CacheEntry) -> LoadedFile:
        furthest = 0.0
        unit, word = (_MEGABYTE, "MB") if self._total_bytes > 10 * _MEGABYTE else (1_000, "KB")

        def show(share: float) -> None:
            nonlocal furthest
            furthest = max(furthest, min(share, 1))
            done = self._done_bytes + furthest * entry.size
            self._show_progress(
                f"Loading {name}", int(done) // unit, self._total_bytes // unit, word
            )

        show(0)
        await asyncio.sleep(entry.seconds_until_settled())
        timeout = _BASE_SECONDS + _SECONDS_PER_MEGABYTE * entry.size // _MEGABYTE
        with entry.draft() as draft:
            suffix = Path(name).suffix.lower()
            about: LoadedFile = await self._worker.call(
                _LOAD, entry.file, suffix, draft, timeout=timeout, on_progress=show
            )
            if not entry.is_current():
                return LoadedFile(problem="It changed while it was read. Try again.")
            entry.save(about, draft)
        return about
