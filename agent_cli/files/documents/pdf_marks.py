"""Finds what a PDF page shows besides its text: pictures, drawings, a form's values, comments."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from pypdfium2 import raw  # type: ignore[import-untyped]

from agent_cli.files.documents import marks
from agent_cli.files.documents.pdf_layout import Piece
from agent_cli.files.documents.pdf_text import turned

Box = tuple[float, float, float, float]
"""Left, bottom, right and top."""

_SIZE = 10
_MIN_PICTURE_POINTS = 6
"""Anything thinner is a rule or a bullet."""
_SEGMENTS_OF_A_RECTANGLE = 5
_MIN_DRAWING_SEGMENTS = 60
_TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICE_FIELDS = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_PASSWORD_FLAG = 1 << 13
_NOT_SHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_ALWAYS_NAMED = {
    raw.FPDF_ANNOT_STRIKEOUT: "Struck out",
    raw.FPDF_ANNOT_STAMP: "Stamp",
    raw.FPDF_ANNOT_INK: "Handwriting",
    raw.FPDF_ANNOT_FILEATTACHMENT: "Attached file",
}


def picture_marks(page: Any, angle: int) -> list[Piece]:
    pictures: list[Box] = []
    curves: list[Box] = []
    segments = 0
    for outermost in page.get_objects(max_depth=1):
        is_group = outermost.type == raw.FPDF_PAGEOBJ_FORM
        for shape in page.get_objects(form=outermost, level=1) if is_group else [outermost]:
            if shape.type == raw.FPDF_PAGEOBJ_IMAGE:
                pictures.append(_bounds(shape))
            elif shape.type == raw.FPDF_PAGEOBJ_PATH:
                count = raw.FPDFPath_CountSegments(shape)
                if count > _SEGMENTS_OF_A_RECTANGLE and _is_curved(shape, count):
                    segments += count
                    curves.append(_bounds(shape))
    found = [_at(box, marks.picture(), angle) for box in _joined(pictures) if _is_large(box)]
    if segments >= _MIN_DRAWING_SEGMENTS:
        found.append(_at(_around(curves), marks.picture(kind="Drawing"), angle))
    return found


def annotation_texts(page: Any, form: Any, angle: int) -> Iterator[Piece]:
    """A form's values and readers' comments. `form` is None if the document has none."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            text = _annotation_text(annotation, form)
            box = raw.FS_RECTF()
            if text and raw.FPDFAnnot_GetRect(annotation, box):
                yield _at((box.left, box.bottom, box.right, box.top), " ".join(text.split()), angle)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _annotation_text(annotation: Any, form: Any) -> str:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    is_hidden = raw.FPDFAnnot_GetFlags(annotation) & _NOT_SHOWN
    if is_hidden or kind in (raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_LINK):
        return ""
    if kind == raw.FPDF_ANNOT_WIDGET:
        return _field_value(annotation, form)
    contents = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    if kind in _ALWAYS_NAMED:
        return marks.picture(contents, _ALWAYS_NAMED[kind])
    if kind == raw.FPDF_ANNOT_FREETEXT:  # People fill in forms that have no fields with these.
        return contents
    return contents and f"[Comment: {contents}]"


def _field_value(field: Any, form: Any) -> str:
    kind = raw.FPDFAnnot_GetFormFieldType(form, field) if form else -1
    if kind == -1:  # Merging files often leaves fields that belong to no form.
        return _string(raw.FPDFAnnot_GetStringValue, field, b"V")
    if kind in _TICKED_FIELDS:
        return "☑" if raw.FPDFAnnot_IsChecked(form, field) else "☐"
    if kind == raw.FPDF_FORMFIELD_SIGNATURE:
        return "[Signature]" if raw.FPDFAnnot_HasKey(field, b"V") else ""
    if kind in _CHOICE_FIELDS:
        options = range(raw.FPDFAnnot_GetOptionCount(form, field))
        chosen = [
            number for number in options if raw.FPDFAnnot_IsOptionSelected(form, field, number)
        ]
        if chosen:
            return ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, field, n) for n in chosen)
    elif raw.FPDFAnnot_GetFormFieldFlags(form, field) & _PASSWORD_FLAG:
        return ""
    return _string(raw.FPDFAnnot_GetFormFieldValue, form, field)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (raw.FPDF_WCHAR * (size // 2 + 1))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")


def _is_curved(path: Any, count: int) -> bool:
    """Whether it has a curve or a slanting line, which the rules of a table have not."""
    x, y = ctypes.c_float(), ctypes.c_float()
    last = (0.0, 0.0)
    for index in range(count):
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


def _is_large(box: Box) -> bool:
    return min(box[2] - box[0], box[3] - box[1]) >= _MIN_PICTURE_POINTS


def _at(box: Box, text: str, angle: int) -> Piece:
    """The text on the first line of the box, or in its middle if it has room for only one."""
    along, across = zip(turned(*box[:2], angle), turned(*box[2:], angle), strict=True)
    middle = sum(across) / 2 - _SIZE / 3
    baseline = middle if max(across) - min(across) < 3 * _SIZE else max(across) - _SIZE
    return Piece(text, min(along), max(along), baseline, _SIZE, angle)
