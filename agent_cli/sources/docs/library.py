"""A directory and its index: take the index's lock, bring it up to date, and query it."""

import asyncio
import hashlib
import os
import sqlite3
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager
from copy import copy
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from agent_cli.errors import ToolError
from agent_cli.files.atomic import open_real
from agent_cli.files.decoding import language_of
from agent_cli.files.documents import MAX_DOCUMENT_BYTES, DocumentError, is_html, read_document
from agent_cli.files.documents.formats import DOCUMENT_SUFFIXES
from agent_cli.files.secret_files import holds_private_key
from agent_cli.sources.docs.directory import Listing, fingerprint_to_store, list_files
from agent_cli.sources.docs.index import Content, Index, IndexVersionError, Match, needs_rebuild
from agent_cli.sources.docs.passages import passages_of
from agent_cli.system import locks, paths, threads
from agent_cli.system.environment import Environment
from agent_cli.tooling.context import ShowProgress
from agent_cli.util.quick_dataclass import quick_dataclass

T = TypeVar("T")

MAX_PASSAGES = 8
CANDIDATES = 100
"""How many passages the ranking by words and the ranking by meaning each put forward."""
COMMIT_SECONDS = 1.0
"""How much work is lost, at most, if the process is killed."""
MAX_STALLED_SECONDS = 120
"""How long to wait for a process that holds the index and does not write to it."""

_WEIGHT_OF_WORDS = 0.3
_LOCK_POLL_SECONDS = 0.02
_READ_AHEAD = 3
"""It leaves one of the reader's workers for other calls."""


@quick_dataclass
class Findings:
    """What a search found. Files are named by their paths from the directory."""

    matches: list[Match]
    files_searched: int
    files_withheld: int
    """The hidden, secret and denied ones. Both counts are made only if nothing matches."""
    unreadable: dict[str, str]
    """The cause for each file. Pictures come last."""


def index_path(root: Path) -> Path:
    """Where a directory's index is kept.

    It holds the documents' text, so it is in the data directory, which the sandbox hides.
    """
    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    return paths.data_dir() / "document-indexes" / f"{digest}.sqlite"


