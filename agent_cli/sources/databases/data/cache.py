"""Keeps each loaded file in a database of its own, so that a query sees only those it may read."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from agent_cli import __version__
from agent_cli.sources.databases.data.tables import Column, LoadedFile, Table
from agent_cli.system import paths

_LOADER_VERSION = 3
"""Raise it when a file would load differently."""
_UNUSED_SECONDS = 30 * 24 * 60 * 60
_ABANDONED_SECONDS = 24 * 60 * 60
_SECOND = 1_000_000_000


class CacheEntry:
    """The cache of one state of one file. Nothing in it changes once it is written."""

    def __init__(self, file: Path) -> None:
        """Raises OSError."""
        self.file = file
        self._status = file.stat()
        self.size = self._status.st_size
        self._prefix = _digest(os.fsencode(file))
        name = f"{self._prefix}-{_digest(repr(_state(self._status)).encode())}"
        self.database = paths.data_dir().absolute() / "tables" / f"{name}.duckdb"
        self._manifest = self.database.with_suffix(".json")

    def read(self) -> LoadedFile | None:
        try:
            stored = json.loads(self._manifest.read_bytes())["loaded"]
            tables = [
                Table(**table | {"columns": [Column(**column) for column in table["columns"]]})
                for table in stored["tables"]
            ]
            os.utime(self._manifest)
            return LoadedFile(**stored | {"tables": tables})
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def seconds_until_settled(self) -> float:
        """A file that has just been written could change again and keep its timestamps."""
        is_coarse = self._status.st_mtime_ns % _SECOND == 0
        resolution = 2 if is_coarse else 0.02
        return min(max(self._status.st_ctime + resolution - time.time(), 0), resolution)

    def is_current(self) -> bool:
        return _state(self.file.stat()) == _state(self._status)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Where to build the database, in a directory of its own."""
        self.database.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(
            prefix="draft-", dir=self.database.parent, ignore_cleanup_errors=True
        ) as directory:
            yield Path(directory, "draft.duckdb")

    def save(self, loaded: LoadedFile, draft: Path) -> None:
        for earlier in self.database.parent.glob(f"{self._prefix}-*"):
            if earlier.stem != self.database.stem:
                earlier.unlink(missing_ok=True)
        if loaded.tables:
            draft.chmod(0o600)
            draft.replace(self.database)
        manifest = {"file": str(self.file), "loaded": asdict(loaded)}
        paths.write_privately(self._manifest, json.dumps(manifest))


def forget(database: Path) -> None:
    database.with_suffix(".json").unlink(missing_ok=True)
    database.unlink(missing_ok=True)


def prune() -> None:
    """Remove the copies of files that are gone or long unused, and the drafts of killed runs."""
    directory = paths.data_dir() / "tables"
    for manifest in directory.glob("*.json"):
        with suppress(OSError, ValueError, KeyError):
            is_gone = not Path(json.loads(manifest.read_bytes())["file"]).exists()
            if is_gone or _age(manifest) > _UNUSED_SECONDS:
                forget(manifest.with_suffix(".duckdb"))
    for draft in directory.glob("draft-*"):
        with suppress(OSError):
            if _age(draft) > _ABANDONED_SECONDS:
                shutil.rmtree(draft)


def _state(status: os.stat_result) -> tuple[object, ...]:
    # The change time also tells of a copy that kept its modification time.
    times = status.st_mtime_ns, status.st_ctime_ns
    return __version__, _LOADER_VERSION, status.st_ino, status.st_size, *times


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
