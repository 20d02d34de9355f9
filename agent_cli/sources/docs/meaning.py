"""Search by meaning: embeds passages in the background, and ranks them by their vectors."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice

import numpy as np

from agent_cli.errors import AgentError
from agent_cli.llm.embeddings import Embedder, Vector
from agent_cli.sources.docs.index import Index
from agent_cli.sources.docs.library import CANDIDATES, Library
from agent_cli.system import locks
from agent_cli.system.threads import in_thread
from agent_cli.tooling.context import CallContext
from agent_cli.util.json_values import Json

MAX_WAIT_SECONDS = 30
"""How long a search waits for the passages to be embedded, before words answer alone."""

_MAX_QUERY_CHARACTERS = 1200
_PASSAGES_IN_MEMORY = 4096
_POLL_SECONDS = 0.25


class Meaning:
    """The embedding of one directory, which goes on between searches until it is closed."""

    def __init__(self, label: str, warn: Callable[[str], None]) -> None:
        self._label = label
        self._warn = warn
        self._job: _Job | None = None

    async def aclose(self) -> None:
        if self._job:
            await self._job.stop()

    async def rank(
        self, query: str, library: Library, embedder: Embedder, call: CallContext
    ) -> tuple[dict[str, float], str]:
        """The scores of the nearest passages by their digests, or none and the reason why."""

        async def compute() -> Json:
            try:
                return {"scores": await self._scores(query, library, embedder, call)}
            except AgentError as error:
                self._warn(f"{self._label} is searched by words alone. {error}")
                return {"shortfall": "Only words were matched, not meanings: embedding failed."}
            except TimeoutError:
                return {"shortfall": "Only words were matched: embedding is still under way."}

        outcome = await embedder.recorded(f"{self._label} {query}", compute)
        return outcome.get("scores", {}), outcome.get("shortfall", "")

    async def _scores(
        self, query: str, library: Library, embedder: Embedder, call: CallContext
    ) -> dict[str, float]:
        await library.run(library.update)
        model = await embedder.identity()
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        # A job that is running may have another model, or the rules of another call.
        while (await library.run(partial(_unembedded, library, model, 0)))[1]:
            if not self._job or self._job.is_done:
                self._job = _Job(library, embedder, call)
            await self._job.wait(library, deadline)
        (vector,) = await _embed(embedder, [query[:_MAX_QUERY_CHARACTERS]], call)
        nearest = partial(_nearest, library, model, vector)
        scores = await library.run(lambda: library.with_index(nearest))
        if scores is None:
            raise AgentError(f"{model} now gives vectors of another size, so it embeds anew.")
        return scores


class _Job:
    """Embeds what a call may read, within that call's budget. Each batch is stored as it comes."""

    def __init__(self, library: Library, embedder: Embedder, call: CallContext) -> None:
        self._done = 0
        self._total = 0
        self._task = asyncio.create_task(self._run(library.for_background(), embedder, call))
        # Nobody may be waiting when it fails. The next search then tries again.
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())

    @property
    def is_done(self) -> bool:
        return self._task.done()

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def wait(self, library: Library, deadline: float) -> None:
        """Show the progress until it ends. Raises its error, or TimeoutError at the deadline."""
        while not self._task.done() and time.monotonic() < deadline:
            await asyncio.wait([self._task], timeout=_POLL_SECONDS)
            library.show_progress("Embedding", self._done, self._total or None, "passages")
        if not self._task.done():
            raise TimeoutError
        self._task.result()

    async def _run(self, library: Library, embedder: Embedder, call: CallContext) -> None:
        model = await embedder.identity()
        async with _only_embedder_of(library):
            while True:
                texts, left = await library.run(
                    partial(_unembedded, library, model, _PASSAGES_IN_MEMORY)
                )
                self._total = self._done + left
                if not texts:
                    return
                while texts:
                    vectors = await _embed(embedder, list(texts.values()), call)
                    batch = dict(zip(list(texts), map(_packed, vectors), strict=False))
                    await in_thread(partial(_store, library, model, batch))
                    self._done += len(batch)
                    texts = dict(islice(texts.items(), len(batch), None))


@asynccontextmanager
async def _only_embedder_of(library: Library) -> AsyncIterator[None]:
    """Wait for any other process that embeds this directory, so that nothing is paid for twice."""
    path = library.path.with_suffix(".embedding")
    path.touch(mode=0o600)
    with path.open("ab") as lock_file:
        while not locks.try_lock(lock_file):
            await asyncio.sleep(_POLL_SECONDS)
        yield


async def _embed(embedder: Embedder, texts: list[str], call: CallContext) -> list[Vector]:
    call.check_budget()
    vectors, usage = await embedder.embed_some(texts)
    call.spend(embedder.model, usage)
    return vectors


def _unembedded(library: Library, model: str, limit: int) -> tuple[dict[str, str], int]:
    """Some texts that have no vector, by their digests, and how many such passages there are."""

    def select(index: Index) -> tuple[dict[str, str], int]:
        ids = [number for number, name in index.without_vector(model) if library.may_read(name)]
        return dict(map(index.text_to_embed, ids[:limit])), len(ids)

    return library.with_index(select)


def _store(library: Library, model: str, vectors: dict[str, bytes]) -> None:
    library.with_index(lambda index: index.store_vectors(model, vectors))


def _packed(vector: Vector) -> bytes:
    """At a length of one, so that a dot product is the cosine."""
    values = np.nan_to_num(np.array(vector, dtype="<f4"))
    return bytes((values / (np.linalg.norm(values) or 1)).astype("<f4").tobytes())


def _nearest(library: Library, model: str, query: Vector, index: Index) -> dict[str, float] | None:
    """None if the stored vectors cannot be compared with the query's. They are then dropped."""
    packed = _packed(query)
    wanted = np.frombuffer(packed, "<f4")
    readable = (row for row in index.vectors(model) if library.may_read(row[1]))
    best: list[tuple[float, str]] = []
    while rows := list(islice(readable, _PASSAGES_IN_MEMORY)):
        digests, _, vectors = zip(*rows, strict=True)
        if set(map(len, vectors)) != {len(packed)}:
            index.forget_vectors(model)
            return None
        scores = np.frombuffer(b"".join(vectors), "<f4").reshape(len(rows), -1) @ wanted
        best = heapq.nlargest(CANDIDATES, {*best, *zip(scores.tolist(), digests, strict=True)})
    return {digest: round(score, 5) for score, digest in best}
