"""Queries, charts, /data and /keep in the chat."""

import pytest

from tests.support.replies import calls, text

SALES = "region,day,amount\nNorth,2026-01-05,1200.50\nSouth,2026-01-05,-300\nNorth,2026-03-09,80\n"
SUMS = "SELECT region, sum(amount) AS total FROM sales GROUP BY 1 ORDER BY 1"


@pytest.fixture(autouse=True)
def sales(tmp_path):
    (tmp_path / "my exports").mkdir()
    (tmp_path / "my exports/sales.csv").write_text(SALES)


def shown(agent, endpoint, tool, arguments, columns=80):
    endpoint.play(calls((tool, arguments)), text("Finis."))
    chat = agent.chat("--data", "my exports", columns=columns, rows=50)
    chat.send("Go", until="Finis.")
    return chat


def words(chat):
    return [row.split() for row in chat.text.splitlines()]


def test_a_query_shows_as_sql_and_its_rows_as_a_table(agent, endpoint):
    chat = shown(agent, endpoint, "my_exports_query", {"sql": SUMS})
    assert SUMS in chat.text
    for row in (["region", "total"], ["North", "1,280.50"], ["South", "-300.00"]):
        assert row in words(chat)


def test_a_narrow_screen_cuts_no_number_and_says_what_it_left_out(agent, endpoint):
    columns = ", ".join(f"123456789012.25 + range AS c{n}" for n in range(6))
    sql = f"SELECT chr(27) || '[2J[/b]' AS t, {columns} FROM range(30)"
    chat = shown(agent, endpoint, "my_exports_query", {"sql": sql}, columns=50)
    assert [r"\x1b[2J[/b]", "123,456,789,012.25"] in words(chat)
    assert "20 more rows and 5 more columns" in chat.text
    chat.send("/result", until="123,456,789,041.25")


def test_a_bar_chart_has_each_label_and_value(agent, endpoint):
    chart = {"source": "my_exports", "sql": SUMS, "kind": "bar", "x": "region", "y": "total"}
    chat = shown(agent, endpoint, "draw_chart", chart | {"title": "Takings"})
    north, south = (
        next(row for row in chat.text.splitlines() if name in row) for name in ("North", "South")
    )
    assert ["Takings"] in words(chat) and "1,280.50" in north and "-300.00" in south
    assert south.rindex("█") < north.index("█")
    assert north.count("█") / south.count("█") == pytest.approx(1280.5 / 300, rel=0.1)


def test_a_line_chart_has_axes_and_a_legend(agent, endpoint):
    chart = {"source": "my_exports", "sql": "FROM sales", "kind": "line", "x": "day", "y": "amount"}
    chat = shown(agent, endpoint, "draw_chart", chart | {"series": "region"}, columns=50)
    for part in ("amount by day", "1,000┤", "2026-01-05", "region: ● North  × South"):
        assert part in chat.text


def test_data_is_added_in_mid_conversation_and_a_query_is_kept(agent, endpoint, home):
    queries = [("my_exports_query", {"sql": sql}) for sql in (SUMS, "SELECT nothing")]
    chart = {"source": "my_exports", "sql": SUMS, "kind": "bar", "x": "region", "y": "total"}
    drawing = calls(("draw_chart", chart), ids="chart")
    endpoint.play(calls(*queries), text("Finis."), drawing, text("Drawn."))
    chat = agent.chat(columns=200, rows=50)
    chat.send("/keep sums", until="No query has run yet")
    chat.send("/data gone.csv", until="no file or directory")
    chat.send("/data 'my exports'", until="as the database my_exports")
    chat.send("What did each region take?", until="Finis.")
    chat.send("Chart that", until="Drawn.")
    chat.send("/keep ../sums", until="Write /keep NAME")
    chat.send("/keep sums", until="agent tools run --data")
    chat.send("/keep sums", until="already a tool named sums")
    kept = f"-- What did each region take?\n-- source: my_exports\n\n{SUMS}\n"
    assert (home / "tools/sums.sql").read_text() == kept
    run = agent("tools", "run", "--data", "my exports", "sums")
    assert run.json["rows"] == [["North", 1280.5], ["South", -300]]
