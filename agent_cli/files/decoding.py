"""Turns bytes into text, in whichever encoding they were saved."""

import codecs
import re

from agent_cli.util.quick_dataclass import quick_dataclass

UTF_8 = "UTF-8"

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_SERVERS_DEFAULTS = ("ascii", "iso8859-1")
"""Servers send these labels with text in any encoding."""
_TERMINAL_ESCAPE = re.compile(rb"\x1b(?:\(B\x1b)?[\[\]]")
_WESTERN = "Windows-1252"
_NEAR_TIE = 0.6
_SOUND_LETTERS_PER_STRAY = 4
_LANGUAGE_SAMPLE = 2_000


class NotTextError(ValueError):
    """The bytes are binary data."""


@quick_dataclass
class Decoded:
    text: str
    """With the line endings as they were saved, and without a byte-order mark."""
    encoding: str
    """A name that both people and `str.encode` know. It is `UTF_8` for ASCII too."""
    has_invalid_bytes: bool = False

    def note(self, name: str) -> str | None:
        """What to tell of an encoding other than UTF-8, which is a guess, or of lost bytes."""
        if self.has_invalid_bytes:
            return f"{name} was read as {self.encoding}. \ufffd stands for bytes that do not fit."
        if self.encoding == UTF_8:
            return None
        return f"{name} was read as {self.encoding}, since it is not UTF-8."


def decode(data: bytes, declared: str | None = None) -> Decoded:
    """The text of a file, or of its start. Raises NotTextError.

    Args:
        declared: The encoding that an HTTP header names.
    """
    encoding = _detect(data, UTF_8 if _is_meant_as_utf_8(data) else declared)["encoding"]
    if encoding is None:
        raise NotTextError("it is binary, not text")
    text = data.decode(encoding, "replace").removeprefix("\ufeff")
    # chardet calls ASCII Windows-1252, but what is added to such a file must be UTF-8.
    is_ascii = text.isascii() and len(text) == len(data)
    name = UTF_8 if is_ascii or encoding.upper().startswith(UTF_8) else encoding
    # A sample may end in the middle of a character.
    is_marred = "\ufffd" in text[:-1] and "\ufffd" not in data.decode(encoding, "ignore")
    return Decoded(text, name, is_marred)


def language_of(text: str) -> str | None:
    """The ISO 639-1 code of the text's language, judged from its middle."""
    start = max(0, len(text) - _LANGUAGE_SAMPLE) // 2
    return _detect(text[start : start + _LANGUAGE_SAMPLE].encode(errors="ignore"))["language"]


def with_unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _is_meant_as_utf_8(data: bytes) -> bool:
    """For one stray byte, chardet would read all the other letters in a wrong encoding."""
    if data.isascii():
        return False
    text = data.decode(errors="replace")
    stray = text.count("\ufffd")
    sound = len(text) - len(text.encode("ascii", "ignore")) - stray
    return data.startswith(codecs.BOM_UTF8) or sound >= _SOUND_LETTERS_PER_STRAY * stray


def _detect(data: bytes, declared: str | None = None) -> dict[str, str | None]:
    import chardet

    candidates = _candidates(declared)
    ranked = chardet.detect_all(
        _TERMINAL_ESCAPE.sub(b" ", data),  # It would take a log in colours for binary.
        ignore_threshold=True,
        max_bytes=max(len(data), 1),
        encoding_era=chardet.EncodingEra.ALL if candidates else chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        include_encodings=candidates,
        no_match_encoding=candidates[0] if candidates else "cp1252",
    )
    # A short Western text often scores a little higher as Central European, where £5 is Ł5.
    best = ranked[0]
    western = next((one for one in ranked if one["encoding"] == _WESTERN), best)
    is_near = western["confidence"] >= _NEAR_TIE * best["confidence"]
    found = western if is_near or _reads_as_western(data, best["encoding"]) else best
    return {"encoding": found["encoding"], "language": found["language"]}


def _reads_as_western(data: bytes, encoding: str | None) -> bool:
    """Then the text cannot tell them apart, and an edit is best saved in the commoner one."""
    return data.decode(encoding or UTF_8, "replace") == data.decode(_WESTERN, "replace")


def _candidates(declared: str | None) -> list[str] | None:
    """The encodings to choose from, or None if the label says nothing that can be relied on."""
    from chardet.registry import lookup_encoding

    label = lookup_encoding(declared) if declared and declared.isprintable() else None
    if label is None or codecs.lookup(label).name in _SERVERS_DEFAULTS:
        return None
    return [label, *_UNICODE]
