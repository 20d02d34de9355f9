"""A file as people save it gives the rows of a clean one, and names what is no data."""

import io
import json
import random
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import openpyxl
import pytest
import xlsxwriter

from agent_cli.sources.databases.data.loading import delimited
from tests.sources.databases.data.loaded import load

HEADER = "item,units,shelf\n"
BODY = "kettle,2,A\nmug,30,B\njug,4,A\n"
ROWS = [["kettle", 2, "A"], ["mug", 30, "B"], ["jug", 4, "A"]]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ((HEADER + BODY).replace(",", ";"), "semicolons"),
        ((HEADER + BODY).replace(",", "\t").replace("\n", "\r"), "tabs"),
        ((HEADER + BODY).replace(",", " , "), "commas"),
        ((HEADER + BODY).replace("\n", ",,\r\n", 2).replace("\nmug", "\n\n,,\nmug"), ""),
        ("sep=:\n" + (HEADER + BODY).replace(",", ":"), "':'"),
        ("Stock,,\nin March,,\n,,\n" + HEADER + BODY, "line 1 'Stock', line 2 'in March'"),
        ("Stock, March\n\n" + HEADER + BODY, "line 1 'Stock | March'"),
        ("Account:,123,\nFrom:,2026-01-01,\n" + HEADER + BODY, "line 2 'From: | 2026-01-01'"),
        ("# by hand, in March, twice\n" + HEADER + BODY, "titles: line 1"),
        (HEADER + BODY + "Total,36,\n", "the total: line 5"),
        (HEADER + BODY + "\nSumme,36,\n\n* estimated\nSource: us, them, 2026, too\n", "line 9"),
        (HEADER + BODY.replace("\n", "\n" + HEADER, 1), "repeated headings: line 3"),
        ("Stock\n" + HEADER + BODY.replace("\n", f"\n\nStock\n{HEADER}", 1), "1 'Stock', line 5"),
        (HEADER + BODY.replace("mug", "mug\0\0"), ""),
        ("".join(f",{line},\n" for line in (HEADER + BODY).splitlines()), ""),
    ],
)
def test_an_untidy_file_gives_the_clean_rows(text, told):
    loaded = load(text)
    assert (loaded.columns, loaded.rows) == (["item", "units", "shelf"], ROWS)
    assert told in loaded.told


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_other_encodings(encoding):
    text = "city;n\nSão Paulo;1\nBesançon;2\nMüller & Söhne, Köln;3\n"
    loaded = load(text.encode(encoding))
    assert loaded.columns == ["city", "n"]
    assert loaded.column(0) == ["São Paulo", "Besançon", "Müller & Söhne, Köln"]


@pytest.mark.parametrize(
    ("text", "columns", "length"),
    [
        ("region,2024,2025\nNorth,10,20\n", ["region", "2024", "2025"], 1),
        ("region,2026-01-31,2026-02-28\nNorth,1,2\n", ["region", "2026-01-31", "2026-02-28"], 1),
        ("size,1,2,3\nS,7,9,4\nM,8,1,1\n", ["size", "1", "2", "3"], 2),
        ("Ada,2025,10.5\nBo,2026,3\n", ["column_1", "column_2", "column_3"], 2),
        (",a\nx,1\ny,2\n", ["column_1", "a"], 2),
        ("a,A,a_2,c1\n1,2,3,5\n", ["a", "A_3", "a_2", "c1"], 1),
        ("Shop,Units,\n,Web,Store\nN,1,2\nS,3,4\n", ["Shop", "Units Web", "Units Store"], 2),
        (
            ",2025,,2026,\nShop,A,B,A,B\nN,1,2,7,4\n",
            ["Shop", "2025 A", "2025 B", "2026 A", "2026 B"],
            1,
        ),
        ("item,mass,cost\n,kg,EUR\na,1,2\nb,3,4\n", ["item", "mass kg", "cost EUR"], 2),
        ("item,cost\na,pending\nb,3\nc,4\n", ["item", "cost"], 3),
        ("name,city\nAda,Oslo\nBo,\nCy,\n", ["name", "city"], 3),
        ("name,city\n\nAda,Oslo\n\nBo,Rome\n", ["name", "city"], 2),
        ("amount\n1,5\n2,25\n", ["amount"], 2),
        ("name\nAda Byron King\nBo\nCy of the long name\n", ["name"], 3),
        ("a,b\n", ["a", "b"], 0),
        (
            ",Men,Women\nUnit,$,$\nCount,2,2\nSeries,A1,A2\n2026-01-01,1,2\n2026-02-01,3,4\n",
            ["column_1", "Men", "Women"],
            2,
        ),
    ],
)
def test_headings(text, columns, length):
    loaded = load(text)
    assert (loaded.columns, len(loaded.rows)) == (columns, length)


