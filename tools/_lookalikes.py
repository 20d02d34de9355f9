"""Compares text by how it looks: a model types a plain space where a file has a no-break one."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, takewhile

_PLAIN_FORMS = {
    "'": "‘’‚‛′ʼ´",
    '"': "“”„‟″«»",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d",
    "...": "…",
    "": "\ufe0e\ufe0f",
}


@cache
def _folded_character(character: str) -> str:
    # Cs is a byte of a file name that is not UTF-8, which the model was shown as U+FFFD.
    by_category = {"Zs": " ", "Cf": "", "Cs": "\ufffd"}
    forms = (form for form, others in _PLAIN_FORMS.items() if character in others)
    # Ligatures and full-width forms look like their parts, while ² does not look like 2.
    is_restyled = "\ufb00" <= character <= "\ufb06" or "\uff01" <= character <= "\uff5e"
    usual = next(forms, unicodedata.normalize("NFKD" if is_restyled else "NFD", character))
    return by_category.get(unicodedata.category(character), usual)


def folded(text: str) -> str:
    """The same for two texts that look alike."""
    return text if text.isascii() else "".join(map(_folded_character, text))


def places(text: str, wanted: str) -> Iterator[slice]:
    """Where the text looks like the wanted text, in whole letters."""
    whole, part = folded(text), folded(wanted)
    if not part or (at := whole.find(part)) < 0:
        return
    offsets = list(accumulate(map(len, map(_folded_character, text)), initial=0))
    while at >= 0:
        end = at + len(part)
        start, stop = bisect_right(offsets, at) - 1, bisect_left(offsets, end)
        accent_follows = unicodedata.combining(whole[end : end + 1] or " ")
        if (offsets[start], offsets[stop]) == (at, end) and not accent_follows:
            yield slice(start, stop)
        at = whole.find(part, at + 1)


def respelled(new: str, typed: str, real: str) -> str:
    """`new` in the characters of `real`, in the lines and outer words that it keeps of `typed`."""
    new_words, typed_words, real_words = (re.split(r"(\s)", text) for text in (new, typed, real))
    head = _shared(new_words, typed_words)
    tail = _shared(new_words[head:][::-1], typed_words[head:][::-1])
    real_lines = dict(zip(typed.split("\n"), real.split("\n"), strict=True))
    lines = "".join(new_words[head : len(new_words) - tail]).split("\n")
    middle = "\n".join(real_lines.get(line, line) for line in lines)
    return "".join([*real_words[:head], middle, *real_words[len(real_words) - tail :]])


def _shared(these: list[str], those: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, these, those)))


def difference(real: str, typed: str) -> str:
    """Names the first few characters that tell two look-alikes apart."""
    odd = [c for c in dict.fromkeys(real + typed) if real.count(c) != typed.count(c)]
    names = [f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip() for c in odd if not c.isascii()]
    return ", ".join(names[:3]) or "their order"
