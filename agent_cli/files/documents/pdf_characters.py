"""Reads a PDF page's characters from PDFium, with their places."""

import ctypes
import math
import re
import string
import sys
from collections.abc import Iterator
from typing import Any

from pypdfium2 import raw  # type: ignore[import-untyped]

from agent_cli.files.documents import marks
from agent_cli.files.documents.pdf_layout import Piece, turned

_WORD = re.compile("([ \xa0\t\r\n]*)([^ \xa0\t\r\n]+)")
_KERNING = 0.15
"""How far a word's width may differ from the sum of its letters', in sizes of the font."""
_SKEW_DEGREES = 8
"""A scan's lines lean a little, each by its own angle."""
_BROKEN_WORD_HYPHENS = (0x02, 0xFFFE)
_SYMBOL_FONTS = ("Symbol", "OpenSymbol", "StandardSym")
_TEX_SYMBOL_FONTS = ("CMSY", "LMMathSymbols")
_LAM = "\u0644"
_ALEFS = frozenset("\u0622\u0623\u0625\u0627")
NEGATION = "\u0338"
"""The stroke that TeX draws over = to make ≠."""


class Characters:
    """The visible characters in the order of drawing.

    Asking for each one's place takes most of the time of reading. So a word that is as wide as
    its letters were before, and thus hides no gap, comes as one piece.
    """

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self._x, self._y, self._box = ctypes.c_double(), ctypes.c_double(), raw.FS_RECTF()
        self._object = b""
        self._size, self._angle, self._font = 1.0, 0, ""
        self._widths: dict[tuple[str, float], dict[str, float]] = {}

    def __iter__(self) -> Iterator[tuple[Piece, bool, bool]]:
        """Each piece, whether a space precedes it, and whether it starts a text object."""
        layer, code_at = self._layer, raw.FPDFText_GetUnicode
        codes = [code_at(layer, index) for index in range(raw.FPDFText_CountChars(layer))]
        text = "".join([chr(code) if code <= sys.maxunicode else "\ufffd" for code in codes])
        for word in _WORD.finditer(text):
            after_space = bool(word[1].strip("\r\n"))
            index, end = word.span(2)
            while index < end:
                starts_object = self._enter_object(index)
                piece = self._whole(word[2], index) if index == word.start(2) else None
                if piece:
                    index = end
                else:
                    piece = self._single(text[index], index)
                    if text[index] in _ALEFS and _is_reversed_ligature(layer, index):
                        piece.text = _LAM + piece.text
                        index += 1
                    index += 1
                yield piece, after_space, starts_object
                after_space = False

    def _enter_object(self, index: int) -> bool:
        previous, self._object = self._object, self._object_at(index)
        if previous == self._object:
            return False
        self._size, self._angle = _size_and_angle(self._layer, index)
        self._font = _font_name(self._layer, index)
        return True

    def _object_at(self, index: int) -> bytes:
        return bytes(raw.FPDFText_GetTextObject(self._layer, index))

    def _single(self, character: str, index: int) -> Piece:
        box = self._box
        raw.FPDFText_GetLooseCharBox(self._layer, index, box)
        width = box.top - box.bottom if self._angle % 180 == 90 else box.right - box.left
        text = _character(ord(character), self._font)
        if text == character:
            self._widths.setdefault((self._font, self._size), {})[character] = width
        left, baseline = self._origin(index)
        return Piece(text, left, left + width, baseline, self._size, self._angle)

    def _whole(self, word: str, start: int) -> Piece | None:
        last = start + len(word) - 1
        try:
            width = sum(map(self._widths[self._font, self._size].__getitem__, word))
        except KeyError:
            return None
        if self._angle or self._object_at(last) != self._object:
            return None
        left, baseline = self._origin(start)
        raw.FPDFText_GetLooseCharBox(self._layer, last, self._box)
        right = self._box.right
        if abs(right - left - width) > _KERNING * self._size or not _ALEFS.isdisjoint(word):
            return None
        return Piece(word, left, right, baseline, self._size)

    def _origin(self, index: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._layer, index, self._x, self._y)
        return turned(self._x.value, self._y.value, self._angle)


def _is_reversed_ligature(layer: Any, index: int) -> bool:
    """PDFium gives the two letters of the one glyph for lam and alef in the wrong order."""
    if raw.FPDFText_GetUnicode(layer, index + 1) != ord(_LAM):
        return False
    boxes = raw.FS_RECTF(), raw.FS_RECTF()
    for offset, box in enumerate(boxes):
        raw.FPDFText_GetLooseCharBox(layer, index + offset, box)
    return bytes(boxes[0]) == bytes(boxes[1])


def _size_and_angle(layer: Any, index: int) -> tuple[float, int]:
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(layer, index, matrix)
    font_size = raw.FPDFText_GetFontSize(layer, index)
    size = abs(font_size) * math.hypot(matrix.c, matrix.d)
    degrees = math.degrees(math.atan2(matrix.b, matrix.a)) + (180 if font_size < 0 else 0)
    square = round(degrees / 90) * 90
    angle = square if abs(degrees - square) < _SKEW_DEGREES else round(degrees)
    if size < 2:  # A Type 3 font has a scale of its own, which only the character's box shows.
        box = raw.FS_RECTF()
        raw.FPDFText_GetLooseCharBox(layer, index, box)
        size = max(size, box.top - box.bottom, 0.1)
    return size, angle % 360


def _font_name(layer: Any, index: int) -> str:
    """Without the prefix that marks a subset."""
    name = ctypes.create_string_buffer(256)
    raw.FPDFText_GetFontInfo(layer, index, name, len(name), None)
    return name.value.decode("latin-1").rpartition("+")[2]


def _character(code: int, font: str) -> str:
    if code in _BROKEN_WORD_HYPHENS:
        return "-"
    if code < 0x20:
        return "\ufffd"
    character = chr(code)
    is_private = 0xF020 <= code <= 0xF0FF
    # Many PDFs call a glyph of the Symbol font by the Latin letter at its code: m for μ.
    if font.startswith(_SYMBOL_FONTS) and (is_private or character in string.ascii_letters):
        return marks.in_font(character, "Symbol")
    if is_private:
        return marks.in_font(character, font.removesuffix("-Regular"))
    if character == "`" and "rupee" in font.lower():
        return "₹"
    return NEGATION if character == "6" and font.startswith(_TEX_SYMBOL_FONTS) else character
