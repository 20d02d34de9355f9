"""Puts into an RTF file's text what anydoc would drop or change."""

import re

from agent_cli.files.documents import marks

_CONTROL_WORDS = rb"(?:\\[a-z]+-?\d* ?|[\r\n])*+"
_TEXT = rb"(?:[^\\{};]|\\'[0-9a-f]{2})++(?!;)"
"""An entry of the table of fonts or styles looks like text, but ends in a semicolon."""
_SHIFTS = {rb"super|up[1-9]\d*": marks.RAISED, rb"sub|dn[1-9]\d*": marks.LOWERED}
_SYMBOL_FONT = re.compile(rb"\{\\f(\d+)(?:[^{}]|\{[^{}]*\})*?(?<=[ }])(Symbol|Wingdings);")
_SYMBOL_FIELD = re.compile(
    rb'\{\\field\s*\{\\\*\\fldinst\s*\{?[^{}]*?SYMBOL (\d{1,3}) \\\\f "(\w+)"'
)


def prepared(data: bytes) -> bytes:
    for keywords, start in _SHIFTS.items():
        data = _mark_shifted(data, keywords, start)
    for number, font in set(_SYMBOL_FONT.findall(data)):
        data = _spell_out_font(data, number, font.decode())
    data = _SYMBOL_FIELD.sub(_with_symbol, data)
    # Without their keywords, the page header and footer are groups of ordinary text.
    return re.sub(rb"\{\\(header|footer)[lrf]?\b ?", rb"{[Page \1] ", data)


def _with_symbol(field: re.Match[bytes]) -> bytes:
    return _escaped(marks.in_font(chr(int(field[1])), field[2].decode())) + field[0]


def _mark_shifted(data: bytes, keywords: bytes, start: str) -> bytes:
    shifted = rb"((?<!\\)\\(?:%b)\b ?%b)(%b)" % (keywords, _CONTROL_WORDS, _TEXT)
    return re.sub(
        shifted, lambda found: found[1] + _escaped(start) + found[2] + _escaped(marks.END), data
    )


def _spell_out_font(data: bytes, number: bytes, font: str) -> bytes:
    def spelt_out(found: re.Match[bytes]) -> bytes:
        if re.search(rb"\\(f\d|plain)", found[2]):  # Another font has taken over.
            return found[0]
        codes = re.sub(rb"\\'(..)", lambda code: bytes.fromhex(code[1].decode()), found[3])
        text = codes.decode("latin-1").replace("\r", "").replace("\n", "")
        return found[1] + found[2] + _escaped(marks.in_font(text, font))

    return re.sub(rb"((?<!\\)\\f%b\b ?)(%b)(%b)" % (number, _CONTROL_WORDS, _TEXT), spelt_out, data)


def _escaped(text: str) -> bytes:
    signed = (code - 0x10000 if code > 0x7FFF else code for code in map(ord, text))
    return b"{\\uc1%b}" % b"".join(b"\\u%d?" % code for code in signed)
