"""Tells a file's format from its first bytes, and names the formats that are not read."""

import re
from pathlib import PurePath

from agent_cli.files.documents.document import DATA_ADVICE, MAX_DOCUMENT_BYTES, DocumentError
from agent_cli.files.images import image_type

SNIFFED_BYTES = 1024
ZIP_SIGNATURE = b"PK\x03\x04"
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
"""Starts the container in which Office keeps both encrypted files and its old formats."""
GZIP_SIGNATURE = b"\x1f\x8b"
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".jsonl", ".parquet")
OFFICE_SUFFIXES = (
    *(".doc", ".docx", ".docm", ".dotx", ".ppt", ".pptx", ".pptm", ".ppsx"),
    *(".xls", ".xlsx", ".xlsm", ".xlsb", ".odt", ".odp", ".ods", ".rtf", ".epub"),
)
DOCUMENT_SUFFIXES = (".pdf", *OFFICE_SUFFIXES)

_UNPACK = "Unpack it first."
_TO_PNG = "Convert it to PNG or JPEG."
_TO_PDF = "Export it as a PDF."
_NOT_READ_BY_SIGNATURE = {
    rb"PAR1": ("a Parquet table", DATA_ADVICE),
    rb"SQLite format 3": ("a SQLite database", "The user can have it queried with --sqlite PATH."),
    rb"II\*\0|MM\0\*": ("a TIFF picture", _TO_PNG),
    rb"BM....\0\0\0\0": ("a BMP picture", _TO_PNG),
    rb"....ftyp(hei[cx]|mif1|avif)": ("a HEIC or AVIF picture", _TO_PNG),
    rb"....ftyp|\x1aE\xdf\xa3|ID3|OggS|fLaC|RIFF": ("audio or video", "Transcribe it first."),
    rb"AT&TFORM": ("a DjVu document", _TO_PDF),
    rb"\xffWPC": ("a WordPerfect document", _TO_PDF),
    rb"PK\x03\x04": ("a ZIP archive", _UNPACK),
    rb"7z\xbc\xaf|Rar!|\xfd7zXZ|BZh|\(\xb5/\xfd|\x1f\x8b|.{257}ustar": ("an archive", _UNPACK),
}
_NOT_READ_BY_SUFFIX = {
    ".pages": ("an Apple Pages document", "Export it as Word or PDF."),
    ".numbers": ("an Apple Numbers workbook", "Export it as Excel or CSV."),
    ".key": ("an Apple Keynote presentation", "Export it as PowerPoint or PDF."),
    ".msg": ("an Outlook message", "Save it as text or PDF."),
    ".one": ("a OneNote section", _TO_PDF),
    ".pub": ("a Publisher document", _TO_PDF),
    ".vsd": ("a Visio drawing", _TO_PDF),
    ".vsdx": ("a Visio drawing", _TO_PDF),
    ".odg": ("an OpenDocument drawing", _TO_PDF),
    ".xps": ("an XPS document", _TO_PDF),
}


class UnreadFormatError(DocumentError):
    """The file is neither text nor a document that can be read."""


def is_pdf(start: bytes, name: str = "") -> bool:
    # A text can quote the signature, so only the name vouches for one that does not come first.
    before = rb".*?" if name.lower().endswith(".pdf") else rb"(\xef\xbb\xbf)?\s*"
    return bool(re.match(before + rb"%PDF-\d", start[:SNIFFED_BYTES], re.DOTALL))


def is_office(start: bytes) -> bool:
    """Whether it is RTF, or in one of the two containers that office programs use."""
    is_rtf = re.match(rb"(\xef\xbb\xbf)?\s*\{\\rtf", start[:SNIFFED_BYTES])
    return bool(is_rtf) or start.startswith((ZIP_SIGNATURE, OLE_SIGNATURE))


def is_html(name: str) -> bool:
    return name.lower().endswith((".html", ".htm", ".xhtml"))


def has_notebook_name(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def has_table_name(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)


def is_document(start: bytes, name: str) -> bool:
    """Whether a file that starts with these 1,024 bytes has to be read whole to give its text."""
    return is_pdf(start, name) or is_office(start) or has_notebook_name(name)


def damaged(name: str) -> DocumentError:
    return DocumentError(f"{name} is damaged or incomplete. Download or save it again.")


def damaged_gzip(name: str) -> DocumentError:
    return DocumentError(f"{name} is a damaged or unfinished gzip file. Pack it again.")


def too_large(name: str) -> DocumentError:
    advice = DATA_ADVICE if has_table_name(name) else "Split it first."
    return DocumentError(f"{name} is over the limit of {MAX_DOCUMENT_BYTES // 10**6} MB. {advice}")


def not_read(start: bytes, name: str) -> UnreadFormatError:
    if image_type(start):
        return UnreadFormatError(f"{name} is a picture, not text.")
    by_signature = (
        about
        for signature, about in _NOT_READ_BY_SIGNATURE.items()
        if re.match(signature, start, re.DOTALL)
    )
    about = _NOT_READ_BY_SUFFIX.get(PurePath(name).suffix.lower()) or next(by_signature, None)
    if about is None:
        return UnreadFormatError(f"{name} is binary, not text or a document. Convert it first.")
    kind, advice = about
    return UnreadFormatError(f"{name} is {kind}, a binary format that is not read. {advice}")
