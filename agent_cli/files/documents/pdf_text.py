"""Reads a PDF page's characters with their places, and joins them into pieces of text."""

import ctypes
import math
import string
from collections.abc import Iterator
from typing import Any

from pypdfium2 import raw  # type: ignore[import-untyped]

from agent_cli.files.documents import marks
from agent_cli.files.documents.pdf_layout import Piece, turned
from agent_cli.util.text import fix_surrogates

# These distances are in sizes of the font.
_NEW_LINE = 0.7
_NEW_CELL = 0.9
_NEW_WORD = 0.5
_NEW_WORD_BETWEEN_OBJECTS = 0.2
_RAISED = 0.15
_LOWERED = -0.08
_SMALLER = 0.9
_FAR_SMALLER = 0.3
"""Such text is a line of its own under a large title."""

_SKEW_DEGREES = 8
"""A scan's lines lean a little, each by its own angle."""
_BROKEN_WORD_HYPHENS = (0x02, 0xFFFE)
_SYMBOL_FONTS = ("Symbol", "OpenSymbol", "StandardSym")
_TEX_SYMBOL_FONTS = ("CMSY", "LMMathSymbols")
_LAM = "\u0644"
_ALEFS = frozenset("\u0622\u0623\u0625\u0627")
_NEGATION = "\u0338"
"""The stroke that TeX draws over = to make ≠."""


def text_pieces(layer: Any) -> list[Piece]:
    """The pieces in the order of drawing, with their raised and lowered parts marked."""
    pieces: list[Piece] = []
    shift = ""
    for character, after_space, starts_object in _characters(layer):
        piece = pieces[-1] if pieces else None
        if piece is None or not _continues(piece, character):
            if piece and shift:
                piece.text += marks.END
            pieces.append(character)
            shift = ""
            continue
        size = max(piece.size, character.size)
        gap = _gap(piece, character)
        word_gap = _NEW_WORD_BETWEEN_OBJECTS if starts_object else _NEW_WORD
        space = " " if after_space or gap > word_gap * size else ""
        if _shift(character, piece) and len(piece.text) <= 3 and not shift:
            # The piece began with the small part, as a footnote does.
            piece.text = f"{_shift(character, piece)}{piece.text}{marks.END}"
        new_shift = _shift(piece, character)
        if new_shift != shift:
            space = f"{marks.END if shift else ''}{space}{new_shift}"
        shift = new_shift
        piece.text += space + character.text
        piece.left = min(piece.left, character.left)
        piece.right = max(piece.right, character.right)
        if not shift:
            piece.baseline, piece.size = character.baseline, character.size
    if shift:
        pieces[-1].text += marks.END
    for piece in pieces:
        text = marks.resolved(fix_surrogates(piece.text))
        piece.text = text.replace(f"{_NEGATION}=", "≠").replace(f"={_NEGATION}", "≠")
    return _joined_leftwards(pieces)


def _joined_leftwards(pieces: list[Piece]) -> list[Piece]:
    """A number in Arabic or Hebrew text starts at its far end, which looks like a gap at first."""
    joined = pieces[:1]
    for piece in pieces[1:]:
        last = joined[-1]
        if piece.left < last.left and _continues(last, piece) and not last.text.isascii():
            last.text += f" {piece.text}"
            last.left = piece.left
        else:
            joined.append(piece)
    return joined


def _continues(piece: Piece, character: Piece) -> bool:
    size = max(piece.size, character.size)
    is_shifted = _shift(piece, character) or _shift(character, piece)
    limit = _NEW_LINE * size if is_shifted else _NEW_LINE / 2 * min(piece.size, character.size)
    return (
        piece.angle == character.angle
        and abs(character.baseline - piece.baseline) < limit
        and _gap(piece, character) < _NEW_CELL * size
    )


def _gap(piece: Piece, character: Piece) -> float:
    """On whichever side it is, since Arabic and Hebrew run to the left."""
    return max(character.left - piece.right, piece.left - character.right)


def _shift(line: Piece, small: Piece) -> str:
    """The mark for smaller text that stands above or below the line, or else ""."""
    if not _FAR_SMALLER * line.size < small.size <= _SMALLER * line.size:
        return ""
    rise = (small.baseline - line.baseline) / line.size
    return marks.RAISED if rise > _RAISED else marks.LOWERED if rise < _LOWERED else ""


def _characters(layer: Any) -> Iterator[tuple[Piece, bool, bool]]:
    """Each visible character, whether a space precedes it, and whether it starts a text object."""
    x, y, box = ctypes.c_double(), ctypes.c_double(), raw.FS_RECTF()
    after_space = is_taken = False
    last_object = None
    size, angle, font = 1.0, 0, ""
    for index in range(raw.FPDFText_CountChars(layer)):
        if is_taken:
            is_taken = False
            continue
        code = raw.FPDFText_GetUnicode(layer, index)
        if code in (0x20, 0xA0, 0x09, 0x0A, 0x0D):
            after_space = after_space or code not in (0x0A, 0x0D)
            continue
        text_object = bytes(raw.FPDFText_GetTextObject(layer, index))
        starts_object = text_object != last_object
        if starts_object:
            size, angle = _size_and_angle(layer, index)
            font = _font_name(layer, index)
            last_object = text_object
        raw.FPDFText_GetCharOrigin(layer, index, x, y)
        raw.FPDFText_GetLooseCharBox(layer, index, box)
        left, baseline = turned(x.value, y.value, angle)
        width = box.top - box.bottom if angle % 180 == 90 else box.right - box.left
        text = _character(code, font)
        if text in _ALEFS and _is_reversed_ligature(layer, index):
            text, is_taken = _LAM + text, True
        yield Piece(text, left, left + width, baseline, size, angle), after_space, starts_object
        after_space = False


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
    if code < 0x20 or code > 0x10FFFF:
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
    return _NEGATION if character == "6" and font.startswith(_TEX_SYMBOL_FONTS) else character