@pytest.mark.parametrize(
    ("last", "stays", "warning"),
    [
        ("Total,36,9.5", False, ""),
        ("Total Energies,36,9.5", True, "'Total Energies'"),
        ("Total,37,", True, "'Total'"),
        ("Norway,36,6", True, "The last row, 'Norway | 36 | 6', looks like a total"),
        ("Average,12,2", True, "looks like an average"),
        ("pot,,", True, ""),
    ],
)
def test_a_last_row_is_a_total_if_it_is_labelled_so_and_adds_up(last, stays, warning):
    loaded = load(f"item,units,price\nkettle,2,1\nmug,30,2\njug,4,3\n{last}\n")
    assert len(loaded.rows) == 3 + stays
    assert warning in loaded.warnings[""] if warning else not loaded.warnings[""]


def test_subtotals_stay_and_are_named():
    loaded = load("item,n\na,1\nb,2\nNorth total,3\nc,4\nSubtotal,4\nGrand Total,7\n")
    assert loaded.column() == [1, 2, 3, 4, 4]
    assert "'North total', 'Subtotal' look like" in loaded.warnings[""]
    first = load("area,men,women\nNorway,60,63\nA,10,11\nB,20,21\nC,30,31\nAbroad,1,1\n")
    assert "The first row, 'Norway | 60 | 63'" in first.warnings[""]


