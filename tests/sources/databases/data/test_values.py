"""A column gives the values that were meant, or stays text and says why."""

import csv
import io
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.databases.data.loaded import load


def column_of(cells, heading="v", separator=";"):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerows([["n", heading], *([f"row {n}", cell] for n, cell in enumerate(cells))])
    return load(text.getvalue())


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("12.500|7,25|1.234,50|-0,75", "12500 7.25 1234.5 -0.75"),
        ("1,234,567|12,500|980", "1234567 12500 980"),
        ("$1,234.50|$5|-$20.25|$-1|($3.00)|7", "1234.5 5 -20.25 -1 -3 7"),
        ("$1,250|$12,500", "1250 12500"),
        ("1 234,50 €|5,00\u00a0€|−20,25 €", "1234.5 5 -20.25"),
        ("CHF 1'234.50|CHF 5.05", "1234.5 5.05"),
        ("Rs. 1,23,456.50|Rs. 12", "123456.5 12"),
        ("12,50-|3,00", "-12.5 3"),
        ("12.50-|3.00|-1", "-12.5 3 -1"),
        ("10%|12.5 %|-3%|0", "0.1 0.125 -0.03 0"),
        ("%10|%2,5", "0.1 0.025"),
        ("+1.5|-2|.25", "1.5 -2 0.25"),
        ("１２３４．５|٢٥|3", "1234.5 25 3"),
        ("0.250|1.125", "0.25 1.125"),
        ("1234567890123456.78|0.01", "1234567890123456.78 0.01"),
        ("12345678901234567890123|1", "12345678901234567890123 1"),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    assert column_of(cells.split("|")).column() == list(map(Decimal, values.split()))


def test_printed_floats_stay_floats():
    loaded = column_of(["0.30000000000000004", "1e-05", "-1.5E+3", "2"])
    assert loaded.column() == [0.30000000000000004, 1e-05, -1500, 2]
    assert column_of(["1,5E-3", "2,5"]).column() == [0.0015, 2.5]


def test_marks_for_no_value_are_null_among_numbers_and_text_elsewhere():
    numbers = column_of(["1", "N/A", "", "-", "..", "***", "2"])
    assert numbers.column() == [1, None, None, None, None, None, 2]
    assert "NULL stands for '***', '-', '..', 'N/A'" in numbers.told
    assert column_of(["NO", "NA", "SE"]).column() == ["NO", "NA", "SE"]
    assert column_of(["NA", "NA"]).column() == ["NA", "NA"]


@pytest.mark.parametrize(
    ("cells", "heading"),
    [
        ("01234|90210", "v"),
        ("+4712345678|+4787654321", "v"),
        ("12E3|45E6", "v"),
        ("1.2.10|1.2.11", "v"),
        ("1.1|1.10", "Version"),
        ("912 345 678|412 345 678", "Phone number"),
        ("NO|NO", "v"),
    ],
)
def test_codes_stay_as_they_are_written(cells, heading):
    assert column_of(cells.split("|"), heading).column() == cells.split("|")


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ("1,250|12,500|N/A|3", "two ways"),
        ("1.250|12.500", "two ways"),
        ("1.5|2,5", "mixes decimal points and decimal commas"),
        ("$5|€5", "mixes $ and €"),
        ("5%|0.5", "mixes percentages and plain numbers"),
        ("1|2|pending", "'pending'"),
        ("03/04/2026|05/06/2026", "'%d/%m/%Y' (day first) or '%m/%d/%Y' (month first)"),
        ("25/04/26|26/04/26", "year first"),
        ("25/04/2026|04/25/2026", "mix day first and month first"),
        ("2026-02-28|2026-02-30", "'2026-02-30'"),
        ("2026-01-02T10:00:00Z|2026-01-02 10:00", "time zone"),
        (f"{'9' * 39}|1", "38 digits"),
    ],
)
def test_what_is_not_clear_stays_text_with_a_reason(cells, reason):
    loaded = column_of(cells.split("|"))
    assert loaded.column() == cells.split("|")
    assert reason in loaded.warnings["v"]


def test_the_rest_of_the_file_can_settle_a_mark():
    german = load("units;price\n1.250;3,50\n2.000;4,25\n")
    assert german.column(0) == [1250, 2000]
    assert "'1.250' is read as 1250, as the other columns show" in german.told
    assert column_of(["1.250"], separator=",").column() == [Decimal("1.25")]
    assert column_of(["1,250"], separator=",").column() == ["1,250"]


def test_hundreds_among_many_thousands_settle_a_comma_where_commas_separate():
    cells = ["776", "6,718", "26,822", "2,061", "1,771", "6,040"]
    loaded = column_of(cells, separator=",")
    assert loaded.column()[:2] == [776, 6718] and "'6,718' is read as 6718" in loaded.told
    assert column_of(cells).column() == cells
    assert column_of(cells[1:], separator=",").column() == cells[1:]


def test_codes_that_are_guarded_against_excel_read_as_it_shows_them():
    assert column_of(['="01234"', "", '="90210"', "7"]).column() == ["01234", None, "90210", "7"]


def test_ids_that_were_printed_as_floats_are_numbers():
    assert column_of(["7.0", "", "12.0"], "customer_id").column() == [7, None, 12]


