"""The directory of saved conversations: list, find, name, read, search and delete."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from agent_cli.errors import AgentError, UsageError
from agent_cli.messages import AssistantMessage, Message, ToolMessage, UserMessage
from agent_cli.storage import records
from agent_cli.system import paths
from agent_cli.system.locks import try_lock
from agent_cli.util.json_values import Json
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line

_SUFFIX = ".jsonl"
_NAME_SUFFIX = ".name"
_ID = re.compile("[0-9a-f]{8}")
_MAX_HEADER_BYTES = 16384
_MAX_NAME_CHARS = 60
_EXCERPT_CHARS = 100


@quick_dataclass
class Listing:
    """A saved conversation as a list shows it."""

    id: str
    updated: float
    title: str
    name: str | None
    directory: str | None
    """The directory in which it began, if that is known."""
    user: str | None = None
    match: str | None = None
    """The line that a search found."""


class _File(NamedTuple):
    updated: float
    id: str
    path: str


def directory() -> Path:
    """The directory that holds the conversations."""
    return paths.data_dir() / "conversations"


def path_of(conversation: str) -> Path:
    """The file of the conversation with this id."""
    return directory() / f"{conversation}{_SUFFIX}"


def results_of(conversation: str) -> Path:
    """The directory that holds the conversation's long tool results."""
    return paths.data_dir() / "results" / conversation


def files_of(conversation: str) -> Path:
    """The directory that holds the files which the conversation's tools returned."""
    return paths.data_dir() / "files" / conversation


def waiting_directory() -> Path:
    return paths.data_dir() / "approvals"


def waiting_files(conversation: str | None) -> list[Path]:
    """The files of the calls that wait in this conversation, or with None in any."""
    return list(waiting_directory().glob(f"{conversation or '*'}-*.json"))


def share_results(original: str, fork: str) -> None:
    """Give a fork hard links to the original's long results, so that either can be deleted."""
    import shutil

    with suppress(OSError):  # Most conversations have none.
        shutil.copytree(
            results_of(original), results_of(fork), copy_function=os.link, dirs_exist_ok=True
        )


def listings(limit: int | None = None) -> list[Listing]:
    """The saved conversations, newest first."""
    return list(islice(_listings(), limit))


def find(wanted: str | None) -> str:
    """The id of the conversation with this name or id prefix, or for None that of the latest.

    A name that several runs have been given means the one that got it last.
    """
    if wanted is None:
        for file in _newest_files():
            return file.id
        raise UsageError("There is no saved conversation. Start one first.")
    if not wanted:
        raise UsageError("The conversation's id is empty. `agent conversations` lists them.")
    if _ID.fullmatch(wanted) and path_of(wanted).is_file():
        return wanted
    if named := ids_named(wanted):
        return max(named, key=lambda each: _name_file(each).stat().st_mtime_ns)
    found = [file.id for file in _newest_files() if file.id.startswith(wanted.lower())]
    if len(found) != 1:
        subject = "More than one conversation" if found else "No conversation"
        raise UsageError(
            f"{subject} has the id or name '{wanted}'. `agent conversations` lists them."
        )
    return found[0]


def latest_in(place: str, holds: Callable[[Path], bool], *, or_unplaced: bool = False) -> str:
    """The id of the latest conversation that began in a directory which the place holds.

    With `or_unplaced`, failing that, it is the latest whose directory is not known.
    """
    unplaced = None
    for file in _newest_files():
        began_in = _read_header(file.path).get("directory")
        if not isinstance(began_in, str):
            unplaced = unplaced or file.id
        elif holds(Path(began_in)):
            return file.id
    if unplaced and or_unplaced:
        return unplaced
    raise UsageError(
        f"There is no saved conversation from {place} to continue. "
        "Start one, or resume one of those that `agent conversations` lists."
    )


def check_name(name: str, conversation: str | None, *, may_share: bool = False) -> None:
    """Raise UsageError if the name is not valid, or if another conversation has it."""
    if not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME_CHARS):
        raise UsageError(f"Give a name of one line, with 1 to {_MAX_NAME_CHARS} characters.")
    holders = [] if may_share else ids_named(name)
    if holders and conversation not in holders:
        raise UsageError(f"The conversation {holders[0]} is named '{name}'. Choose another name.")


def save_name(conversation: str, name: str) -> None:
    """Save the name in a file of its own, so that a listing need not read a whole conversation."""
    try:
        paths.write_privately(_name_file(conversation), name.strip())
    except OSError as error:
        raise AgentError(f"Cannot save the name in {directory()}: {error.strerror}.") from None


def read(conversation: str) -> records.Contents:
    """Read and parse the conversation with this id."""
    try:
        return records.read(path_of(conversation).read_bytes(), conversation)
    except OSError as error:
        raise UsageError(f"Cannot read {path_of(conversation)}: {error.strerror}.") from None


