"""The paths that a rule's pattern covers."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

ANY_NAME = "\0"
"""No file has this name, so a pattern that covers it covers its whole directory."""

_WILDCARD = r"[*?\[\]\\]"
_CURLY_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def validate_glob(pattern: str) -> None:
    """Raises ValueError with the cause if this cannot be the pattern of a path."""
    if pattern.startswith(("!", "#")):
        raise ValueError(
            f"a pattern cannot start with {pattern[0]}; for a name that does, put \\ in front"
        )
    if ".." in pattern.split("/"):
        raise ValueError(
            "a pattern cannot hold '..'; for a place outside the project, start with / or ~/"
        )
    without_escapes_and_classes = re.sub(r"\\[^/]|\[[^/]+?\]", "", pattern)
    if re.search(r"[\[\\]|^[^(]*\)", without_escapes_and_classes):
        raise ValueError(
            "it has a stray bracket or backslash; put \\ before one that is part of a name"
        )
    try:
        for character_class in re.findall(r"(?<!\\)\[[^/]+?\]", pattern):
            re.compile(character_class)
    except re.error as error:
        raise ValueError(str(error)) from None


def exact_glob(path: Path, root: Path) -> str:
    """The pattern that covers this real path and no other."""
    return escape_glob(f"./{path.relative_to(root)}" if path.is_relative_to(root) else str(path))


def escape_glob(text: str) -> str:
    return re.sub(r"[*?\[\]\\()]", r"\\\g<0>", text)


def with_contents(paths: Iterable[Path]) -> set[Path]:
    """A directory stands for what is in it too, as in `rm -r`."""
    found = set(paths)
    return found | {path / ANY_NAME for path in found if os.path.isdir(path)}  # noqa: PTH112


class Globs:
    """Patterns as in .gitignore, matched against absolute paths.

    Patterns that restrict (`for_deny`) are wider. They ignore case and look-alike characters,
    follow the links that they name, and match a bare name outside the root too.
    """

    def __init__(
        self, patterns: Iterable[str], root: Path, *, for_deny: bool, home: Path | None = None
    ) -> None:
        from pathspec import PathSpec

        self._root = root
        self._for_deny = for_deny
        self._normalize = _fold if for_deny else str
        self.prefixes: list[Path] = []
        """The paths that the patterns spell out before their first wildcard."""
        lines = []
        outside_root = []
        for pattern in patterns:
            if pattern.startswith("~/"):
                lines += self._lines(home or Path.home(), pattern[1:])
            elif pattern.startswith("/"):
                lines += self._lines(root, pattern) + self._lines(Path("/"), pattern)
            elif "/" in pattern.rstrip("/") and not pattern.startswith("**/"):
                lines += self._lines(root, pattern)
            else:
                lines += self._lines(root, f"**/{pattern}")
                if for_deny:
                    lines += self._lines(root, pattern)
                    outside_root += self._lines(Path("/"), f"**/{pattern}")
        if outside_root:
            # The last line that matches counts. A name above the root must not cover all of it.
            outside_root += [f"!{line}" for line in self._lines(root, "")]
        self._spec = PathSpec.from_lines("gitignore", outside_root + lines)

    def cover(self, path: str | Path) -> bool:
        """Whether a pattern matches this absolute path."""
        return self._spec.match_file(self._normalize(str(path)))

    def _lines(self, base: Path, glob: str) -> list[str]:
        """Translate a glob that starts at `base` into lines of a .gitignore in /."""
        parts = [part for part in glob.split("/") if part not in ("", ".")]
        literal = list(takewhile(lambda part: not re.search(_WILDCARD, part), parts))
        rest = [self._normalize(part) for part in parts[len(literal) :]]
        prefix = base.joinpath(*literal)
        if glob:
            self.prefixes.append(prefix)
        spellings = {str(prefix)}
        if self._for_deny or not prefix.is_relative_to(self._root):
            spellings.add(os.path.realpath(prefix))
        lines = []
        for spelling in spellings:
            escaped = re.sub(_WILDCARD, r"\\\g<0>", self._normalize(spelling)).rstrip("/")
            line = "/".join([escaped, *rest])
            if not glob.endswith("/"):
                lines.append(line)
            lines.append(f"{line}/**")
        return lines


@dataclass(frozen=True)
class PathSet:
    """The paths that several rules cover."""

    parts: Sequence[tuple[Globs, Globs | None]]
    """What each rule covers, and its exceptions."""

    @property
    def prefixes(self) -> list[Path]:
        return [prefix for globs, _ in self.parts for prefix in globs.prefixes]

    def cover(self, path: str | Path) -> bool:
        return any(
            globs.cover(path) and not (exceptions and _is_excepted(Path(path), globs, exceptions))
            for globs, exceptions in self.parts
        )


def _is_excepted(path: Path, globs: Globs, exceptions: Globs) -> bool:
    """As in .gitignore, no exception reopens a directory that is covered whole."""
    is_in_covered_directory = globs.cover(path.parent / ANY_NAME)
    return exceptions.cover(path) and not is_in_covered_directory


def _fold(text: str) -> str:
    """Remove differences of letter case, Unicode form and style of quotes."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text).translate(_CURLY_QUOTES).casefold()
