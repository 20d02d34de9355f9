"""Finds the pictures and drawings of a PDF page, and its lines that tick or strike out."""

import ctypes
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

from pypdfium2 import raw  # type: ignore[import-untyped]

from agent_cli.files.documents import marks
from agent_cli.files.documents.pdf_layout import Box, Piece, placed

_MIN_PICTURE_POINTS = 6
"""Anything thinner is a rule or a bullet."""
_MAX_CHECK_BOX_POINTS = 18
_MAX_SMALL_SHAPES = 1_000
"""Matching ticks to boxes takes quadratic time, and only a plot or a map has more."""
_SEGMENTS_OF_A_RECTANGLE = 5
_MIN_DRAWING_SEGMENTS = 60
_MAX_RULE_POINTS = 3
_NEARLY_WHITE = 200
_BASELINE = attrgetter("baseline")


def shape_marks(page: Any, layer: Any, texts: list[Piece], angle: int) -> list[Piece]:
    pictures: list[Box] = []
    curves: list[Box] = []
    small: list[tuple[Box, Any]] = []
    rules: list[Box] = []
    segments = 0
    for box, shape in _shapes(page):
        if min(_sides(box)) > 2 and max(_sides(box)) < 2 * _MAX_CHECK_BOX_POINTS:
            small.append((box, shape))
        if shape.type == raw.FPDF_PAGEOBJ_IMAGE:
            pictures.append(box)
            continue
        count = raw.FPDFPath_CountSegments(shape)
        if count > _SEGMENTS_OF_A_RECTANGLE and _is_curved(shape):
            segments += count
            curves.append(box)
        elif _sides(box)[1] < _MAX_RULE_POINTS < _sides(box)[0]:
            rules.append(box)
    large = (box for box in _joined(pictures) if min(_sides(box)) >= _MIN_PICTURE_POINTS)
    found = [placed(box, marks.picture(), angle) for box in large]
    if segments >= _MIN_DRAWING_SEGMENTS:
        found.append(placed(_around(curves), marks.picture(kind="Drawing"), angle))
    if len(small) <= _MAX_SMALL_SHAPES:
        boxes = (placed(box, sign, angle) for box, sign in _check_boxes(small).items())
        found += [box for box in boxes if _has_label(box, texts)]
    if len(rules) <= _MAX_SMALL_SHAPES:
        found += _struck_out(rules, texts, layer)
    return found


def _shapes(page: Any) -> Iterator[tuple[Box, Any]]:
    edges = page.get_bbox()
    for outermost in page.get_objects(max_depth=1):
        is_group = outermost.type == raw.FPDF_PAGEOBJ_FORM
        for shape in page.get_objects(form=outermost, level=1) if is_group else [outermost]:
            is_shape = shape.type in (raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH)
            if is_shape and _touch(box := _bounds(shape), edges):
                yield box, shape


def _check_boxes(small: list[tuple[Box, Any]]) -> dict[Box, str]:
    """A form that was printed to PDF has its answers only as lines in squares."""
    found: dict[Box, str] = {}
    for box, shape in small:
        if _is_square_outline(box, shape):
            inside = [other for place, other in small if _holds_middle(box, place)]
            if any(other.type == raw.FPDF_PAGEOBJ_IMAGE or _is_curved(other) for other in inside):
                found[box] = "☒"
            else:
                found[box] = "■" if any(map(_is_filled, inside)) else "☐"
    return found


def _is_square_outline(box: Box, shape: Any) -> bool:
    short, long = sorted(_sides(box))
    return (
        shape.type == raw.FPDF_PAGEOBJ_PATH
        and _MIN_PICTURE_POINTS <= short <= long <= min(1.2 * short, _MAX_CHECK_BOX_POINTS)
        and raw.FPDFPath_CountSegments(shape) == _SEGMENTS_OF_A_RECTANGLE
        and _draw_mode(shape)[1]
        and not _is_curved(shape)
    )


def _has_label(box: Piece, texts: list[Piece]) -> bool:
    """Whether text is beside it and none in it. A letter or a field in it speaks for itself."""
    middle = (box.left + box.right) / 2
    level = [text for text in texts if abs(text.baseline - box.baseline) < box.size * 0.7]
    return bool(level) and not any(text.left < middle < text.right for text in level)


def _struck_out(rules: list[Box], texts: list[Piece], layer: Any) -> Iterator[Piece]:
    """A line through the middle of text, and no longer than it, as the grid of a chart is."""
    level = sorted((text for text in texts if text.angle == 0), key=_BASELINE)
    for left, bottom, right, top in rules:
        height = (bottom + top) / 2
        nearest = bisect_left(level, height - _MAX_CHECK_BOX_POINTS, key=_BASELINE)
        for text in level[nearest : bisect_left(level, height, key=_BASELINE)]:
            is_through = 0.18 < (height - text.baseline) / text.size < 0.45
            if is_through and text.left - text.size < left and right < text.right + text.size:
                inset = text.size / 5
                words = layer.get_text_bounded(left + inset, bottom, right - inset, top)
                if any(map(str.isalnum, words)):
                    mark = marks.picture(words, "Struck out")
                    yield replace(text, text=mark, left=max(left, text.left) + inset, right=right)


def _draw_mode(path: Any) -> tuple[bool, bool]:
    """Whether it is filled, and whether it is outlined."""
    fill, stroke = ctypes.c_int(), ctypes.c_int()
    raw.FPDFPath_GetDrawMode(path, fill, stroke)
    return bool(fill.value), bool(stroke.value)


def _is_filled(path: Any) -> bool:
    *colour, opacity = (ctypes.c_uint() for _ in range(4))
    raw.FPDFPageObj_GetFillColor(path, *colour, opacity)
    is_dark = min(part.value for part in colour) < _NEARLY_WHITE and opacity.value > 0
    return is_dark and _draw_mode(path)[0]


def _is_curved(path: Any) -> bool:
    """Whether it has a curve or a slanting line, which the rules of a table have not."""
    x, y = ctypes.c_float(), ctypes.c_float()
    last = (0.0, 0.0)
    for index in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        is_drawn = raw.FPDFPathSegment_GetType(segment) != raw.FPDF_SEGMENT_MOVETO
        if is_drawn and x.value != last[0] and y.value != last[1]:
            return True
        last = (x.value, y.value)
    return False


def _bounds(shape: Any) -> Box:
    box: Box = shape.get_bounds()
    while shape.container is not None:
        shape = shape.container
        box = shape.get_matrix().on_rect(*box)
    return box


def _joined(boxes: list[Box]) -> list[Box]:
    """Scanners and printer drivers store one picture as many strips."""
    joined: list[Box] = []
    for box in boxes:
        if joined and _touch(joined[-1], box):
            joined[-1] = _around([joined[-1], box])
        else:
            joined.append(box)
    return joined


def _touch(one: Box, other: Box) -> bool:
    return all(one[low] <= other[low + 2] + 1 and other[low] <= one[low + 2] + 1 for low in (0, 1))


def _around(boxes: list[Box]) -> Box:
    lefts, bottoms, rights, tops = zip(*boxes, strict=True)
    return min(lefts), min(bottoms), max(rights), max(tops)


def _sides(box: Box) -> tuple[float, float]:
    return box[2] - box[0], box[3] - box[1]


def _holds_middle(box: Box, other: Box) -> bool:
    return all(box[low] < (other[low] + other[low + 2]) / 2 < box[low + 2] for low in (0, 1))
