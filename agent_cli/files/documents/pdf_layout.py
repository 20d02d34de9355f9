"""Arranges the pieces of a PDF page in lines, with spaces that keep each in its column."""

import math
import re
import statistics
from dataclasses import dataclass, field, replace

Box = tuple[float, float, float, float]
"""Left, bottom, right and top."""

CHARACTER_WIDTH = 0.45
"""Of the font's size. It is less than most fonts' mean, so that a cell rarely passes the next."""

_SAME_LINE = 0.5
_MARK_SIZE = 10
_WORD_GAP = 0.5
_PARAGRAPH_GAP = 1.9
_MAX_COLUMN = 400
_MAX_ARRANGED_LINES = 1_000
"""Arranging takes quadratic time, and only a map has more."""
_MAX_WORDS_IN_A_CELL = 4
_MAX_PIECES_IN_MARGINS = 12
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdcf\ufe70-\ufefc]")


@dataclass
class Piece:
    """Text with no wide gap in it. Its place is along and across its own direction of writing."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    angle: int = 0


def turned(x: float, y: float, angle: int) -> tuple[float, float]:
    """A point along and across a direction of writing."""
    if angle == 0:
        return x, y
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return x * cosine + y * sine, y * cosine - x * sine


def placed(box: Box, text: str, angle: int) -> Piece:
    """The text on the first line of the box, or in its middle if it has room for only one."""
    along, across = zip(turned(*box[:2], angle), turned(*box[2:], angle), strict=True)
    middle = sum(across) / 2 - _MARK_SIZE / 3
    baseline = middle if max(across) - min(across) < 3 * _MARK_SIZE else max(across) - _MARK_SIZE
    return Piece(text, min(along), max(along), baseline, _MARK_SIZE, angle)


def is_within(piece: Piece, box: Box) -> bool:
    """Whether any of it is."""
    corners = [turned(x, y, piece.angle) for x in box[::2] for y in box[1::2]]
    along, across = [x for x, _ in corners], [y for _, y in corners]
    is_level = min(across) - piece.size < piece.baseline < max(across)
    return is_level and min(along) < piece.right and piece.left < max(along)


@dataclass(eq=False)
class _Line:
    pieces: list[Piece] = field(default_factory=list)

    @property
    def first(self) -> Piece:
        return self.pieces[0]

    def is_level_with(self, piece: Piece) -> bool:
        small, large = sorted((piece.size, self.first.size))
        tolerance = min(_SAME_LINE * large, small)
        is_near = abs(piece.baseline - self.first.baseline) < tolerance
        return is_near and piece.angle == self.first.angle

    def is_under(self, other: "_Line") -> bool:
        is_lower = self.first.baseline < other.first.baseline - other.first.size / 2
        return is_lower and self.first.angle == other.first.angle and self._crosses(other)

    def _crosses(self, other: "_Line") -> bool:
        return any(_overlap(own, piece) for own in self.pieces for piece in other.pieces)

    def has_room_for(self, other: "_Line") -> bool:
        return self.is_level_with(other.first) and not self._crosses(other)


def page_lines(pieces: list[Piece], floating: list[Piece]) -> list[str]:
    """The page's text.

    Args:
        pieces: In the order of drawing, which keeps columns of prose apart.
        floating: What has a place but none in that order: a form's values, and marks.
    """
    if sum(bool(_RIGHT_TO_LEFT.search(piece.text)) for piece in pieces) > len(pieces) / 2:
        # In the order of reading, a label comes before its value and a box before its label.
        pieces, floating = _mirrored(pieces), _mirrored(floating)
    lines: list[_Line] = []
    for block in _blocks(_with_footer_last(pieces)):
        if len(lines) < _MAX_ARRANGED_LINES:
            _add_block(lines, block)
        else:
            lines += block
    for piece in sorted(floating, key=lambda piece: (-piece.baseline, piece.left)):
        _add_floating(lines, piece)
    if not lines:
        return []
    unit = CHARACTER_WIDTH * statistics.median(piece.size for piece in pieces or floating)
    margins: dict[int, float] = {}
    for piece in [*pieces, *floating]:
        margins[piece.angle] = min(piece.left, margins.get(piece.angle, piece.left))
    texts: list[str] = []
    for previous, line in zip([lines[0], *lines], lines, strict=False):
        distance = abs(previous.first.baseline - line.first.baseline)
        is_broken_word = texts and texts[-1].endswith("-")
        if distance > _PARAGRAPH_GAP * line.first.size and not is_broken_word:
            texts.append("")
        texts.append(_spaced(line, margins[line.first.angle], unit))
    return texts


def _mirrored(pieces: list[Piece]) -> list[Piece]:
    return [replace(piece, left=-piece.right, right=-piece.left) for piece in pieces]


def _with_footer_last(pieces: list[Piece]) -> list[Piece]:
    """Word draws it first, where it would part the lines that stand over it from the others."""
    count = min(_MAX_PIECES_IN_MARGINS, len(pieces) // 2)
    bottom = min((piece.baseline for piece in pieces[count:] if piece.angle == 0), default=0)

    def is_footer(piece: Piece) -> bool:
        return piece.angle == 0 and piece.baseline < bottom - _PARAGRAPH_GAP * piece.size

    return sorted(pieces, key=is_footer)


def _blocks(pieces: list[Piece]) -> list[list[_Line]]:
    """The lines, in runs that go down the page."""
    blocks: list[list[_Line]] = []
    for piece in pieces:
        last = blocks[-1][-1] if blocks else None
        if last and last.is_level_with(piece):
            last.pieces.append(piece)
        elif last and piece.angle == last.first.angle and piece.baseline < last.first.baseline:
            blocks[-1].append(_Line([piece]))
        else:
            blocks.append([_Line([piece])])
    return blocks


def _add_block(lines: list[_Line], block: list[_Line]) -> None:
    """Short lines beside earlier ones are a table's cells, and long ones a column of prose."""
    rows = [next((row for row in reversed(lines) if row.has_room_for(new)), None) for new in block]
    beside = [line for line, row in zip(block, rows, strict=True) if row]
    words = [max(map(_words, line.pieces)) for line in beside]
    is_table = bool(words) and statistics.median(words) <= _MAX_WORDS_IN_A_CELL
    position = None
    for line, row, limit in zip(block, rows, _limits(lines, block), strict=True):
        if is_table and row:
            row.pieces += line.pieces
            position = lines.index(row) + 1
            continue
        if position is None:
            position = lines.index(limit) if limit else len(lines)
        while position < len(lines) and _is_passed(lines[position], line, limit, is_table):
            position += 1
        lines.insert(position, line)
        position += 1


