"""The workbooks that are no .xlsx. LibreOffice wrote the two in `workbooks` from one such file."""

import io
import struct
import zipfile
from pathlib import Path

import pytest

from tests.sources.databases.data.loaded import load

WORKBOOKS = Path(__file__).with_name("workbooks")


@pytest.mark.parametrize("suffix", [".xls", ".ods"])
def test_cells_read_as_they_are_shown(suffix):
    loaded = load((WORKBOOKS / f"shown{suffix}").read_bytes(), suffix)
    assert loaded.column(0) == ["01234", "01235", "01236", "01237"]
    assert loaded.column(3) == [-6, None, 6, 3]
    assert loaded.column(4) == ["12", "13", "12³", "15"]
    assert loaded.column(5) == ["30:00:00"] * 4
    assert "E4 (#DIV/0!)" in loaded.warnings[""]
    for told in ("Hidden rows are included: 6.", "as 10% is 0.1", "as 1 is 1000"):
        assert told in loaded.told


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_an_ods_file_with_merged_and_repeated_cells():
    def text(content, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{content}</text:p>'

    def number(value, shown, more=""):
        kind = f'office:value-type="float" office:value="{value}"'
        return f"<table:table-cell {kind} {more}><text:p>{shown}</text:p>"

    def row(*cells, more="", before=""):
        content = "".join(f"{cell}</table:table-cell>" for cell in cells)
        return f"<table:table-row {more}>{before}{content}</table:table-row>"

    rows = [
        row(text("area"), text("n")),
        row(text("North", 'table:number-rows-spanned="2"'), number(1, "1")),
        row(number(2, "2"), before="<table:covered-table-cell/>"),
        row(text("South"), number(0, "#N/A", 'table:formula="of:=NA()"')),
        row(text("West"), number(7, "007"), more='table:number-rows-repeated="2"'),
        row("<table:table-cell>", more='table:number-rows-repeated="1000000"'),
    ]
    with zipfile.ZipFile(WORKBOOKS / "shown.ods") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    start = parts["content.xml"].decode().partition("<table:table ")[0]
    end = "</table:table></office:spreadsheet></office:body></office:document-content>"
    parts["content.xml"] = f'{start}<table:table table:name="S">{"".join(rows)}{end}'
    loaded = load(zipped(parts), ".ods")
    assert loaded.column(0) == ["North", "North", "South", "West", "West"]
    assert loaded.column(1) == ["1", "2", None, "007", "007"]
    assert "B4 (#N/A)" in loaded.warnings[""]


def record(kind, data=b""):
    return (bytes([kind & 127 | 128, kind >> 7]) if kind > 127 else bytes([kind])) + (
        bytes([len(data)]) + data
    )


def wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def listed(begin, *records):
    start = record(begin, struct.pack("<I", len(records)))
    return start + b"".join(records) + record(begin + 1)


def binary_workbook():
    def cell(kind, position, data, style=0):
        return record(kind, struct.pack("<2I", position, style) + data)

    def row(index, *cells, hidden=False):
        return record(0, struct.pack("<2IH3BI", index, 0, 300, 0, 16 * hidden, 0, 0)) + b"".join(
            cells
        )

    def string(position, index):
        return cell(7, position, struct.pack("<I", index))

    def real(position, value, style=0):
        return cell(5, position, struct.pack("<d", value), style)

    def font(script):
        return record(43, struct.pack("<4H13x", 220, 0, 400, script) + wide("Arial"))

    def style(format):
        return record(47, struct.pack("<2H12x", 0, format))

    strings = [b"\0" + wide(text) for text in ("area", "zip", "n", "size", "North", "South")]
    strings.append(b"\1" + wide("123") + struct.pack("<I2H", 1, 2, 1))
    sheet = [
        record(129) + record(148, struct.pack("<4I", 0, 3, 0, 3)) + record(145),
        row(0, *(string(n, n) for n in range(4))),
        row(1, string(0, 4), real(1, 1234, 1), real(2, 5), real(3, 10)),
        row(2, real(1, 90210, 1), cell(3, 2, b"\7"), string(3, 6)),
        row(3, string(0, 5), real(1, 501, 1), real(2, 9), real(3, 11), hidden=True),
        record(146) + listed(177, record(176, struct.pack("<4I", 1, 2, 0, 0))) + record(130),
    ]
    styles = [
        record(278) + listed(615, record(44, struct.pack("<H", 164) + wide("00000"))),
        listed(611, font(0), font(1)) + listed(626, style(0)),
        listed(617, style(0), style(164)) + record(279),
    ]
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = "".join(
        f'<Relationship Id="{kind}" Type="{kinds}/{kind}" Target="{target}.bin"/>'
        for kind, target in [("worksheet", "worksheets/sheet1"), ("styles", "styles")]
    )
    about = record(156, struct.pack("<2I", 0, 1) + wide("worksheet") + wide("S"))
    return {
        "xl/workbook.bin": record(131) + record(143) + about + record(144) + record(132),
        "xl/_rels/workbook.bin.rels": f"<Relationships>{links}</Relationships>",
        "xl/styles.bin": b"".join(styles),
        "xl/sharedStrings.bin": record(159, struct.pack("<2I", 7, 7))
        + b"".join(record(19, each) for each in strings)
        + record(160),
        "xl/worksheets/sheet1.bin": b"".join(sheet),
    }


def test_an_xlsb_file_reads_as_it_is_shown():
    loaded = load(zipped(binary_workbook()), ".xlsb")
    assert loaded.rows == [
        ["North", "01234", 5, "10"],
        ["North", "90210", None, "12³"],
        ["South", "00501", 9, "11"],
    ]
    assert "C3 (#DIV/0!)" in loaded.warnings[""]
    assert "Hidden rows are included: 4." in loaded.told
