"""Counts all the lines that match a pattern, and keeps the first and the last of them."""

import os
from collections import Counter, deque
from contextlib import suppress
from itertools import chain, compress, count, pairwise
from pathlib import Path

from _limits import MAX_SCRIPT_CHARACTERS
from _patterns import LinePattern, glob_filter, split_lines
from _reading import (
    BinaryFileError,
    Deadline,
    FileText,
    LimitError,
    read_small_text,
    replace_invalid,
)
from _tree import walk

from agent_cli import ToolError
from agent_cli.files.secret_files import looks_secret, secrets_among
from agent_cli.tooling.file_paths import display_path, may_read, readable_path

EXCERPT_LENGTH = 300
DOCUMENT_SUFFIXES = (".pdf", ".docx")
"""Extracting the text of these takes too long to do for a whole directory."""


class Search:
    """One search and its results, which stay valid when a step raises LimitError."""

    def __init__(
        self, pattern: str, context: int, kept_at_each_end: int, *, for_script: bool
    ) -> None:
        self.counts: Counter[str] = Counter()
        """The number of matching lines, by absolute path."""
        self.skipped: dict[str, str] = {}
        """The files that were not searched, each with a word for the reason."""
        self._pattern = LinePattern(pattern)
        self._context = context
        self._kept_at_each_end = kept_at_each_end
        self._for_script = for_script
        self._characters = 0
        # Each match is kept as a list of rows, with the lines around it.
        self._first: list[list[str]] = []
        self._last: deque[list[str]] = deque(maxlen=kept_at_each_end)

    def rows(self) -> list[str]:
        """`FILE:LINE: TEXT` for a match, and `FILE-LINE- TEXT` for a line near one."""
        return list(dict.fromkeys(chain(*self._first, *self._last)))

    def search_directory(self, top: Path, glob: str) -> None:
        """Count in every file, and then collect the lines of the first and the last matches."""
        counting = Deadline()
        names = self._searchable_files(top, glob, counting)
        is_walk_complete = counting.seconds_left() > 0
        counts = self._count_in_small_files(names, counting)
        matches_to_come = sum(number or 0 for number in counts.values())
        collecting = Deadline()
        for name, number in counts.items():
            matches_to_come -= number or 0
            is_past_first = len(self._first) == self._kept_at_each_end
            is_before_last = matches_to_come >= self._kept_at_each_end
            if number and is_past_first and is_before_last:
                self.counts[name] = number
            else:
                self.search_file(Path(name), collecting)
        if not is_walk_complete:
            counting.check()

    def search_file(self, file: Path, deadline: Deadline) -> str | None:
        """Search the text that read_file gives. Returns the reason if the file was skipped."""
        deadline.check()
        try:
            self._search_chunks(file, deadline)
        except LimitError:
            raise
        except (ToolError, OSError) as error:
            is_binary = isinstance(error, BinaryFileError)
            self.skipped[display_path(file)] = "binary" if is_binary else "unreadable"
            return str(error)
        return None

    def _search_chunks(self, file: Path, deadline: Deadline) -> None:
        chunks = FileText(file).chunks(self._context + 1, self._pattern.max_line_length, deadline)
        first_number = 1
        previous = ""
        for chunk, following in pairwise(chain(chunks, [""])):
            line_matches = self._pattern.line_matches(replace_invalid(chunk))
            numbers = list(compress(count(first_number), line_matches))
            if numbers:
                self.counts[str(file)] += len(numbers)
                before = split_lines(previous)
                lines = before + split_lines(chunk + following)
                self._keep(display_path(file), first_number - len(before), lines, numbers)
            first_number += chunk.count("\n")
            previous = chunk

    def _count_in_small_files(self, names: list[str], deadline: Deadline) -> dict[str, int | None]:
        """The counts of the readable files that may match. None means that it is not yet known."""
        counts = {}
        for name in names:
            text = read_small_text(name) if deadline.seconds_left() > 0 else None
            number = None if text is None else sum(self._pattern.line_matches(text))
            if number != 0 and may_read(Path(name)):
                counts[name] = number
        return counts

    def _searchable_files(self, top: Path, glob: str, deadline: Deadline) -> list[str]:
        """The files to search, including the links to files that read_file would follow."""
        names = []
        secrets = set()
        with suppress(LimitError):
            for entry in walk(top, deadline):
                if entry.is_file(follow_symlinks=False):
                    names.append(entry.path)
                elif entry.is_symlink() and os.path.isfile(entry):  # noqa: PTH113
                    with suppress(ToolError):
                        if looks_secret(readable_path(entry.path)):
                            secrets.add(entry.path)
                        names.append(entry.path)
        names = sorted(filter(glob_filter(glob, top), names))
        # Every secret file is named, match or not. Otherwise a model could guess it bit by bit.
        secrets |= secrets_among(names)
        skipped = secrets | {name for name in names if name.lower().endswith(DOCUMENT_SUFFIXES)}
        for name in names:
            if name in skipped and may_read(Path(name)):
                self.skipped[display_path(Path(name))] = "secret" if name in secrets else "document"
        return [name for name in names if name not in skipped]

    def _keep(self, name: str, first_number: int, lines: list[str], numbers: list[int]) -> None:
        """Keep the matches at these line numbers, if they are among the first or the latest."""
        room = self._kept_at_each_end - len(self._first)
        for number in numbers[:room] + numbers[room:][-self._kept_at_each_end :]:
            start = max(first_number, number - self._context)
            stop = min(first_number + len(lines), number + self._context + 1)
            rows = [self._row(name, n, lines[n - first_number]) for n in range(start, stop)]
            kept = self._first if len(self._first) < self._kept_at_each_end else self._last
            kept.append(rows)
            self._characters += sum(map(len, rows))
            if self._for_script and self._characters > MAX_SCRIPT_CHARACTERS:
                raise LimitError(
                    f"The matches have over {MAX_SCRIPT_CHARACTERS:,} characters. "
                    "Narrow the pattern, path or glob, or use count."
                )

    def _row(self, name: str, number: int, line: str) -> str:
        is_match = self._pattern.matches(replace_invalid(line))
        if len(line) > EXCERPT_LENGTH and not self._for_script:
            excerpt = self._matching_excerpt(line) if is_match else line[:EXCERPT_LENGTH]
            line = f"…{excerpt}…"
        separator = ":" if is_match else "-"
        return f"{name}{separator}{number}{separator} {line}"

    def _matching_excerpt(self, line: str) -> str:
        for start in range(0, len(line), EXCERPT_LENGTH // 2):
            excerpt = line[start : start + EXCERPT_LENGTH]
            if self._pattern.matches(replace_invalid(excerpt)):
                return excerpt
        return line[:EXCERPT_LENGTH]
