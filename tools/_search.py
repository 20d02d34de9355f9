"""Counts all the lines that match a pattern, and keeps the first and the last of them."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from _patterns import LinePattern, compile_regex, split_lines

from agent_cli import ToolError
from agent_cli.files import secret_files
from agent_cli.files.decoding import with_unix_newlines
from agent_cli.files.documents.formats import DOCUMENT_SUFFIXES, UnreadFormatError
from agent_cli.files.streaming import Deadline, FileText, LimitError, NotPlainError
from agent_cli.files.tree import Entry, walk
from agent_cli.tooling.context import UNRESTRICTED, current_call
from agent_cli.tooling.file_listing import git_ignore, glob_filter
from agent_cli.tooling.file_paths import display_path, is_own_output, may_read, readable_path
from agent_cli.util.secrets import redact

EXCERPT_LENGTH = 300
MAX_KEPT_CHARACTERS = 40_000_000

_SMALL_FILE_BYTES = 1 << 18
_OPEN_SMALL_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_may_hold_key = compile_regex("|".join(mark.decode() for mark in secret_files.PRIVATE_KEY_MARKS))


class Row(NamedTuple):
    whole: str
    shown: str
    """With an excerpt of a long line."""


class _Matches(NamedTuple):
    """Matching lines, which are picked out of their text only if they are shown."""

    name: str
    numbers: list[int]
    chunks: tuple[str, ...]
    first_number: int
    """Of the first line of the chunks."""


class _HoldsKeyError(ToolError):
    """A file of an ordinary name holds a private key."""


class Search:
    """One search and its results, which stay valid when a step raises LimitError."""

    def __init__(self, pattern: str, context: int, kept_at_each_end: int) -> None:
        self.counts: Counter[str] = Counter()
        """The number of matching lines, by absolute path."""
        self.skipped: dict[str, str] = {}
        """The paths that were not searched, each with a word for the reason."""
        self.notes: list[str] = []
        self.hides_some = False
        """Whether rules kept files from it, which must not even be named."""
        self._pattern = LinePattern(pattern)
        self._is_ascii = pattern.isascii()
        self._context = context
        self._kept_at_each_end = kept_at_each_end
        self._room = MAX_KEPT_CHARACTERS
        self._deadline = Deadline()
        self._first: list[list[Row]] = []
        self._last: deque[_Matches] = deque(maxlen=kept_at_each_end)

    def rows(self) -> list[Row]:
        """`FILE:LINE: TEXT` for a match, and `FILE-LINE- TEXT` for a line near one."""
        last = [row for matches in self._last for row in self._rows(matches)]
        last = last[-self._kept_at_each_end :]
        return list(dict.fromkeys(chain(*self._first, *last)))

    def search_directory(self, top: Path, glob: str) -> None:
        """Count in every file, and then collect the lines of the first and the last matches."""
        counts: dict[str, int | None] = {}
        paths = self._searchable_files(top, glob)
        try:
            self._count_in_small_files(paths, counts)
        finally:
            self._collect(counts)

    def search_file(self, file: Path) -> None:
        """Search the one file that the call named, even if it is a document."""
        try:
            text = FileText(file, display_path(file))
        except OSError as error:
            raise ToolError(f"Cannot read {display_path(file)}: {error.strerror}.") from None
        try:
            self._search_text(str(file), text, self._deadline)
        finally:
            self.notes += text.notes

    def _searchable_files(self, top: Path, glob: str) -> list[str]:
        """The files to search. The others that the glob names are put in `skipped`."""
        call = current_call()
        matches_glob = glob_filter(glob, top)
        paths, others = _files_below(top, self._deadline)
        paths = self._allowed(sorted(filter(matches_glob, paths)))
        # Every secret file is named, match or not. Otherwise a model could guess it bit by bit.
        if not is_own_output(top):
            others |= dict.fromkeys(secret_files.secret_paths(paths, call.environment), "secret")
        for path in paths:
            if path.lower().endswith(DOCUMENT_SUFFIXES):  # Too slow for a whole directory.
                others.setdefault(path, "document")
        named = [path for path in others if matches_glob(path) or os.path.isdir(path)]  # noqa: PTH112
        self.skipped = {path: others[path] for path in self._allowed(sorted(named))}
        return [path for path in paths if path not in others]

    def _allowed(self, paths: list[str]) -> list[str]:
        if current_call().restrictions.may_read is UNRESTRICTED.may_read:
            return paths
        allowed = [path for path in paths if may_read(_real(path))]
        self.hides_some |= len(allowed) < len(paths)
        return allowed

    def _count_in_small_files(self, paths: list[str], counts: dict[str, int | None]) -> None:
        """Add the files that may match. None means that only the full reader can tell."""
        for path in paths:
            self._deadline.check()
            text = _small_plain_text(path)
            if text is None:
                counts[path] = None
            elif matching := self._pattern.matching_lines(text):
                counts[path] = len(matching)

    def _collect(self, counts: dict[str, int | None]) -> None:
        matches_to_come = sum(number or 0 for number in counts.values())
        for path, number in counts.items():
            matches_to_come -= number or 0
            is_past_first = len(self._first) == self._kept_at_each_end
            if number and is_past_first and matches_to_come >= self._kept_at_each_end:
                self.counts[path] = number
            elif number != 0:
                # What was counted in time is shown, even if the time has run out since.
                self._search_among_others(path, Deadline() if number else self._deadline)

    def _search_among_others(self, path: str, deadline: Deadline) -> None:
        deadline.check()
        before = (len(self._first), self._last.copy())
        try:
            text = FileText(_real(path), display_path(Path(path)), documents=False)
            self._search_text(path, text, deadline)
        except LimitError:
            raise
        except (ToolError, OSError) as error:
            self.skipped[path] = _reason(error)
            del self._first[before[0] :]
            self._last = before[1]
            self.counts.pop(path, None)
        else:
            # A wrong guess of the encoding can hide only what is not ASCII.
            if path in self.counts or not self._is_ascii:
                self.notes += text.notes

    def _search_text(self, path: str, text: FileText, deadline: Deadline) -> None:
        name = display_path(Path(path))
        first_number = 1
        previous = ""
        chunks = self._chunks(text, name, deadline)
        for chunk, following in pairwise(chain(chunks, [""])):
            if _may_hold_key(chunk) and _holds_key(chunk + following):
                raise _HoldsKeyError(f"{name} holds a private key, so it is not searched.")
            numbers = [first_number + index for index in self._pattern.matching_lines(chunk)]
            if numbers:
                self.counts[path] += len(numbers)
                around = (previous, chunk, following) if self._context else (chunk,)
                start = first_number - (previous.count("\n") if self._context else 0)
                self._keep(_Matches(name, numbers, around, start))
            first_number += chunk.count("\n")
            previous = chunk

    def _chunks(self, text: FileText, name: str, deadline: Deadline) -> Iterator[str]:
        """Whole lines, and in all but the last chunk enough of them for a match's context."""
        longest = self._pattern.max_line_length
        pending = ""
        for chunk in text.chunks(longest, deadline):
            if len(chunk) > longest and not chunk.endswith("\n"):
                raise ToolError(f"{name} has lines too long for this pattern.")
            pending += chunk
            if not self._context or pending.count("\n") >= self._context:
                yield pending
                pending = ""
        yield pending

    def _keep(self, matches: _Matches) -> None:
        """Keep those of the matches that are among the first or the latest."""
        room = self._kept_at_each_end - len(self._first)
        if room:
            first = self._rows(matches._replace(numbers=matches.numbers[:room]))
            self._first += first
            self._room -= sum(len(row.whole) for rows in first for row in rows)
            if self._room < 0:
                raise LimitError("The matches are too long. Narrow the pattern, path or glob.")
        if latest := matches.numbers[room:][-self._kept_at_each_end :]:
            self._last.append(matches._replace(numbers=latest))

    def _rows(self, matches: _Matches) -> list[list[Row]]:
        """The rows of each match, with the lines around it."""
        name, numbers, chunks, first = matches
        lines = split_lines("".join(chunks))

        def around(number: int) -> range:
            stop = min(first + len(lines), number + self._context + 1)
            return range(max(first, number - self._context), stop)

        return [[self._row(name, n, lines[n - first]) for n in around(at)] for at in numbers]

    def _row(self, name: str, number: int, line: str) -> Row:
        is_match = not self._context or self._pattern.matches(line)
        separator = ":" if is_match else "-"
        place = f"{name}{separator}{number}{separator} "
        line = redact(line)  # An excerpt could hold most of a key.
        whole = place + line
        if len(line) <= EXCERPT_LENGTH:
            return Row(whole, whole)
        excerpt = self._matching_excerpt(line) if is_match else line[:EXCERPT_LENGTH]
        return Row(whole, f"{place}…{excerpt}…")

    def _matching_excerpt(self, line: str) -> str:
        for start in range(0, len(line), EXCERPT_LENGTH // 2):
            excerpt = line[start : start + EXCERPT_LENGTH]
            if self._pattern.matches(excerpt):
                return excerpt
        return line[:EXCERPT_LENGTH]


def _files_below(top: Path, deadline: Deadline) -> tuple[list[str], dict[str, str]]:
    """The files and the links that read_file would follow, and why the rest is left out."""
    environment = current_call().environment
    is_own = is_own_output(top)
    paths = []
    others: dict[str, str] = {}

    def is_secret_directory(entry: Entry) -> bool:
        # At home these hold a great many files. Those of other names are sorted out later.
        is_hidden = entry.name[0] == "." and entry.is_dir(follow_symlinks=False)
        is_secret = is_hidden and not is_own and secret_files.is_secret(Path(entry), environment)
        if is_secret:
            others[entry.path] = "secret"
        return is_secret

    entries = walk(
        top, ignore=git_ignore(), skip=is_secret_directory, on_left_out=others.__setitem__
    )
    for entry in entries:
        if entry.is_file(follow_symlinks=False):
            paths.append(entry.path)
        elif not entry.is_symlink():
            deadline.check()
        elif reason := _reason_not_to_follow(entry):
            others[entry.path] = reason
        else:
            paths.append(entry.path)
    return paths, others


def _small_plain_text(path: str) -> str | None:
    """A small UTF-8 file's text, to rule it out. The full reader takes fifty times as long."""
    try:
        descriptor = os.open(path, _OPEN_SMALL_FILE)
        try:
            data = os.read(descriptor, _SMALL_FILE_BYTES)
        finally:
            os.close(descriptor)
        text = data.decode()
    except (OSError, UnicodeDecodeError):
        return None
    is_other = len(data) == _SMALL_FILE_BYTES or "\0" in text or "\x1b" in text
    if is_other or _may_hold_key(text) or path.endswith(".ipynb"):
        return None
    return with_unix_newlines(text.removeprefix("\ufeff"))


def _holds_key(text: str) -> bool:
    return secret_files.holds_private_key(text.encode(errors="ignore"))


def _real(path: str) -> Path:
    """The walk enters no link, so only the last name can be one."""
    return Path(os.path.realpath(path) if os.path.islink(path) else path)  # noqa: PTH114


def _reason_not_to_follow(link: Entry) -> str | None:
    with suppress(ToolError):
        real = readable_path(link.path)
        if real.is_file():
            return (
                "secret" if secret_files.is_secret(Path(link), current_call().environment) else None
            )
    return "link"


def _reason(error: Exception) -> str:
    reasons: dict[type, str] = {
        _HoldsKeyError: "secret",
        UnreadFormatError: "binary",
        NotPlainError: "document",
    }
    return reasons.get(type(error), "unreadable")
