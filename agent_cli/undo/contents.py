"""The contents of a checkpoint store, each kept once, by its digest.

A small one is compressed in the table `contents`. A large one is a plain file in a directory beside
the store, and the table has only its size: compressing it would take ten times as long.
"""

import os
import shutil
import sqlite3
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from agent_cli.system.copying import copy_content
from agent_cli.undo import worktree
from agent_cli.undo.worktree import FileState

MAX_PACKED_BYTES = 256_000
MAX_COPIED_BYTES = 1_000_000_000
"""The largest file that is copied, unless a scan has found room for more."""
SPARE_DISK_BYTES = 500_000_000


class Contents:
    """The contents, within one transaction of the store."""

    def __init__(self, directory: Path, database: sqlite3.Connection) -> None:
        self.directory = directory
        self.max_file_bytes: float = MAX_COPIED_BYTES
        self._execute = database.execute

    def save(self, path: bytes, info: os.stat_result | None) -> FileState:
        """Store a path's content if it can be read and is not too large, and return its state."""
        if info is None:
            return FileState()
        if stat.S_ISREG(info.st_mode) and info.st_size > MAX_PACKED_BYTES:
            return self._save_large(path, info)
        state, content = worktree.read(path, info)
        if content is not None and not self.has(state):
            self._add(state, zlib.compress(content, 1))
        return state

    def has(self, state: FileState) -> bool:
        """Whether this state can be restored."""
        if not state.exists:
            return True
        query = "SELECT typeof(packed) FROM contents WHERE digest = ?"
        row = self._execute(query, (state.digest,)).fetchone()
        return row is not None and (row[0] != "integer" or self._file(state).is_file())

    def source(self, state: FileState) -> bytes | Path:
        """The content, or the file that holds it."""
        rows = self._execute("SELECT packed FROM contents WHERE digest = ?", (state.digest,))
        (packed,) = rows.fetchone() or (zlib.compress(b""),)
        return self._file(state) if isinstance(packed, int) else zlib.decompress(packed)

    def load(self, state: FileState) -> bytes | None:
        """The content, or None if it was not stored or is too large to hold in memory."""
        if not self.has(state):
            return None
        source = self.source(state)
        if isinstance(source, bytes):
            return source
        return source.read_bytes() if source.stat().st_size <= worktree.MAX_LOADED_BYTES else None

    def has_room(self, size: int) -> bool:
        """Whether this much more can be stored, and the disk is not nearly full afterwards."""
        return shutil.disk_usage(self.directory.parent).free >= size + min(size, SPARE_DISK_BYTES)

    def remove_unlisted_files(self) -> None:
        """Remove the files of dropped contents, and those of a transaction that was cut off."""
        rows = self._execute("SELECT digest FROM contents WHERE typeof(packed) = 'integer'")
        listed = {digest.hex() for (digest,) in rows}
        for file in self.directory.glob("*"):
            if file.name not in listed:
                file.unlink(missing_ok=True)

    def _save_large(self, path: bytes, info: os.stat_result) -> FileState:
        if info.st_size > self.max_file_bytes:
            return worktree.unread_state(info)
        state = worktree.hashed_state(path, info)
        if self.has(state) or not self.has_room(info.st_size):
            return state
        self.directory.mkdir(mode=0o700, exist_ok=True)
        copy = self.directory / "unfinished"
        with suppress(FileNotFoundError, PermissionError), worktree.open_file(path) as source:
            with copy.open("wb") as target:
                copy_content(source, target)
            if worktree.stamp(os.fstat(source.fileno())) != worktree.stamp(info):
                with copy.open("rb") as written:  # It has changed since it was hashed.
                    state = FileState(info.st_mode, worktree.digest_of(written))
            self._add(state, copy.replace(self._file(state)).stat().st_size)
        return state

    def _add(self, state: FileState, packed: bytes | int) -> None:
        self._execute("REPLACE INTO contents VALUES (?, ?)", (state.digest, packed))

    def _file(self, state: FileState) -> Path:
        return self.directory / state.digest.hex()
