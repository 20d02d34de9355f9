"""One search of a directory: take the index's lock, bring the index up to date, and query it."""

import hashlib
import os
import sqlite3
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path

from agent_cli.config import paths
from agent_cli.errors import ToolError
from agent_cli.files.documents import DocumentError
from agent_cli.sources.docs.directory import Listing, fingerprint_to_store, list_files
from agent_cli.sources.docs.index import Index, IndexVersionError, Match, needs_rebuild
from agent_cli.sources.docs.reading import Document, read_document
from agent_cli.system import locks
from agent_cli.util.quick_dataclass import quick_dataclass

MAX_PASSAGES = 8
COMMIT_SECONDS = 1.0
"""How much work is lost, at most, if the process is killed."""
MAX_STALLED_SECONDS = 120
"""How long to wait for a process that holds the index and does not write to it."""

_LOCK_POLL_SECONDS = 0.02
_REDRAW_SECONDS = 0.25
_BAR_WIDTH = 20


@quick_dataclass
class Findings:
    """What a search found. Files are named by their paths from the directory."""

    matches: list[Match]
    files_searched: int
    unreadable: dict[str, str]
    """The cause for each file. PDFs and Word documents come first."""


def index_path(root: Path) -> Path:
    """Where a directory's index is kept.

    It holds the documents' text, so it is in the data directory, which the sandbox hides.
    """
    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    return paths.data_dir() / "document-indexes" / f"{digest}.sqlite"


class Search:
    """Searches the directory `root`, which is a real path. It blocks, until `cancelled` is set."""

    def __init__(
        self,
        root: Path,
        may_read: Callable[[Path], bool],
        show_output: Callable[[str], None],
        cancelled: threading.Event,
    ) -> None:
        self._root = root
        self._path = index_path(root)
        self._may_read = cache(lambda name: may_read(root / name))
        self._status = _StatusLine(show_output)
        self._cancelled = cancelled

    def run(self, query: str) -> Findings:
        try:
            with self._locked():
                try:
                    return self._update_and_query(query)
                except (sqlite3.DatabaseError, IndexVersionError) as error:
                    if not needs_rebuild(error):
                        raise
                self._path.unlink()
                return self._update_and_query(query)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ToolError(
                f"Cannot keep the index at {self._path}: {cause}. "
                "Check the free space and the permissions there."
            ) from None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other processes and threads from the index, so that no file is read twice."""
        self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        lock_path = self._path.with_suffix(".lock")
        lock_path.touch(mode=0o600)
        with lock_path.open("ab") as lock_file:
            started = time.time()
            while not locks.try_lock(lock_file):
                if self._cancelled.wait(_LOCK_POLL_SECONDS):
                    raise CancelledError
                if time.time() - max(started, _last_write(self._path)) > MAX_STALLED_SECONDS:
                    raise ToolError(
                        f"Another process holds the index of {self._root}, and is not working on "
                        "it. It may be suspended: resume it or end it."
                    )
                self._status.show("Waiting for another search to update the index")
            yield

    def _update_and_query(self, query: str) -> Findings:
        listing = list_files(self._root)
        with closing(Index(self._path)) as index:
            self._update(index, listing)
            # Another run, with other rules, may have indexed a file that this one may not read.
            matches = list(islice(index.search(query, self._may_read), MAX_PASSAGES))
            problems = index.problems() | listing.problems
        names = sorted(filter(self._may_read, problems), key=_documents_first)
        # The count is shown only without matches, and asking the rules about every file is slow.
        searched = 0 if matches else sum(map(self._may_read, listing.files.keys() - problems))
        return Findings(matches, searched, {name: problems[name] for name in names})

    def _update(self, index: Index, listing: Listing) -> None:
        stored = index.fingerprints()
        for name in stored.keys() - listing.files.keys():
            index.remove(name)
        changed = [
            name
            for name, fingerprint in sorted(listing.files.items())
            if stored.get(name) != fingerprint and self._may_read(name)
        ]
        last_commit = time.monotonic()
        for done, name in enumerate(changed):
            if self._cancelled.is_set():
                index.commit()
                raise CancelledError
            self._status.show(_progress_bar(done, len(changed)))
            index.store(name, *self._read(name, listing.files[name]))
            if time.monotonic() - last_commit >= COMMIT_SECONDS:
                index.commit()
                last_commit = time.monotonic()
        index.commit()
        if changed:
            self._status.finish(_progress_bar(len(changed), len(changed)))

    def _read(self, name: str, fingerprint: str) -> tuple[str, Document]:
        """The fingerprint to store and the file's content. An empty fingerprint means a retry."""
        path = self._root / name
        try:
            fingerprint = fingerprint_to_store(path, fingerprint)
            return fingerprint, read_document(path)
        except DocumentError as error:
            return fingerprint, Document([], problem=str(error))
        except OSError as error:
            return "", Document([], problem=f"It cannot be opened: {error.strerror}.")


class _StatusLine:
    """A line that is redrawn a few times a second. Work that is over sooner shows nothing."""

    def __init__(self, show_output: Callable[[str], None]) -> None:
        self._show_output = show_output
        self._last_drawn = time.monotonic()
        self._text = ""

    def show(self, text: str) -> None:
        if text != self._text and time.monotonic() - self._last_drawn >= _REDRAW_SECONDS:
            self._show_output(f"\r{text.ljust(len(self._text))}")
            self._text = text
            self._last_drawn = time.monotonic()

    def finish(self, text: str) -> None:
        if self._text:
            self._show_output(f"\r{text.ljust(len(self._text))}\n")


def _progress_bar(done: int, total: int) -> str:
    bar = ("█" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "░")
    return f"Indexing {bar} {done:,} of {total:,} files"


def _last_write(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


def _documents_first(name: str) -> tuple[bool, str]:
    return not name.lower().endswith((".pdf", ".docx")), name
