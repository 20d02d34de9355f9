"""Compiles a model's regular expressions into filters that cannot hang."""

import math
import re
import unicodedata
from collections.abc import Callable
from itertools import compress, count
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter

from agent_cli import ToolError
from agent_cli.util.text import fix_surrogates

MAX_LINE_LENGTH = 100_000_000
MAX_REPEATS = 5000
_FEW_LINES = 300
"""In characters."""

Filter = Callable[[str], bool]


class LinePattern:
    """A regular expression that is matched against single lines, ignoring letter case."""

    def __init__(self, pattern: str) -> None:
        self.matches = compile_regex(f"(?im){fix_surrogates(_in_all_spellings(pattern))}")
        # These anchors match a line alone, but not the same line within a longer text.
        self._needs_single_lines = bool(re.search(r"\\[Az]|\(\?\w*-\w*m", pattern))
        # Nothing can interrupt one match, which at worst takes the line's length times the repeats.
        repeats = _counted_repeats(pattern)
        if repeats > MAX_REPEATS:
            raise ToolError(f"The pattern repeats over {MAX_REPEATS:,} times. Use + or * instead.")
        self.max_line_length = min(MAX_LINE_LENGTH, 5 * MAX_LINE_LENGTH // repeats)

    def matching_lines(self, text: str) -> list[int]:
        """The indexes of the lines that match."""
        start, stop = 0, len(text)
        if not self._needs_single_lines:
            if not self.matches(text):
                return []
            start, stop = self._narrowed(text)
        line_matches = map(self.matches, split_lines(text[start:stop]))
        return list(compress(count(text.count("\n", 0, start)), line_matches))

    def _narrowed(self, text: str) -> tuple[int, int]:
        """Halve the text while only one half matches, since a call costs more than a line does."""
        start, stop = 0, len(text)
        while stop - start > _FEW_LINES:
            middle = text.find("\n", (start + stop) // 2, stop - 1) + 1
            if not middle:
                break
            if not self.matches(text[start:middle]):
                start = middle
            elif not self.matches(text[middle:stop]):
                stop = middle
            else:
                break
        return start, stop


def split_lines(text: str) -> list[str]:
    """Like `str.splitlines`, but only `\\n` ends a line."""
    return text.removesuffix("\n").split("\n") if text else []


def compile_regex(regex: str) -> Filter:
    # Python's `re` can backtrack for years. Pydantic has Rust's engine, which takes linear time.
    matching_text = Annotated[str, StringConstraints(pattern=regex)]
    try:
        adapter = TypeAdapter(matching_text, config={"regex_engine": "rust-regex"})
    except Exception as error:  # Pydantic does not export the class.
        cause = str(error).splitlines()[-1].strip().removeprefix("error: ").rstrip(".")
        raise ToolError(
            f"The pattern is not a valid regular expression: {cause}. "
            "Simplify it, or put a backslash before each special character."
        ) from None
    return adapter.validator.isinstance_python


def _in_all_spellings(pattern: str) -> str:
    """Lets plain words match with an accent as a separate character, or a no-break space."""
    # A separate accent would change the meaning of a character class or a repeat.
    if re.search(r"[\[?*+{\\]", pattern):
        return pattern
    forms = {pattern, unicodedata.normalize("NFC", pattern), unicodedata.normalize("NFD", pattern)}
    return "|".join(sorted(forms)).replace(" ", "[ \xa0\u202f]")


def _counted_repeats(pattern: str) -> int:
    """The largest count such as `{0,99}`, multiplied by the counts of all repeated groups."""
    repeats = re.findall(r"(\)?)(?<!\\[xuU])\{(?:\d+,)?0*([1-9]\d*),?\}", pattern)
    largest = max((int(count) for group, count in repeats if not group), default=1)
    return largest * math.prod(int(count) for group, count in repeats if group)