def test_a_spreadsheets_numbers_of_days_are_pointed_out():
    assert "1899-12-30" in column_of(["46037", "46056"], "Order date").warnings["Order date"]
    assert not column_of(["46037", "46056"], "Year to date").warnings["Year to date"]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        ("03/04/2026|25/04/2026", date(2026, 4, 3)),
        ("3/4/2026|4/25/2026", date(2026, 3, 4)),
        ("03.04.2026|05.06.2026", date(2026, 4, 3)),
        ("2026/4/3|2026-04-05", date(2026, 4, 3)),
        ("4/3/26|4/25/26", date(2026, 4, 3)),
        ("03-Apr-26|04-MAY-26", date(2026, 4, 3)),
        ("April 3, 2026|May 4, 2026", date(2026, 4, 3)),
        ("03/04/2026 9:05|25/04/2026", datetime(2026, 4, 3, 9, 5)),
        ("4/3/2026 1:05:09 PM|4/25/2026 12:00:00 AM", datetime(2026, 4, 3, 13, 5, 9)),
        ("2026-04-03T09:05|2026-04-03 09:05:01.5", datetime(2026, 4, 3, 9, 5)),
        (
            "2026-04-03T09:05:00+02:00|2026-04-03T09:05:00Z",
            datetime.fromisoformat("2026-04-03T07:05Z"),
        ),
    ],
)
def test_dates_in_a_clear_order(cells, first):
    values = column_of(cells.split("|")).column()
    assert values[0] == first
    assert None not in values


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("2", "1.5", [2, Decimal("1.5")]),
        ("2", "01234", ["2", "01234"]),
        ("2", "1,250", ["2", "1,250"]),
        ("2", "9" * 25, [2, int("9" * 25)]),
        ("2", "n/a", [2, None]),
        ("2.5", "2.555", [Decimal("2.5"), Decimal("2.555")]),
        ("$2", "€2", ["$2", "€2"]),
        ("2%", "2", ["2%", "2"]),
        ("", "2", [None, 2]),
        ("1,250", "1,5", [Decimal("1.25"), Decimal("1.5")]),
        ("03/04/2026", "04/25/2026", [date(2026, 3, 4), date(2026, 4, 25)]),
        ("01/01/2026", "01/02/2026", ["01/01/2026", "01/02/2026"]),
        ("2026-01-02", "2026-01-02 10:00", [datetime(2026, 1, 2), datetime(2026, 1, 2, 10)]),
        ("2026-01-02", "infinity", ["2026-01-02", "infinity"]),
        ("2026-01-02", "2026-1-3 x", ["2026-01-02", "2026-1-3 x"]),
        ("2", "1_000", ["2", "1_000"]),
        ("true", "maybe", ["true", "maybe"]),
    ],
)
def test_a_late_cell_decides_its_column(early, late, expected):
    values = column_of([early] * 1500 + [late, early]).column()
    assert values[1499:1501] == expected


NUMBER_STYLES = [("", "."), (",", "."), (".", ","), (" ", ","), ("", ","), ("'", ".")]
DATE_STYLES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d"]


@st.composite
def columns(draw, length, number_style):
    """The values of a column, and how they are written."""
    kind = draw(st.sampled_from(["number", "date", "code", "text"]))
    if kind == "number":
        scale = draw(st.integers(0, 4))
        pattern = draw(st.sampled_from(["{}", "€{}", "{} kr"]))
        marks = str.maketrans(dict(zip(",.", number_style, strict=True)))
        digits = st.integers(-(10**14), 10**14) | st.integers(0, 99_999)
        values = digits.map(lambda number: Decimal(number).scaleb(-scale))

        def write(value):
            return pattern.format(f"{value:,f}".translate(marks))

    elif kind == "date":
        form = draw(st.sampled_from(DATE_STYLES))
        values, write = st.dates(date(1900, 1, 1), date(2100, 1, 1)), lambda day: f"{day:{form}}"
    elif kind == "code":
        values, write = st.integers(0, 9999).map("0{:04}".format), str
    else:
        values, write = st.text("ab ,;\"'\né", max_size=8).map("w{}w".format), str
    found = draw(st.lists(values, min_size=length, max_size=length))
    return found, list(map(write, found))


@st.composite
def tables(draw):
    length, style = draw(st.integers(2, 12)), draw(st.sampled_from(NUMBER_STYLES))
    drawn = draw(st.lists(columns(length, style), min_size=2, max_size=4))
    # Whoever writes decimal commas does not separate with commas.
    separator = draw(st.sampled_from(";\t|" if style[1] == "," else ",;\t|"))
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=separator,
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    writer.writerows(draw(st.sampled_from([[], [["Report for March"]], [["Report"], []]])))
    writer.writerow([f"field {letter}" for letter in "abcd"[: len(drawn)]])
    writer.writerows(zip(*(cells for _, cells in drawn), strict=True))
    writer.writerows(draw(st.sampled_from([[], [[], ["Source: our own books"]]])))
    return text.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))), drawn


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(tables())
def test_any_table_gives_its_values_back_or_text_with_a_reason(table):
    content, drawn = table
    loaded = load(content)
    assert loaded.columns == [f"field {letter}" for letter in "abcd"[: len(drawn)]]
    for position, (values, cells) in enumerate(drawn):
        if loaded.column(position) != values:
            assert loaded.column(position) == cells
            assert "It stays text" in loaded.warnings[loaded.columns[position]]
