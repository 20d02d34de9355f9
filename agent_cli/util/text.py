"""Small functions on text that comes from outside."""

import re
import zlib
from collections.abc import Iterable
from functools import lru_cache

from agent_cli.util.secrets import redact

CHARACTERS_PER_TOKEN = 4
"""A rough mean, for estimates."""

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control characters but tab and newline, and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]+")
_NAME_LENGTH = 64


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs, and turn a lone surrogate into U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Spell out every character that a terminal would obey."""
    text = fix_surrogates(text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int) -> str:
    """The start of the text, on one line of at most `limit` characters, with keys masked."""
    line = " ".join(redact(text[: limit * 8]).split())
    is_whole = len(line) <= limit and len(text) <= limit * 8
    return line if is_whole else line[: limit - 1] + "…"


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of the known words, or else lists them."""
    from difflib import SequenceMatcher, get_close_matches

    by_folded = {name.casefold(): name for name in known}
    if near := get_close_matches(word.casefold(), by_folded):
        # A name that is much further off than the nearest would only distract.
        best = SequenceMatcher(None, near[0], word.casefold()).ratio()
        near = get_close_matches(word.casefold(), near, cutoff=best - 0.1)
        return f"Did you mean {' or '.join(by_folded[name] for name in near)}?"
    if not by_folded:
        return "There are none."
    return f"Choose from: {one_line(', '.join(sorted(by_folded.values())), 400)}."


@lru_cache(maxsize=1024)  # Each step asks again for every call in the history.
def tool_name(name: str) -> str:
    """The name in a form that every endpoint takes. A checksum keeps changed names apart."""
    safe = _NOT_IN_A_NAME.sub("_", name)
    if not re.match("[A-Za-z_]", safe):
        safe = f"_{safe}"
    if safe == name and len(name) <= _NAME_LENGTH:
        return name
    return f"{safe[: _NAME_LENGTH - 9]}_{zlib.crc32(name.encode(errors='replace')):08x}"


def cut_middle(text: str, limit: int) -> str:
    """The text, or `limit` characters from its start and end around a line on what was cut."""
    if len(text) > limit:
        text = redact(text)  # Half of a key would not be recognized later.
    start, end = start_and_end(text, limit)
    return join_ends(start, end, len(text) - len(start) - len(end))


def start_and_end(text: str, limit: int) -> tuple[str, str]:
    """The two parts to keep of a text, with `limit` characters in all. A short one has no end."""
    if len(text) <= limit:
        return text, ""
    half = limit // 2
    return text[: limit - half], text[len(text) - half :]


def join_ends(start: str, end: str, left_out: int, unit: str = "character") -> str:
    """The ends of a text whose middle is gone, such as a stream that was not kept whole."""
    if not left_out:
        return start + end
    return f"{start}\n[{left_out:,} {unit}s were cut here]\n{end}"
