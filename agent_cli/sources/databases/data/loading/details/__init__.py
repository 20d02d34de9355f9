"""Reads from a workbook what calamine leaves out: formats, errors and unsaved formulas."""

import struct
import zipfile
from pathlib import Path

from agent_cli.sources.databases.data.loading.details import ods, xls, xlsb, xlsx
from agent_cli.sources.databases.data.loading.details.cells import CellDetails
from agent_cli.sources.databases.data.tables import UnreadableError

_READERS = {"xl/workbook.xml": xlsx.read, "xl/workbook.bin": xlsb.read, "content.xml": ods.read}


def read_details(path: Path, sheets: list[str]) -> dict[str, CellDetails]:
    """By the sheet's name. `sheets` has the names of all, in their order."""
    try:
        with path.open("rb") as file:
            if file.read(len(xls.MARK)) == xls.MARK:
                return dict(zip(sheets, xls.read(path.read_bytes()), strict=False))
        with zipfile.ZipFile(path) as archive:
            for part, read in _READERS.items():
                if part in archive.namelist():
                    return read(archive)
    except (struct.error, LookupError, ValueError):
        raise UnreadableError(
            "Its formats are damaged. Open it in a spreadsheet program, and save it as .xlsx."
        ) from None
    return {}
