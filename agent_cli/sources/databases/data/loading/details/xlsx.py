"""The details of an .xlsx or .xlsm file."""

import re
import zipfile
from posixpath import join, normpath
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from agent_cli.files.documents import marks
from agent_cli.sources.databases.data.loading.details import cells
from agent_cli.sources.databases.data.loading.details.cells import CellDetails

_REFERENCE = re.compile(r"([A-Z]+)(\d+)")
_WORTH_PARSING = re.compile(rb"""[<:]f[ >/]|t=["']e["']|hidden=["'](?:1|true)|vertAlign""")
_SHARED_STRINGS = "xl/sharedStrings.xml"
_CHUNK_BYTES = 1 << 20


def read(archive: zipfile.ZipFile) -> dict[str, CellDetails]:
    formats = _telling_formats(archive)
    raised = _raised_strings(archive)
    details = {}
    for name, part in _sheet_parts(archive).items():
        with archive.open(part) as file:
            if formats or raised or _is_worth_parsing(file):
                file.seek(0)
                details[name] = _read_sheet(file, formats, raised)
    return details


def linked_parts(archive: zipfile.ZipFile, links: str) -> dict[str, str]:
    """The parts of the archive that the workbook links to, by the link's id."""
    return {
        link.get("Id", ""): part
        for link in ElementTree.fromstring(archive.read(links))
        if (part := normpath(join("/xl", link.get("Target", "")))[1:]) in archive.namelist()
    }


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    targets = linked_parts(archive, "xl/_rels/workbook.xml.rels")
    parts = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
        if part := targets.get(link):
            parts[sheet.get("name", "")] = part
    return parts


def _telling_formats(archive: zipfile.ZipFile) -> dict[str, str]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {
        int(each.get("numFmtId", 0)): each.get("formatCode", "")
        for each in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    used = [int(each.get("numFmtId", 0)) for each in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(style): code for style, code in cells.telling_formats(codes, used).items()}


def _raised_strings(archive: zipfile.ZipFile) -> dict[str, str]:
    """The shared strings with a raised or lowered part, by their number."""
    if _SHARED_STRINGS not in archive.namelist():
        return {}
    found = {}
    with archive.open(_SHARED_STRINGS) as file:
        if not _is_worth_parsing(file):
            return {}
        file.seek(0)
        items = (each for _, each in ElementTree.iterparse(file) if each.tag.endswith("}si"))
        for number, item in enumerate(items):
            if text := _text_if_raised(item):
                found[str(number)] = text
            item.clear()
    return found


def _text_if_raised(string: Element) -> str:
    runs = []
    for run in string.iterfind("{*}r"):
        alignment = run.find("{*}rPr/{*}vertAlign")
        mark = marks.VERTICAL_ALIGNMENTS.get("" if alignment is None else alignment.get("val", ""))
        runs.append((run.findtext("{*}t", ""), mark))
    return cells.text_if_raised(runs)


def _is_worth_parsing(file: IO[bytes]) -> bool:
    """A search is many times quicker than parsing, and most large sheets have nothing to find."""
    text = b""
    while chunk := file.read(_CHUNK_BYTES):
        text = text[-20:] + chunk
        if _WORTH_PARSING.search(text):
            return True
    return False


def _read_sheet(file: IO[bytes], formats: dict[str, str], raised: dict[str, str]) -> CellDetails:
    details = CellDetails()
    number = 0
    for _, row in ElementTree.iterparse(file):
        if not row.tag.endswith("}row"):
            continue
        number = int(row.get("r", number + 1))
        if row.get("hidden") in ("1", "true"):
            details.hidden_rows.append(str(number))
        position = -1
        for cell in row:
            reference = _REFERENCE.fullmatch(cell.get("r", ""))
            position = _position(reference[1]) if reference else position + 1
            _read_cell(cell, number, position, formats.get(cell.get("s", "0"), ""), details)
            if text := _raised_text_of(cell, raised):
                details.add_text(number, position, text)
        row.clear()
    return details


def _read_cell(cell: Element, number: int, position: int, code: str, details: CellDetails) -> None:
    children = {child.tag.rpartition("}")[2]: child.text for child in cell}
    kind = cell.get("t", "n")
    if kind == "e":
        details.add_error(number, position, children.get("v") or "an error")
    elif not children.get("v"):
        # A formula that gives empty text has the kind `str`, and an empty value.
        if "f" in children and not (kind == "str" and "v" in children) and "is" not in children:
            details.unsaved_formulas.append(cells.cell_name(number, position))
    elif kind == "n" and code:
        details.add_number(number, position, code)


def _raised_text_of(cell: Element, shared: dict[str, str]) -> str:
    kind = cell.get("t")
    if kind == "s" and shared:
        return shared.get(cell.findtext("{*}v", ""), "")
    return "".join(map(_text_if_raised, cell)) if kind == "inlineStr" else ""


def _position(letters: str) -> int:
    position = 0
    for letter in letters:
        position = position * 26 + ord(letter) - ord("A") + 1
    return position - 1
