"""The usage log: a line for each request with its cost and no text, in a file for each month."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import date
from pathlib import Path

from agent_cli.errors import Warn
from agent_cli.events import Usage
from agent_cli.system import paths
from agent_cli.util.json_values import Json

_MONTH_LENGTH = len("2026-12")
_NOBODY = "(none)"


class UsageLog:
    """Appends the requests of one directory, with their agent and their user if they have one."""

    def __init__(
        self, warn: Warn, cwd: Path, *, agent: str | None = None, user: str | None = None
    ) -> None:
        self._warn = warn
        self._has_warned = False
        labels = {"directory": str(cwd), "agent": agent, "user": user}
        self._labels = {key: label for key, label in labels.items() if label is not None}

    def record(self, model: str, usage: Usage) -> None:
        """Log one request. A failure to write is a warning, given once."""
        day = time.strftime("%Y-%m-%d")
        line = json.dumps({"day": day, "model": model, **self._labels, **vars(usage)})
        try:
            _directory().mkdir(parents=True, exist_ok=True, mode=0o700)
            path = _directory() / f"{day[:_MONTH_LENGTH]}.jsonl"
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with os.fdopen(descriptor, "wb", buffering=0) as file:
                # One appending write never mixes with another process's. The newline comes
                # first, so that a line which a full disk cut off does not damage the next.
                file.write(f"\n{line}".encode())
        except OSError as error:
            if not self._has_warned:
                self._warn(f"Cannot record usage in {_directory()}: {error.strerror}.")
            self._has_warned = True


@dataclass
class Total:
    """The sum of a group of requests."""

    requests: int = 0
    unpriced_requests: int = 0
    usage: Usage = field(default_factory=Usage)
    known_cost: float = 0
    """Of the requests that have a price."""


def totals(by: str, since: date, until: date) -> dict[str, Total]:
    """Sum the requests by day, model, directory, agent or user. Both ends of the period count."""
    groups = defaultdict[str, Total](Total)
    for request in _requests(str(since), str(until)):
        request = {"agent": _NOBODY, "user": _NOBODY} | request
        with suppress(KeyError, TypeError):  # The line is damaged.
            usage = Usage(**{count.name: request.get(count.name) for count in fields(Usage)})
            total = groups[str(request[by])]
            total.usage += usage
            total.known_cost += usage.cost or 0
            total.requests += 1
            total.unpriced_requests += usage.cost is None
    return dict(sorted(groups.items()))


def _requests(since: str, until: str) -> Iterator[Json]:
    for path in _directory().glob("*.jsonl"):
        if not since[:_MONTH_LENGTH] <= path.stem <= until[:_MONTH_LENGTH]:
            continue
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError):
                    request = json.loads(line)
                    if since <= request["day"] <= until:
                        yield request


def _directory() -> Path:
    return paths.data_dir() / "usage"
