"""Finds text that is not quite what a model typed, such as a no-break space for a plain one."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate

MIN_SIMILARITY = 0.4

_VARIANTS = {
    "'": "‘’‚‛′ʼ´",
    '"': "“”„‟″«»",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d",
    "...": "…",
    "": "\ufe0e\ufe0f",
}
# Zs is a space and Cf is invisible. Cs is a byte of a file name that is not UTF-8, which the
# model was shown as U+FFFD.
_FOLDED_CATEGORIES = {"Zs": " ", "Cf": "", "Cs": "\ufffd"}


@cache
def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category in _FOLDED_CATEGORIES:
        return _FOLDED_CATEGORIES[category]
    for plain, variants in _VARIANTS.items():
        if character in variants:
            return plain
    # Ligatures and full-width forms look like their parts, while ² does not look like 2.
    is_restyled = "\ufb00" <= character <= "\ufb06" or "\uff01" <= character <= "\uff5e"
    return unicodedata.normalize("NFKD" if is_restyled else "NFD", character)


def fold(text: str) -> str:
    """A form of the text that is equal for two texts that look alike."""
    return text if text.isascii() else "".join(map(_fold_character, text))


def find_lookalikes(text: str, wanted: str) -> Iterator[slice]:
    """The parts of the text that look like the wanted text. None starts or ends in mid-letter."""
    folded_text = fold(text)
    folded_wanted = fold(wanted)
    position = folded_text.find(folded_wanted)
    if not folded_wanted or position < 0:
        return
    # Where each character of the text starts in the folded text.
    offsets = list(accumulate((len(_fold_character(c)) for c in text), initial=0))
    while position >= 0:
        end = position + len(folded_wanted)
        start = bisect_right(offsets, position) - 1
        stop = bisect_left(offsets, end)
        accent_follows = unicodedata.combining(folded_text[end : end + 1] or " ")
        if offsets[start] == position and offsets[stop] == end and not accent_follows:
            yield slice(start, stop)
        position = folded_text.find(folded_wanted, position + 1)


def keep_original_characters(new: str, typed: str, original: str) -> str:
    """`new`, with the characters of `original` in the lines and outer words it keeps of `typed`."""
    new_words = re.split(r"(\s)", new)
    typed_words = re.split(r"(\s)", typed)
    original_words = re.split(r"(\s)", original)
    head = common_prefix_length(new_words, typed_words)
    tail = common_prefix_length(new_words[head:][::-1], typed_words[head:][::-1])
    original_lines = dict(zip(typed.split("\n"), original.split("\n"), strict=True))
    lines = "".join(new_words[head : len(new_words) - tail]).split("\n")
    middle = "\n".join(original_lines.get(line, line) for line in lines)
    return "".join([*original_words[:head], middle, *original_words[len(original_words) - tail :]])


def common_prefix_length(first: Sequence[str], second: Sequence[str]) -> int:
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


def describe_difference(original: str, typed: str) -> str:
    """Names the first few characters that tell two look-alikes apart."""
    names = [
        f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        for character in dict.fromkeys(original + typed)
        if not character.isascii() and original.count(character) != typed.count(character)
    ]
    return ", ".join(names[:3]) or "their order"


def most_similar_lines(lines: list[str], wanted: str) -> range:
    """The indexes of the run of lines that is most like the wanted text. Empty if none is close."""
    # Counting shared trigrams takes linear time, where difflib takes minutes over a long file.
    wanted_lines = wanted.strip("\n").split("\n")
    wanted_trigrams = _trigrams(wanted_lines)
    scores = []
    for line in lines:
        trigrams = _trigrams([line])
        scores.append(len(trigrams & wanted_trigrams) - len(trigrams - wanted_trigrams) / 10)
    totals = list(accumulate(scores, initial=0.0))
    size = min(len(wanted_lines), len(lines))
    start = max(range(len(lines) - size + 1), key=lambda i: round(totals[i + size] - totals[i], 3))
    shared = _trigrams(lines[start : start + size]) & wanted_trigrams
    is_close = len(shared) > MIN_SIMILARITY * len(wanted_trigrams)
    return range(start, start + size) if is_close else range(0)


def _trigrams(lines: list[str]) -> set[str]:
    """Every run of three characters in the lines, whatever their whitespace and letter case."""
    trigrams: set[str] = set()
    for line in lines:
        text = "".join(line[:1000].lower().split())
        trigrams.update(text[index : index + 3] for index in range(len(text) - 2))
    return trigrams
