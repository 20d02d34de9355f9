"""What was typed in the chat, for Up and Ctrl-R. Each entry names its conversation.

The file has prompt-toolkit's format: a line that starts with `#`, and then the entry's lines, each
after a `+`.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from agent_cli.system import locks, paths
from agent_cli.util.secrets import redact

_ENTRY = re.compile(r"^#.*?(?: conversation=(\S*))?\n((?:\+.*\n)+)", re.MULTILINE)


class Entry(NamedTuple):
    text: str
    conversation: str | None
    """Its id. Empty if there was no conversation, and None if the file does not say."""


def load() -> list[Entry]:
    """The entries, oldest first. Raises OSError."""
    return [_entry(found) for found in _ENTRY.finditer(_read())]


def add(texts: Sequence[str], conversation: str) -> None:
    """Append entries, with keys masked. Raises OSError."""
    heading = f"\n# {datetime.now().astimezone():%F %T} conversation={conversation}\n"
    entries = [heading + "+" + redact(text).replace("\n", "\n+") + "\n" for text in texts]
    _file().parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    _file().touch(0o600)
    with _locked(), _file().open("ab") as file:
        file.write("".join(entries).encode(errors="replace"))


def forget(conversation: str, prompts: Sequence[str]) -> None:
    """Remove a conversation's entries. One that names none goes if it is in one of the prompts."""

    def unless_forgotten(found: re.Match[str]) -> str:
        entry = _entry(found)
        if entry.conversation:
            return "" if entry.conversation == conversation else found[0]
        text = entry.text.strip().removeprefix("!")  # A command goes with the next prompt.
        return "" if any(text in prompt for prompt in prompts) else found[0]

    if not _file().is_file():
        return
    with _locked():
        before = _read()
        after = _ENTRY.sub(unless_forgotten, before)
        if after != before:
            paths.write_privately(_file(), after)


def _file() -> Path:
    return paths.data_dir() / "history"


def _read() -> str:
    return _file().read_bytes().decode(errors="replace")


def _entry(found: re.Match[str]) -> Entry:
    return Entry(found[2][1:-1].replace("\n+", "\n"), found[1])


@contextmanager
def _locked() -> Iterator[None]:
    """Keep other processes out, with a second file, since `forget` replaces the first."""
    with _file().with_suffix(".lock").open("a") as file:
        locks.lock(file)
        yield
