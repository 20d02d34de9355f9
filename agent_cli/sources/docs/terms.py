"""Turns passages and queries into the terms that FTS5 compares."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise

import snowballstemmer  # type: ignore[import-untyped]
from stop_words import safe_get_stop_words  # type: ignore[import-untyped]

from agent_cli.tooling.search_index import is_stop_word

MAX_QUERY_CHARACTERS = 400
TOKENIZER = "unicode61 remove_diacritics 0 categories 'L* N* M*'"
"""Marks count as part of a word, because Indic scripts write their vowels with them."""

# Accents, vowel points, and the scripts from Devanagari to Khmer: `\w` lacks their marks.
_WORD = re.compile(
    r"[\w\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f"
    r"\u0900-\u0963\u0966-\u0eff\u1000-\u109f\u1780-\u17d3]+"
)
_HYPHENATED = re.compile(r"\b([^\W\d]+)[-\u2010](?: *\n *)?([^\W\d]+)")
# Accents, the vowel points of Hebrew and Arabic, and the soft hyphen.
_IGNORED = re.compile("[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u064b-\u065f\u00ad]")
# Letters whose stroke or ligature Unicode does not decompose.
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"},
)
_HAN = "\u3400-\u9fff\U00020000-\U0003134f"
_KANA = "\u3041-\u30fa\u30fc"
_HANGUL = "\uac00-\ud7a3"
_THAI_LAO_MYANMAR_KHMER = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3"
# These are slow to compile, and a search in ASCII never needs them.
_HAN_CHARACTER = f"[{_HAN}]"
_UNSPACED_RUN = f"[{_HAN}{_KANA}{_HANGUL}{_THAI_LAO_MYANMAR_KHMER}]+"
_SNOWBALL_NAMES = {
    "ar": "arabic", "ca": "catalan", "cs": "czech", "da": "danish", "de": "german", "el": "greek",
    "en": "english", "eo": "esperanto", "es": "spanish", "et": "estonian", "eu": "basque",
    "fa": "persian", "fi": "finnish", "fr": "french", "ga": "irish", "hi": "hindi",
    "hu": "hungarian", "hy": "armenian", "id": "indonesian", "it": "italian", "lt": "lithuanian",
    "ne": "nepali", "nl": "dutch", "no": "norwegian", "pl": "polish", "pt": "portuguese",
    "ro": "romanian", "ru": "russian", "sr": "serbian", "st": "sesotho", "sv": "swedish",
    "ta": "tamil", "tr": "turkish", "uk": "ukrainian", "yi": "yiddish",
    "th": "hindi",  # Hindi is often detected as Thai, whose own words this leaves as they are.
}  # fmt: skip


class Language:
    """How the words of one language become terms."""

    def __init__(self, code: str) -> None:
        self.code = code

    def terms(self, text: str) -> str:
        """The stems of the words in their order, without letter case and accents."""
        return self._stems(_words(text))

    def other_spellings(self, text: str) -> str:
        """More terms that find the text: "email" for "e-mail" or "e-⏎mail", "cafe" for "café"."""
        unaccented = [] if text.isascii() else _without_accents(_words(text))
        return self._stems([*_without_hyphens(text), *unaccented])

    def query_terms(self, query: str) -> list[str]:
        """The terms of the query's words, without those that are too common to search for."""
        query = query[:MAX_QUERY_CHARACTERS]
        keywords = self._keywords(query)
        words = [*keywords, *_without_hyphens(query), *_without_accents(keywords)]
        return self._stems(words).split()

    def match_expression(self, query: str) -> str:
        """An FTS5 query for any of the words, or "" if there are none.

        Neighbouring words are added as phrases, so a passage that has them together ranks higher.
        """
        query = query[:MAX_QUERY_CHARACTERS]
        words = _words(query)
        keywords = set(self._keywords(query))
        phrases = [self._stems([*pair]) for pair in pairwise(words) if set(pair) <= keywords]
        terms = self.query_terms(query)
        common = set(self._stems(words).split()).difference(terms)
        if not terms or not common or self.code == "en":
            return any_of([*terms, *phrases])
        # The lists of other languages have such words as "year" too, so those still count half.
        return f"({any_of(terms)}) AND ({any_of([*terms, *phrases, *sorted(common)])})"

    def _keywords(self, query: str) -> list[str]:
        acronyms = {word.lower() for word in _WORD.findall(query) if word.isupper() and word[1:]}
        words = _words(query)
        return [word for word in words if word in acronyms or not self._is_common(word)] or words

    def _is_common(self, word: str) -> bool:
        return is_stop_word(word) if self.code == "en" else word in _stop_words(self.code)

    def _stems(self, words: list[str]) -> str:
        return _fold(" ".join(map(_stemmer(self.code), words)))


@cache
def _stemmer(code: str) -> Callable[[str], str]:
    """The function that stems a word. It changes nothing if Snowball lacks the language."""
    name = _SNOWBALL_NAMES.get(code)
    if name not in snowballstemmer.algorithms():
        return str
    # A stemmer keeps its state as it works, so threads must not share one.
    return lru_cache(maxsize=100_000)(lambda word: snowballstemmer.stemmer(name).stemWord(word))


@cache
def _stop_words(code: str) -> frozenset[str]:
    return frozenset(safe_get_stop_words(code))


def any_of(terms: list[str]) -> str:
    # In quotes, letters and digits cannot be FTS5 syntax.
    return " OR ".join(f'"{term}"' for term in dict.fromkeys(terms) if term.strip())


def _words(text: str) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u00ad", "").replace("İ", "i")
        text = re.sub(_UNSPACED_RUN, _character_pairs, text)
    return _WORD.findall(text.lower().replace("_", " "))


def _without_hyphens(text: str) -> list[str]:
    if "-" not in text and "\u2010" not in text:
        return []
    return _words(" ".join(map("".join, _HYPHENATED.findall(text))))


def _fold(text: str) -> str:
    if text.isascii():
        return text
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", text).translate(_PLAIN_LETTERS)


def _without_accents(words: list[str]) -> list[str]:
    """The Latin words that have accents, as they are typed without. Their stems can differ."""
    folded = _fold(" ".join(words)).split(" ")
    pairs = zip(words, folded, strict=False)
    return [plain for word, plain in pairs if plain != word and plain.isascii()]


def _character_pairs(match: re.Match[str]) -> str:
    """Overlapping pairs, which stand in for words in a script that does not separate them."""
    run = match[0]
    terms = []
    is_han = re.compile(_HAN_CHARACTER).match
    for position, character in enumerate(run):
        if len(run) == 1 or is_han(character):  # It can be a word by itself.
            terms.append(character)
        if position + 1 < len(run):
            terms.append(run[position : position + 2])
    return f" {' '.join(terms)} "