def search(words: list[str]) -> list[Listing]:
    """The conversations that hold all the words, in any letter case."""
    wanted = [word.casefold() for word in words]
    found = []
    for listing in _listings():
        with suppress(OSError, UsageError):
            line = _best_line(listing, wanted)
            if line is not None:
                found.append(replace(listing, match=_excerpt(line, wanted)))
    return found


def delete(conversation: str) -> None:
    """Delete the conversation and all that holds its text, unless it is open."""
    import shutil

    from agent_cli.storage import history

    path = path_of(conversation)
    try:
        with path.open("rb") as file:
            if not try_lock(file):
                raise AgentError(
                    f"The conversation {conversation} is open elsewhere. Close it first."
                )
            for waiting in waiting_files(conversation):
                waiting.unlink(missing_ok=True)
            for kept in (results_of(conversation), files_of(conversation)):
                with suppress(FileNotFoundError):
                    shutil.rmtree(kept)
            history.forget(conversation, _prompts_in(file.read(), conversation))
            _name_file(conversation).unlink(missing_ok=True)
            path.unlink()
    except OSError as error:
        raise AgentError(f"Cannot delete {error.filename}: {error.strerror}.") from None


def _prompts_in(data: bytes, conversation: str) -> list[str]:
    """All that the user said, in turns that were undone too."""
    with suppress(UsageError):
        return [each.own_text for each, _ in records.read(data, conversation).each(UserMessage)]
    return []


def _name_file(conversation: str) -> Path:
    return directory() / f"{conversation}{_NAME_SUFFIX}"


def _best_line(listing: Listing, words: list[str]) -> str | None:
    """The line with the most of the words, or None unless the conversation has them all."""
    data = path_of(listing.id).read_bytes()
    name = listing.name or ""
    # The raw text rules most files out without parsing. Only letters and digits are never escaped.
    pieces = re.findall("[a-z0-9]+", " ".join(word for word in words if word.isascii()))
    if _count_found(name + data.decode(errors="replace"), pieces) < len(pieces):
        return None
    lines = []
    for message in records.read(data, listing.id).conversation.messages:
        for text in _searchable_texts(message):
            lines += text.split("\n")
    lines.append(name)
    if _count_found("\n".join(lines), words) < len(words):
        return None
    return max(lines, key=lambda line: _count_found(line, words))


def _searchable_texts(message: Message) -> Iterator[str]:
    if isinstance(message, ToolMessage):
        yield _plain_text(message.value)
        return
    yield message.text
    if isinstance(message, AssistantMessage):
        for call in message.calls:
            yield f"{call.name} {_plain_text(call.parsed)}"


def _plain_text(value: object) -> str:
    """A JSON value without quotes, brackets and escapes."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_plain_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_plain_text, value))
    return str(value)


def _count_found(text: str, words: list[str]) -> int:
    folded = text.casefold()
    return sum(word in folded for word in words)


def _excerpt(line: str, words: list[str]) -> str:
    """The part of the line around the first of the words."""
    folded = line.casefold()
    first_match = min((folded.index(word) for word in words if word in folded), default=0)
    start = first_match - _EXCERPT_CHARS // 3
    if start <= 0 or len(line) <= _EXCERPT_CHARS:
        return one_line(line, _EXCERPT_CHARS)
    return "…" + one_line(line[start:], _EXCERPT_CHARS)


def _listings() -> Iterator[Listing]:
    """Yield the conversations, newest first. Only the first line of each file is read."""
    names = _names_by_id()
    for file in _newest_files():
        header = _read_header(file.path)
        title = str(header.get("title", "(damaged)"))
        name = names.get(file.id)
        yield Listing(
            file.id, file.updated, title, name, header.get("directory"), header.get("user")
        )


def ids_named(name: str) -> list[str]:
    wanted = name.strip().casefold()
    return [id for id, known in _names_by_id().items() if known.casefold() == wanted]


def _names_by_id() -> dict[str, str]:
    names = {}
    with suppress(OSError):
        for file in directory().glob(f"*{_NAME_SUFFIX}"):
            if path_of(file.stem).exists():
                names[file.stem] = file.read_text("utf-8-sig", "replace").strip()
    return names


def _newest_files() -> list[_File]:
    files = []
    with suppress(OSError), os.scandir(directory()) as entries:
        for entry in entries:
            if not entry.name.endswith(_SUFFIX):
                continue
            with suppress(FileNotFoundError):
                status = entry.stat()
                if status.st_size:  # A full disk leaves an empty file.
                    conversation = entry.name.removesuffix(_SUFFIX)
                    files.append(_File(status.st_mtime, conversation, entry.path))
    return sorted(files, reverse=True)


def _read_header(path: str) -> Json:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - Making a Path would double the cost.
            return records.read_header(file.readline(_MAX_HEADER_BYTES))
    except OSError:
        return {"title": "(unreadable)"}
