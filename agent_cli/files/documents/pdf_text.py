"""Joins a PDF page's characters into pieces of text."""

from typing import Any

from agent_cli.files.documents import marks
from agent_cli.files.documents.pdf_characters import NEGATION, Characters
from agent_cli.files.documents.pdf_layout import Piece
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


def text_pieces(layer: Any) -> list[Piece]:
    """The pieces in the order of drawing, with their raised and lowered parts marked."""
    pieces: list[Piece] = []
    shift = ""
    for character, after_space, starts_object in Characters(layer):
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
        piece.text = text.replace(f"{NEGATION}=", "≠").replace(f"={NEGATION}", "≠")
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
