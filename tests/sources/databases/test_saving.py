"""save_table and draw_chart."""

import csv
import io
from datetime import datetime
from xml.etree import ElementTree

import openpyxl
import pytest
from PIL import Image

from tests.support.replies import calls, text

BIRDS = "bird,week,seen\nHeron,1,30\nEgret,1,12\nHeron,2,2100\nEgret,2,\n"
TEXTS = ["=1+1", "@SUM(A1)", " -2+3", "<r>x</r>", "01234", "+47 123 45 678", 'Zoë, "a"\nb']


@pytest.fixture
def call(shop):
    return shop({"birds.csv": BIRDS})


def save(call, sql, path):
    return call("save_table", source="shop", sql=sql, path=path)


def draw(call, **changes):
    chart = {"source": "shop", "sql": "FROM birds", "kind": "bar", "x": "bird", "y": "seen"}
    return call("draw_chart", **chart | changes)


def test_a_csv_file_has_every_row_and_digit(call, tmp_path):
    sql = "SELECT range AS n, 1234567890123456.70 AS x, -1e-7::DECIMAL(9,8), NULL FROM range(30000)"
    assert save(call, sql, "out.csv") == "Wrote out.csv. It has 30,000 rows."
    content = (tmp_path / "out.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbfn,x,")
    assert content.endswith(b"\r\n29999,1234567890123456.70,-0.00000010,\r\n")
    assert len(call.asked) == 1


def test_binary_data_is_saved_whole(call, tmp_path):
    save(call, "SELECT repeat('a', 100)::BLOB AS picture", "out.csv")
    assert (tmp_path / "out.csv").read_text().split()[1] == "\\x" + "61" * 100


def test_text_never_becomes_a_formula(call, tmp_path):
    quoted = ", ".join(f"'{each}'" for each in TEXTS)
    sql = f'SELECT unnest([{quoted}]) AS "=heading"'
    save(call, sql, "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=heading", "'=1+1", "'@SUM(A1)", "' -2+3", *TEXTS[3:]]
    save(call, sql, "out.xlsx")
    (column,) = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in column] == [
        (t, "s") for t in ["=heading", *TEXTS]
    ]


def test_a_workbook_has_numbers_and_dates_unless_it_would_change_them(call, tmp_path):
    expected = {
        "10.50": 10.5,
        "true": True,
        "date '2026-04-03'": datetime(2026, 4, 3),
        "timestamp '2026-04-03 09:05'": datetime(2026, 4, 3, 9, 5),
        "'2026-04-03'": "2026-04-03",
        "date '1815-12-10'": "1815-12-10",
        "1234567890123456789": "1234567890123456789",
        "[1, 2]": "[1, 2]",
        "NULL": None,
    }
    save(call, f"SELECT {', '.join(expected)}", "out.xlsx")
    _, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [cell.value for cell in row] == list(expected.values())
    assert row[0].number_format == "#,##0.00"


@pytest.mark.parametrize(
    ("sql", "path", "cause"),
    [
        ("FROM birds", "out.txt", ".csv or .xlsx"),
        ("FROM birds", "../out.csv", "outside"),
        ("FROM brids", "out.csv", "birds"),
        ("FROM range(1048576)", "out.csv", "nothing was written"),
        ("SELECT repeat('x', 40000)", "out.xlsx", "Save it as .csv"),
    ],
)
def test_a_failure_writes_nothing(call, tmp_path, sql, path, cause):
    assert cause in save(call, sql, path)["error"]
    assert not (tmp_path / path).exists()


def test_a_chart_with_no_path_asks_nothing_and_tells_the_model_no_row(call):
    result = draw(call, series="week", title="Sightings")
    assert result == {"chart": "Sightings", "points": 3, "note": "Not drawn, for a NULL: 1 row."}
    assert call.asked == []


def test_a_picture_has_its_title_labels_and_readable_numbers(call, tmp_path):
    sql = "SELECT bird || '<&>' AS \"a.b[0]\", week, seen FROM birds"
    draw(call, sql=sql, x="a.b[0]", series="week", title="Sightings", path="out.svg")
    words = set(ElementTree.parse(tmp_path / "out.svg").getroot().itertext())
    assert {"Sightings", "a.b[0]", "seen", "week", "Heron<&>", "2,000"} <= words
    draw(call, kind="line", x="week", series="bird", path="out.png")
    assert Image.open(io.BytesIO((tmp_path / "out.png").read_bytes())).width > 1000
    assert len(call.asked) == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": "brid"}, "Did you mean bird?"),
        ({"source": "shpo"}, "Did you mean shop?"),
        ({"x": "seen", "y": "bird"}, "must hold numbers"),
        ({}, "GROUP BY"),
        ({"sql": "FROM birds WHERE false"}, "nothing to draw"),
        ({"sql": "SELECT range AS bird, 1 AS seen FROM range(201)"}, "200 bars"),
        ({"sql": "SELECT 1 AS bird, 1 AS seen FROM range(10001)", "kind": "scatter"}, "10,000"),
        ({"series": "week", "path": "out.jpg"}, ".png or .svg"),
    ],
)
def test_a_chart_that_would_mislead_is_an_error(call, changes, cause):
    assert cause in draw(call, **changes)["error"]


def statuses(agent, endpoint, *flags):
    chart = {"source": "shop", "sql": "FROM birds", "kind": "scatter", "x": "week", "y": "seen"}
    table = {"source": "shop", "sql": "FROM birds", "path": "out.csv"}
    endpoint.play(calls(("draw_chart", chart), ("save_table", table)), text("Done."))
    run = agent("ask", "--json", "--data", "shop", *flags, "Go")
    return [each["status"] for each in run.json["tool_calls"]]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["ok", "denied"]),
        (["--yes", "--plan"], ["ok", "denied"]),
        (["--yes", "--deny", "write_file(*.csv)"], ["ok", "denied"]),
        (["--yes", "--deny", "shop_query"], ["denied", "denied"]),
        (["--yes", "--deny", "read_file(birds.csv)"], ["error", "error"]),
    ],
)
def test_the_rules_for_writing_and_for_querying_bind_both(call, agent, endpoint, flags, expected):
    assert statuses(agent, endpoint, *flags) == expected
    assert not (agent.cwd / "out.csv").exists()


def test_a_saved_table_can_be_undone(call, agent, endpoint):
    (agent.cwd / "out.csv").write_text("mine\n")
    assert statuses(agent, endpoint, "--yes") == ["ok", "ok"]
    assert "Heron" in (agent.cwd / "out.csv").read_text()
    assert agent("undo", "--yes").code == 0
    assert (agent.cwd / "out.csv").read_text() == "mine\n"


def test_a_chart_is_drawn_on_a_terminal_with_no_model(call, agent):
    words = ["source=shop", "sql=FROM birds WHERE week = 1", "kind=bar", "x=bird", "y=seen"]
    terminal = agent.on_terminal("tools", "run", "--data", "shop", "draw_chart", *words)
    terminal.wait("Heron  30  ███")


@pytest.mark.parametrize("name", ["draw_chart", "save_table"])
def test_without_the_extra_only_naming_one_is_an_error(agent, endpoint, tmp_path_factory, name):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(vl_convert=None, xlsxwriter=None)"
    )
    agent.env["PYTHONPATH"] = str(site)
    (agent.cwd / "shop.db").touch()
    endpoint.play(text("Done."))
    assert agent("ask", "--json", "--sqlite", "shop.db", "Go").json["warnings"] == []
    named = agent("ask", "--sqlite", "shop.db", "--toolbox", name, "Go")
    assert named.code == 2 and ".[data]" in named.err