def test_subtotals_with_no_label_are_named_at_every_level():
    rows = [("All", 40_506, 39_007), ("North", 10_203, 9_801), ("a", 4_101, 3_900)]
    rows += [("b", 6_102, 5_901), ("c", 20_101, 19_103), ("d", 10_202, 10_103)]
    rows += [("South", 30_303, 29_206), ("Abroad", 7, 9)]
    loaded = load("area,men,women\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    assert len(loaded.rows) == len(rows)
    assert "'All', 'North', 'South' equal the sum" in loaded.warnings[""]


def test_a_row_with_only_a_sum_in_it_is_named():
    loaded = load("area,shop,n\nA,x,10\nA,y,20\n,,30\nB,x,5\nB,y,6\n,,11\nC,x,17\n")
    assert "'30', '11' equal the sum" in loaded.warnings[""]


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("least, label", [(1, "Region {}"), (-900, "")])
def test_the_sum_of_a_long_group_is_named_wherever_it_stands(above, least, label):
    pick = random.Random(1).randint
    lines, sums = [], []
    for region in range(3):
        amounts = [pick(least, 900) for _ in range(1500)]
        group = [f"shop {n},{amount}" for n, amount in enumerate(amounts)]
        sums.append(f"{label.format(region)},{sum(amounts)}")
        lines += [sums[-1], *group] if above else [*group, sums[-1]]
    loaded = load("\n".join(["shop,n", *(["Web,3", *lines] if above else [*lines, "Web,3"])]))
    assert len(loaded.rows) == len(lines) + 1
    for name, _, amount in (line.partition(",") for line in sums):
        assert f"'{name or amount}'" in loaded.warnings[""]


@pytest.mark.parametrize("seed", range(3))
def test_large_amounts_in_a_long_table_are_no_sums(seed):
    draw = random.Random(seed).paretovariate
    rows = "".join(f"x,{int(draw(1.1))}\n" for _ in range(50_000))
    assert not load(f"item,n\n{rows}").warnings[""]


@pytest.mark.parametrize("most", [3, 12, 300])
def test_rows_that_add_up_by_chance_are_not_named(most):
    pick = random.Random(most).randint
    counts = [pick(1, most) for _ in range(1000)]
    rows = [f"x,{n},{n * 1999},{n * 2399},{pick(1, 9) * 10_000}\n" for n in counts]
    assert not load("item,units,net,gross,credit\n" + "".join(rows)).warnings[""]


def test_a_second_table_below_the_first_is_a_warning():
    loaded = load(f"Adjusted\n{HEADER}{BODY}\nNot adjusted\n{HEADER}{BODY}")
    assert "several tables" in loaded.warnings[""] and "7 'Not adjusted'" in loaded.warnings[""]


def test_notes_with_no_mark_are_told_from_sparse_rows_by_a_later_one():
    loaded = load(f"{HEADER}2026,,\n{BODY}\np Preliminary,,\nr Revised,,\nSource: our books,,\n")
    assert loaded.rows[1:] == ROWS
    assert load("name\n\nAda\n\nBo\n\nCy\n\nSource: us\n").column() == ["Ada", "Bo", "Cy"]


def test_a_ragged_row_or_a_stray_quote_costs_no_other_row():
    loaded = load(HEADER + BODY + 'pot,1\npan,1,A,late\n"Best" cup,1,A\n"open,1,A\n5" tin,1,A\n')
    assert loaded.column(0)[3:] == ["pot", '"Best" cup', '"open', '5" tin']
    assert "too few cells: line 5" in loaded.told
    assert "too many cells" in loaded.warnings[""] and "line 6" in loaded.warnings[""]


@pytest.mark.parametrize(
    ("middle", "rows", "told"),
    [
        (' pot ,1,"two\nlines, ""quoted"""\n,,\n\n', [["pot", 1, 'two\nlines, "quoted"']], ""),
        ('pot, 1, "x"\n', [["pot", 1, "x"]], ""),
        ("pot,1\n", [["pot", 1, None]], "too few cells: line 3002"),
        ("pot,1,A,B\n", [], "too many cells, and so missing from every result: line 3002"),
        ('"pot,1,A\n', [['"pot', 1, "A"]], ""),
        (HEADER, [], "repeated headings: line 3002"),
    ],
)
def test_the_middle_of_a_large_file_reads_as_a_small_one_does(monkeypatch, middle, rows, told):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 2_000)
    loaded = load(HEADER + BODY * 1000 + middle + BODY * 1000 + "\nSource: our books\n")
    assert loaded.rows == ROWS * 1000 + rows + ROWS * 1000
    assert told in loaded.told
    assert f"notes: line {6003 + middle.count(chr(10))} " in loaded.told


def test_a_letter_far_down_decides_the_encoding():
    text = "city,n\n" + "Oslo,1\n" * 100_000 + "São Paulo,2\nBesançon,3\nKöln,4\n"
    assert load(text.encode("cp1252")).column(0)[-3:] == ["São Paulo", "Besançon", "Köln"]


def workbook(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_cells_of_a_sheet_read_as_they_are_shown():
    def change(sheet):
        sheet["B2"].number_format = sheet["B3"].number_format = "00000"
        sheet["D2"].number_format = "0%"

    rows = [
        ["day", "zip", "kg", "share", "at", "took", "ok"],
        [date(2026, 4, 3), 1234, 1.125, 0.1, datetime(2026, 4, 3, 9), timedelta(hours=30), True],
        ["25/04/2026", 90210, 0.1 + 0.2 + 1, "n/a", None, None, False],
    ]
    loaded = load(workbook(rows, change), ".xlsx")
    first = [date(2026, 4, 3), "01234", Decimal("1.125"), Decimal("0.1"), datetime(2026, 4, 3, 9)]
    assert loaded.rows[0] == [*first, "30:00:00", True]
    assert loaded.rows[1][:4] == [date(2026, 4, 25), "90210", Decimal("1.3"), None]
    assert "shows as 10% is 0.1" in loaded.told


@pytest.mark.parametrize("inline", [False, True])
def test_a_footnote_does_not_join_its_number(inline):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"constant_memory": inline}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["item", "n"], ["a", 5], ["b", "123"], ["c"]]):
            sheet.write_row(number, 0, row)
        sheet.write_rich_string(3, 1, "12", book.add_format({"font_script": 1}), "3")
    loaded = load(file.getvalue(), ".xlsx")
    assert loaded.column() == ["5", "123", "12³"]
    assert "'12³'" in loaded.warnings["n"]


