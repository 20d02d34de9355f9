"""The directory of saved conversations: list, find, read, search and delete."""

import fcntl
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent_cli.assistant.store import records
from agent_cli.config import paths
from agent_cli.errors import AgentError, UsageError

_SUFFIX = ".jsonl"


@dataclass(frozen=True)
class Listing:
    id: str
    updated: float
    title: str


def directory() -> Path:
    return paths.data_dir() / "conversations"


def path_of(name: str) -> Path:
    return directory() / f"{name}{_SUFFIX}"


def listings(limit: int | None = None) -> list[Listing]:
    """Newest first. Only each file's first line is read."""
    return [Listing(name, updated, _title(path)) for updated, name, path in _by_age()[:limit]]


def find(prefix: str | None) -> str:
    """The id that starts like this, or the latest."""
    if prefix == "":
        raise UsageError("The conversation's id is empty. `agent conversations` lists them.")
    names = [name for _, name, _ in _by_age() if name.startswith((prefix or "").lower())]
    if prefix is None and not names:
        raise UsageError("There is no saved conversation to continue. Start one first.")
    if prefix is not None and len(names) != 1:
        which = "More than one conversation" if names else "No conversation"
        raise UsageError(f"{which} has the id '{prefix}'. `agent conversations` lists them.")
    return names[0]


def read(name: str) -> records.Contents:
    try:
        return records.read(path_of(name).read_bytes(), name)
    except OSError as error:
        raise UsageError(f"Cannot read {path_of(name)}: {error.strerror}.") from None


def search(words: list[str]) -> list[Listing]:
    """The conversations in whose messages all the words occur, in any letter case."""
    wanted = [word.casefold() for word in words]
    spelled = [json.dumps(word, ensure_ascii=False)[1:-1] for word in wanted]
    found = []
    for listing in listings():
        with suppress(OSError, UsageError):
            data = path_of(listing.id).read_bytes()
            # The raw text rules most files out, without parsing them.
            if _has_all(data.decode(errors="replace"), spelled):
                messages = records.read(data, listing.id).conversation.messages
                said = (getattr(m, "text", "") or getattr(m, "content", "") for m in messages)
                found += [listing] if _has_all("\n".join(said), wanted) else []
    return found


def delete(name: str) -> None:
    try:
        with path_of(name).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path_of(name).unlink()
    except BlockingIOError:
        raise AgentError(f"The conversation {name} is open elsewhere. Close it first.") from None
    except OSError as error:
        raise AgentError(f"Cannot delete {path_of(name)}: {error.strerror}.") from None


def _has_all(text: str, words: list[str]) -> bool:
    folded = text.casefold()
    return all(word in folded for word in words)


def _by_age() -> list[tuple[float, str, str]]:
    found = []
    with suppress(OSError), os.scandir(directory()) as files:
        for file in files:
            if file.name.endswith(_SUFFIX):
                with suppress(FileNotFoundError):
                    if (facts := file.stat()).st_size:  # A full disk leaves an empty file.
                        found.append((facts.st_mtime, file.name.removesuffix(_SUFFIX), file.path))
    return sorted(found, reverse=True)


def _title(path: str) -> str:
    try:
        with open(path, "rb") as file:  # noqa: PTH123  Making a Path would double the cost.
            return str(records.read_header(file.readline(4096)).get("title", "(damaged)"))
    except OSError:
        return "(unreadable)"
