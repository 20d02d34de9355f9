"""Reads what is written over a PDF page: a form's values, and comments."""

from collections.abc import Callable, Iterator
from typing import Any

from pypdfium2 import raw  # type: ignore[import-untyped]

from agent_cli.files.documents import marks
from agent_cli.files.documents.pdf_layout import Piece, placed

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


def annotation_texts(page: Any, form: Any, angle: int) -> Iterator[Piece]:
    """A form's values and readers' comments. `form` is None if the document has none."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            text = _annotation_text(annotation, form)
            box = raw.FS_RECTF()
            if text and raw.FPDFAnnot_GetRect(annotation, box):
                corners = (box.left, box.bottom, box.right, box.top)
                yield placed(corners, " ".join(text.split()), angle)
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