def test_a_format_that_shows_thousands_is_named():
    def change(sheet):
        sheet["A2"].number_format, sheet["B2"].number_format = "#,##0.00", "#,##0,"

    loaded = load(workbook([["cost", "people"], [5, 40_513_000]], change), ".xlsx")
    assert loaded.told.count("What the sheet shows") == loaded.told.count("as 1 is 1000 here") == 1


def test_a_cell_may_hold_a_carriage_return():
    assert load(json.dumps([{"a": "x\ry"}, {"a": "p\r\nq"}]), ".json").column() == [
        "x\ry",
        "p\r\nq",
    ]


def test_a_real_number_with_three_decimals_is_not_in_doubt():
    assert load(workbook([["a", "kg"], ["x", 1.125]]), ".xlsx").column() == [Decimal("1.125")]


def test_a_table_away_from_the_corner_with_merged_cells():
    def change(sheet):
        for cells in ("B2:E2", "B4:B5", "C4:C5", "D4:E4", "B6:B7", "E6:E7"):
            sheet.merge_cells(cells)
        sheet["D6"].number_format = "000"

    rows = [[], ["Spring"], [], ["Area", "Shop", "Units"], [None, None, "Web", "Store"]]
    rows += [["North", "a", 1, 5], [None, "b", 20]]
    loaded = load(workbook([[None, *row] for row in rows], change), ".xlsx")
    assert loaded.columns == ["Area", "Shop", "Units Web", "Units Store"]
    assert loaded.rows == [["North", "a", "001", 5], ["North", "b", "20", None]]
    assert "row 2 'Spring'" in loaded.told


def test_what_a_workbook_hides_or_lacks_is_named():
    def change(sheet):
        sheet.row_dimensions[3].hidden = True
        hidden = sheet.parent.create_sheet("Wages")
        hidden.append(["a", "b"])
        hidden.sheet_state = "hidden"

    rows = [["item", "n"], ["a", "=1+1"], ["b", 2], ["c", "#DIV/0!"], ["d", 3]]
    loaded = load(workbook(rows, change), ".xlsx")
    assert loaded.column() == [None, 2, None, 3]
    assert "no saved value are NULL: B2" in loaded.warnings[""]
    assert "B4 (#DIV/0!)" in loaded.warnings[""]
    assert "'Wages' is hidden" in loaded.told and "Hidden rows are included: 3" in loaded.told


def test_the_content_tells_a_workbook_from_text():
    assert zipfile.is_zipfile(io.BytesIO(book := workbook([["item", "units", "shelf"], *ROWS])))
    assert load(book, ".csv").rows == ROWS
    assert load((HEADER + BODY).replace(",", "\t"), ".xls").rows == ROWS


def test_json_keeps_digits_codes_and_nested_values():
    text = """{"page": 1, "data": [{"zip": "90210", "paid": 0.10, "day": "03/04/2026"},
        {"zip": "10001", "paid": 1234567890123456.78, "tags": {"a": [1]}}]}"""
    loaded = load(text, ".json")
    assert loaded.types == ["VARCHAR", "DECIMAL(18,2)", "VARCHAR", "JSON"]
    assert loaded.rows[1][:2] == ["10001", Decimal("1234567890123456.78")]
    assert json.loads(loaded.rows[1][3]) == {"a": [1]}
    assert "left out: 'page'" in loaded.told


def test_a_broken_line_of_json_is_named():
    loaded = load('{"a": 1}\n{"a": \n\n{"a": 3}\n', ".jsonl")
    assert loaded.rows == [[1], [3]]
    assert "left out: 2." in loaded.warnings[""]
    assert load('{"a": 1}\n{"a": 2}\n', ".json").rows == [[1], [2]]