def _limits(lines: list[_Line], block: list[_Line]) -> list[_Line | None]:
    """For each line of the block, the first that it must precede. Headings are often drawn last."""
    limits: list[_Line | None] = []
    end = len(lines)
    for new in reversed(block):
        end = next((index for index in range(end) if lines[index].is_under(new)), end)
        limits.append(lines[end] if end < len(lines) else None)
    return limits[::-1]


def _is_passed(earlier: _Line, new: _Line, limit: _Line | None, is_table: bool) -> bool:
    return earlier.first.baseline > new.first.baseline if is_table else earlier is not limit


def _add_floating(lines: list[_Line], piece: Piece) -> None:
    def distance(line: _Line) -> float:
        gaps = (max(0, own.left - piece.right, piece.left - own.right) for own in line.pieces)
        return min(gaps) + abs(line.first.baseline - piece.baseline)

    if level := [line for line in lines if line.is_level_with(piece)]:
        min(level, key=distance).pieces.append(piece)
        return
    above = [
        (distance(line), index + 1)
        for index, line in enumerate(lines)
        if line.first.baseline > piece.baseline and line.first.angle == piece.angle
    ]
    lines.insert(min(above, default=(0, 0))[1], _Line([piece]))


def _spaced(line: _Line, margin: float, unit: float) -> str:
    text = ""
    previous = None
    for piece in sorted(line.pieces, key=lambda piece: piece.left):
        column = min(round((piece.left - margin) / unit), _MAX_COLUMN)
        if previous and piece.left - previous.right < _WORD_GAP * piece.size:
            text += " "
        else:
            text = text.ljust(column) if previous is None else f"{text}  ".ljust(column)
        text += piece.text
        previous = piece
    return text


def _words(piece: Piece) -> float:
    # Chinese, Japanese and Thai put no spaces between words.
    return max(piece.text.count(" ") + 1, (piece.right - piece.left) / piece.size / 3)


def _overlap(one: Piece, other: Piece) -> bool:
    return one.left < other.right and other.left < one.right
