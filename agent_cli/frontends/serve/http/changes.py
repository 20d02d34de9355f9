"""Makes a change once: knows the requests whose turns changed something, and their repeats.

A request is written down before such a call runs, so its repeat is known after a crash too.
"""

import asyncio
import hmac
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_cli.core.hooks import Hook, PendingCall, RunCall
from agent_cli.errors import DeniedError, UsageError
from agent_cli.frontends.serve.http.completion import Answer
from agent_cli.frontends.serve.http.errors import HttpError
from agent_cli.messages import ToolMessage

_SECONDS_KEPT = 7 * 24 * 60 * 60
_ANSWERS_KEPT = 1000
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS changes (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, body BLOB, key BLOB
    );
    CREATE INDEX IF NOT EXISTS by_time ON changes (time);
    CREATE INDEX IF NOT EXISTS by_body ON changes (body);
    CREATE INDEX IF NOT EXISTS by_key ON changes (key) WHERE key IS NOT NULL;
"""


@dataclass(frozen=True)
class Fingerprint:
    """What tells whether a request repeats another. It holds digests, and no text."""

    body: bytes
    key: bytes | None = None
    is_retry: bool = False

    def repeats(self, earlier: "Fingerprint") -> bool:
        if self.key and earlier.key:
            return self.key == earlier.key
        return self.is_retry and self.body == earlier.body


@dataclass(eq=False)
class Attempt(Hook):
    """A request whose turn runs. As a hook, it sees the calls of scripts and subagents too."""

    fingerprint: Fingerprint
    log: "ChangeLog"
    id: int | None = None
    """Its row in the log, if it has one."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    _changing_calls: int = 0

    @property
    def has_changed(self) -> bool:
        """Whether a call that may change things has begun to run, or waits to."""
        return self._changing_calls > 0

    async def around_call(self, pending: PendingCall, proceed: RunCall) -> ToolMessage:
        tool = pending.tools.get(pending.call.name)
        if not tool or not tool.may_change:
            return await proceed(pending)
        if self.id is None:
            self.id = self.log.add(self.fingerprint)
        self._changing_calls += 1
        result = await proceed(pending)
        if result.status == "denied" or result.error_kind == "invalid_call":
            self._changing_calls -= 1
        return result


class ChangeLog:
    """The requests of the last week that changed something, and the latest ones' answers."""

    def __init__(self, path: Path | None, scope: str) -> None:
        """`scope` sets a server's requests apart from others'. With no path, nothing is saved."""
        self._scope = scope.encode(errors="surrogateescape")
        self._running: set[Attempt] = set()
        self._answers = OrderedDict[int, Answer | HttpError]()
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                path.touch(mode=0o600)
            self._database = sqlite3.connect(path or "", isolation_level=None)
            self._database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"Cannot use {path}: {error}. Fix it, or add --no-save.") from None

    def close(self) -> None:
        self._database.close()

    def fingerprint(self, headers: Mapping[str, str], body: bytes) -> Fingerprint:
        key = headers.get("idempotency-key", "").strip()
        retries = headers.get("x-stainless-retry-count", "").strip()
        return Fingerprint(
            self._digest(body),
            self._digest(key.encode()) if key else None,
            is_retry=bool(retries.lstrip("0")),
        )

    async def earlier_answer(self, request: Fingerprint) -> Answer | HttpError | None:
        """What a repeat gets in place of a turn, once the request that it repeats has ended."""
        if not (request.key or request.is_retry):
            return None
        while running := [each for each in self._running if request.repeats(each.fingerprint)]:
            await running[0].ended.wait()
        rows = self._database.execute(
            "SELECT id, body, key FROM changes WHERE (key = ? OR body = ?) AND time > ? "
            "ORDER BY id DESC",
            (request.key, request.body, time.time() - _SECONDS_KEPT),
        ).fetchall()
        for row_id, body, key in rows:
            if not request.repeats(Fingerprint(body, key)):
                continue
            if body != request.body:
                message = "This Idempotency-Key came with another body before. Use a new key."
                return HttpError(422, "idempotency_key_reused", message)
            answer = self._answers.get(row_id)
            is_stale = isinstance(answer, Answer) and not answer.is_current
            return answer if answer and not is_stale else _already_ran()
        return None

    @contextmanager
    def attempt(self, request: Fingerprint) -> Iterator[Attempt]:
        """While the block runs, the request's repeats wait."""
        attempt = Attempt(request, self)
        self._running.add(attempt)
        try:
            yield attempt
        finally:
            self._running.remove(attempt)
            attempt.ended.set()
            if attempt.id is not None and not attempt.has_changed:
                with suppress(sqlite3.Error):  # Its repeat is then refused, which is safe.
                    self._database.execute("DELETE FROM changes WHERE id = ?", (attempt.id,))

    def add(self, request: Fingerprint) -> int | None:
        """Write a request down. Raises DeniedError, so that no change goes unrecorded."""
        now = time.time()
        try:
            self._database.execute("DELETE FROM changes WHERE time < ?", (now - _SECONDS_KEPT,))
            row = (now, request.body, request.key)
            return self._database.execute(
                "INSERT INTO changes VALUES (NULL, ?, ?, ?)", row
            ).lastrowid
        except sqlite3.Error as error:
            message = f"The call did not run, since the server cannot record it: {error}."
            raise DeniedError(message) from None

    def keep(self, attempt: Attempt, answer: Answer | HttpError) -> None:
        """Keep the answer for the attempt's repeats, if it changed something."""
        if attempt.id is not None and attempt.has_changed:
            self._answers[attempt.id] = answer
            if len(self._answers) > _ANSWERS_KEPT:
                self._answers.popitem(last=False)

    def _digest(self, data: bytes) -> bytes:
        return hmac.digest(self._scope, data, "sha256")[:16]


def _already_ran() -> HttpError:
    return HttpError(
        422,
        "already_ran",
        "This repeats a request that may have changed things, so it does not run again. "
        "`agent conversations` on the server shows how that one ended.",
    )