class Library:
    """The documents below the real path `root`, as one call may read them.

    Its methods block, so they go through `run`.
    """

    def __init__(
        self,
        root: Path,
        environment: Environment,
        may_read: Callable[[Path], bool],
        show_progress: ShowProgress,
    ) -> None:
        self._cancelled = threading.Event()
        self.path = index_path(root)
        self.may_read = cache(lambda name: may_read(root / name))
        """Another run, with other rules, may have indexed a file that this one may not read."""
        self.show_progress = show_progress
        self._root = root
        self._environment = environment

    def for_background(self) -> "Library":
        """A copy that shows nothing, and is not cancelled with this call."""
        other = copy(self)
        other.show_progress = lambda *_, **__: None
        other._cancelled = threading.Event()
        return other

    async def run(self, work: Callable[[], T]) -> T:
        """Run blocking work on a thread. If cancelled, it gets a moment to commit what it has."""
        worker = asyncio.create_task(threads.in_thread(work))
        try:
            await asyncio.wait([worker])
            return worker.result()
        except CancelledError:
            self._cancelled.set()
            await asyncio.wait([worker], timeout=threads.SECONDS_TO_STOP)
            raise
        finally:
            worker.cancel()  # On a finished task, this silences an exception that nobody wants.

    def update(self) -> None:
        self.with_index(self._update)

    def search(self, query: str, by_meaning: Mapping[str, float]) -> Findings:
        """`by_meaning` has the scores of the passages that are nearest, by their digests."""
        return self.with_index(lambda index: self._search(index, query, by_meaning))

    def with_index(self, work: Callable[[Index], T]) -> T:
        """Do the work while no one else uses the index. A damaged index is begun again."""
        try:
            with self._locked():
                try:
                    return self._commit_after(work)
                except (sqlite3.DatabaseError, IndexVersionError) as error:
                    if not needs_rebuild(error):
                        raise
                self.path.unlink()
                return self._commit_after(work)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ToolError(
                f"Cannot keep the index of the documents: {cause}. "
                "Check the free space and the permissions of agent's data directory."
            ) from None

    def _commit_after(self, work: Callable[[Index], T]) -> T:
        with closing(Index(self.path)) as index:
            outcome = work(index)
            index.commit()
            return outcome

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other processes and threads from the index, so that no file is read twice."""
        self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        lock_path = self.path.with_suffix(".lock")
        lock_path.touch(mode=0o600)
        with lock_path.open("ab") as lock_file:
            started = time.time()
            while not locks.try_lock(lock_file):
                if self._cancelled.wait(_LOCK_POLL_SECONDS):
                    raise CancelledError
                if time.time() - max(started, _last_write(self.path)) > MAX_STALLED_SECONDS:
                    raise ToolError(
                        "Another process holds the index of the documents, and is not working on "
                        "it. It may be suspended: resume it or end it."
                    )
                self.show_progress("Waiting for another search", 0)
            yield

    def _search(self, index: Index, query: str, by_meaning: Mapping[str, float]) -> Findings:
        listing = self._update(index)
        matches = [index.match(each, query) for each in self._best(index, query, by_meaning)]
        problems = index.problems() | listing.problems
        names = sorted(filter(self.may_read, problems), key=_pictures_last)
        # Asking the rules about every file is slow.
        counted = () if matches else listing.files.keys() - problems
        searched = sum(map(self.may_read, counted))
        withheld = listing.withheld + len(counted) - searched
        return Findings(matches, searched, withheld, {name: problems[name] for name in names})

    def _best(self, index: Index, query: str, by_meaning: Mapping[str, float]) -> list[int]:
        ranked = index.ranked_by_words(query)
        readable = ((number, score) for number, name, score in ranked if self.may_read(name))
        by_words = dict(islice(readable, CANDIDATES if by_meaning else MAX_PASSAGES))
        if not by_meaning:
            return list(by_words)
        fused = {number: _WEIGHT_OF_WORDS * score for number, score in _scaled(by_words)}
        for digest, score in _scaled(by_meaning):
            for number, name in index.passages_with(digest):
                if self.may_read(name):
                    fused[number] = fused.get(number, 0) + (1 - _WEIGHT_OF_WORDS) * score
        return sorted(fused, key=fused.__getitem__, reverse=True)[:MAX_PASSAGES]

    def _update(self, index: Index) -> Listing:
        listing = list_files(self._root, self._environment)
        stored = index.fingerprints()
        removed = stored.keys() - listing.files.keys()
        for name in removed:
            index.remove(name)
        changed = [
            name
            for name, fingerprint in listing.files.items()
            if stored.get(name) != fingerprint and self.may_read(name)
        ]
        changed.sort()
        contents = self._read_all(changed, listing.files)
        last_commit = time.monotonic()
        for done, name in enumerate(changed):
            if self._cancelled.is_set():
                index.commit()
                raise CancelledError
            self.show_progress("Indexing", done, len(changed), "files")
            index.store(name, *next(contents))
            if time.monotonic() - last_commit >= COMMIT_SECONDS:
                index.commit()
                last_commit = time.monotonic()
        if changed or removed:
            index.remove_unused_vectors()
        if changed:
            self.show_progress("Indexing", len(changed), len(changed), "files")
        return listing

    def _read_all(
        self, names: list[str], fingerprints: Mapping[str, str]
    ) -> Iterator[tuple[str, Content]]:
        """In their order. Those that other processes parse are begun ahead of their turn."""
        parsed = (name for name in names if name.lower().endswith(DOCUMENT_SUFFIXES))
        begun: dict[str, Future[Callable[[], tuple[str, Content]]]] = {}
        for name in names:
            for coming in islice(parsed, _READ_AHEAD - len(begun)):
                begun[coming] = threads.start(partial(self._read, coming, fingerprints[coming]))
            if name in begun:
                yield begun.pop(name).result()()
            else:
                yield self._read(name, fingerprints[name])

    def _read(self, name: str, fingerprint: str) -> tuple[str, Content]:
        """The fingerprint to store and the file's content. An empty fingerprint means a retry."""
        path = self._root / name
        try:
            fingerprint = fingerprint_to_store(path, fingerprint)
            with open_real(path) as file:
                data = file.read(MAX_DOCUMENT_BYTES + 1)
            return fingerprint, _content(data, name)
        except DocumentError as error:
            return fingerprint, Content(problem=str(error))
        except OSError as error:
            return "", Content(problem=f"{name} cannot be opened: {error.strerror}.")


def _content(data: bytes, name: str) -> Content:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise DocumentError(f"{name} has over {MAX_DOCUMENT_BYTES:,} bytes. Split it first.")
    if holds_private_key(data):
        raise DocumentError(f"{name} holds a private key, so it is not searched.")
    document = read_document(data, name, render_html=is_html(name))
    if document.is_scan:
        raise DocumentError(f"{name} has no text, so it may be a scan. Run OCR on it first.")
    # The notes of pages say which have no text, which matters most when nothing is found.
    notes = " ".join(document.notes)
    problem, note = (notes, "") if document.page_starts else ("", notes)
    return Content(passages_of(document, name), language_of(document.text) or "en", problem, note)


def _scaled(scores: Mapping[T, float]) -> list[tuple[T, float]]:
    """The scores moved to between 0 and 1, so that two rankings can be added."""
    low = min(scores.values(), default=0)
    spread = max(scores.values(), default=0) - low
    return [(key, (score - low) / spread if spread else 1) for key, score in scores.items()]


def _last_write(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


def _pictures_last(name: str) -> tuple[bool, str]:
    return name.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp")), name
