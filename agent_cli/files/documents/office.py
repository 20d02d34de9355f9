"""Reads the files of office programs through anydoc, which is never asked to use the network."""

import re
import zipfile
import zlib
from collections.abc import Callable

import anydoc
from lxml import etree  # type: ignore[import-untyped]

from agent_cli.files.documents import formats, marks, open_document, rtf, slides, word
from agent_cli.files.documents.document import DATA_ADVICE, Document, DocumentError
from agent_cli.files.documents.markdown import Writer
from agent_cli.files.documents.package import Package, TooLargeError
from agent_cli.files.documents.workbook import workbook_text

_KINDS = {
    **dict.fromkeys(["doc", "docx"], "Word"),
    **dict.fromkeys(["ppt", "pptx"], "PowerPoint"),
    **dict.fromkeys(["odt", "odp", "ods"], "OpenDocument"),
    "xlsx": "Excel",
    "rtf": "RTF",
    "epub": "EPUB",
}
_UNPREPARED = "headers and comments are left out, 10⁶ reads as 106, and µ can read as m"
_NOT_IN_OLD_FORMATS = {
    "doc": _UNPREPARED,
    "ppt": "footers and pictures are left out, 10⁶ reads as 106, and µ can read as m",
    "xlsx": "hidden cells, comments and pictures are left out, and 10⁶ reads as 106",
}
_RAISED_CLASS = re.compile(rb"\.([\w-]+)\s*\{[^{}]*?(?:vertical-align:\s*super|\stop:\s*-)")
_TITLE_BEFORE_SLIDE = re.compile(r"^(#+ .*)\n\n(\[Slide \d+ of \d+\])$", re.MULTILINE)
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")


def read_office(data: bytes, name: str) -> Document:
    """Raises DocumentError."""
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    form = anydoc.format_from_bytes(data)
    if form is None or form not in _KINDS:
        raise _unknown(data, name)
    kind = _KINDS[form]
    try:
        text, notes = _read(data, form, name)
    except anydoc.EncryptedError:
        raise _locked(name) from None
    except (anydoc.ResourceLimitError, TooLargeError):
        advice = DATA_ADVICE if form == "xlsx" else "Split it first."
        raise DocumentError(f"{name} is too large to read once it is unpacked. {advice}") from None
    except (anydoc.ConvertError, ValueError) as error:
        raise DocumentError(
            f"{name} is a {kind} file that cannot be read ({error}). Save it again, or as a PDF."
        ) from None
    text = (
        marks.resolved(text).replace(marks.UNSHOWN_LINE, "").strip() or "[The document is empty.]"
    )
    lines = enumerate(text.split("\n"), 1)
    starts = [number for number, line in lines if re.fullmatch(r"\[Slide \d+ of \d+\]", line)]
    return Document(f"{text}\n", kind, tuple(notes), tuple(starts))


def _read(data: bytes, form: anydoc.Format, name: str) -> tuple[str, list[str]]:
    notes = []
    if form == "rtf":
        data = rtf.prepared(data)
    elif data.startswith(formats.OLE_SIGNATURE) or _is_binary_workbook(data, form):
        losses = _NOT_IN_OLD_FORMATS[form]
        notes = [f"{name} is in a binary format: {losses}. A copy in today's format reads in full."]
    else:
        try:
            package = Package(data)
            if form == "xlsx":
                return workbook_text(package), []
            notes = _PREPARE[form](package, name)
            data = package.packed()
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, etree.XMLSyntaxError):
            # anydoc knows an encrypted part, and reads around a faulty one.
            notes = [f"A part of {name} cannot be read, so text may be missing: {_UNPREPARED}."]
    quote_label = "Speaker's notes: " if form in ("ppt", "pptx", "odp") else ""
    text = Writer(anydoc.to_document(data, form), quote_label=quote_label).text()
    if form == "odp":  # anydoc puts a slide's title before all else on it.
        text = _TITLE_BEFORE_SLIDE.sub(r"\2\n\n\1", text)
    return text, notes


def _is_binary_workbook(data: bytes, form: str) -> bool:
    return form == "xlsx" and b"xl/workbook.bin" in data


def _prepare_epub(package: Package, name: str) -> list[str]:
    sheets = b"".join(content for part, content in package.parts.items() if part.endswith(".css"))
    raised = b"|".join(_RAISED_CLASS.findall(sheets)) or b"(?!)"
    small = {
        rb"<sup\b[^>]*>|<span\b[^>]*class=\"(?:%b)\"[^>]*>" % raised: marks.RAISED,
        rb"<sub\b[^>]*>": marks.LOWERED,
    }
    for part in filter(formats.is_html, list(package.parts)):
        for opening, start in small.items():
            marked = rb"\1%b\2%b" % (start.encode(), marks.END.encode())
            package.parts[part] = re.sub(b"(%b)([^<]+)" % opening, marked, package.parts[part])
    return []


_PREPARE: dict[str, Callable[[Package, str], list[str]]] = {
    "docx": word.prepare,
    "pptx": slides.prepare,
    "epub": _prepare_epub,
    **dict.fromkeys(["odt", "odp", "ods"], open_document.prepare),
}


def _unknown(data: bytes, name: str) -> DocumentError:
    if data.startswith(formats.OLE_SIGNATURE) and _ENCRYPTED_STREAM in data:
        return _locked(name)
    if not name.lower().endswith(formats.OFFICE_SUFFIXES):
        return formats.not_read(data[: formats.SNIFFED_BYTES], name)
    return formats.damaged(name)


def _locked(name: str) -> DocumentError:
    return DocumentError(f"{name} is encrypted. Save a copy without its password.")
