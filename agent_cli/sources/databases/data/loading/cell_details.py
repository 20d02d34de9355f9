"""Reads from an .xlsx file what calamine leaves out: formats, errors and unsaved formulas."""

import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import join, normpath
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from agent_cli.files.documents import marks

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_ZEROS = re.compile(r"00+")
_SCALED = re.compile(r"[0#](,+)(?![0#,])")
_QUOTED = re.compile(r'"[^"]*"|\\.')
_REFERENCE = re.compile(r"([A-Z]+)(\d+)")
_WORTH_PARSING = re.compile(rb"""[<:]f[ >/]|t=["']e["']|hidden=["'](?:1|true)|vertAlign""")
_SHARED_STRINGS = "xl/sharedStrings.xml"
_CHUNK_BYTES = 1 << 20


@dataclass
class CellDetails:
    unsaved_formulas: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    hidden_rows: list[str] = field(default_factory=list)
    notes: dict[int, str] = field(default_factory=dict)
    """By column, how its format shows a number as a larger or a smaller one."""
    padded: dict[int, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """By row and column, to how many digits a format such as `00000` fills a number."""
    texts: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """By row and column, the texts with a raised part. calamine would give 12³ as 123."""


def read_details(path: Path) -> dict[str, CellDetails]:
    """By the sheet's name. Empty for the other formats of workbooks."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return {}
        formats = _telling_formats(archive)
        raised = _raised_strings(archive)
        details = {}
        for name, part in _sheet_parts(archive).items():
            with archive.open(part) as file:
                if formats or raised or _is_worth_parsing(file):
                    file.seek(0)
                    details[name] = _read_sheet(file, formats, raised)
        return details


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): normpath(join("/xl", link.get("Target", ""))) for link in links}
    parts = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if (part := targets.get(link, "")[1:]) in archive.namelist():
            parts[sheet.get("name", "")] = part
    return parts


def _telling_formats(archive: zipfile.ZipFile) -> dict[str, str]:
    """The number formats that add zeros in front or show another size, by the style's number."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = _BUILT_IN_FORMATS | {
        each.get("numFmtId", ""): _QUOTED.sub("", each.get("formatCode", ""))
        for each in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    used = [codes.get(each.get("numFmtId", ""), "") for each in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(n): code for n, code in enumerate(used) if _note_on(code) or _ZEROS.fullmatch(code)}


def _note_on(code: str) -> str:
    if "%" in code:
        return "What the sheet shows as 10% is 0.1 here."
    scaled = _SCALED.search(code)
    return f"What the sheet shows as 1 is 1{'000' * len(scaled[1])} here." if scaled else ""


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
    text = ""
    for run in string.iterfind("{*}r"):
        alignment = run.find("{*}rPr/{*}vertAlign")
        start = marks.VERTICAL_ALIGNMENTS.get("" if alignment is None else alignment.get("val", ""))
        part = run.findtext("{*}t", "")
        text += f"{start}{part}{marks.END}" if start else part
    return marks.resolved(text) if marks.END in text else ""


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
                details.texts[number][position] = text
        row.clear()
    return details


def _read_cell(cell: Element, number: int, position: int, code: str, details: CellDetails) -> None:
    children = {child.tag.rpartition("}")[2]: child.text for child in cell}
    kind = cell.get("t", "n")
    name = cell.get("r", f"row {number}")
    if kind == "e":
        details.errors.append(f"{name} ({children.get('v')})")
    elif not children.get("v"):
        # A formula that gives empty text has the kind `str`, and an empty value.
        if "f" in children and not (kind == "str" and "v" in children) and "is" not in children:
            details.unsaved_formulas.append(name)
    elif kind == "n" and _ZEROS.fullmatch(code):
        details.padded[number][position] = len(code)
    elif kind == "n" and code and position not in details.notes:
        details.notes[position] = _note_on(code)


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
