import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from agent_cli.errors import UsageError
from agent_cli.sources.databases.sql_files import read_sql_tool
from tests.support.replies import calls, text

ORDERS = "customer,total\nAda,19.99\nO'Brien,30.25\n"
BOUGHT = """\
-- What a customer
-- has bought.
-- source: shop
-- param who: string - A whole name.
-- param least: number

SELECT ':who' AS ":who", total, :who /* :gone */ FROM orders -- :least
WHERE customer = :who AND total >= :least;
"""


@pytest.fixture(params=["data", "sqlite"])
def call(request, shop, opened, tmp_path):
    if request.param == "data":
        return shop({"orders.csv": ORDERS})
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE orders (customer, total REAL);"
            "INSERT INTO orders VALUES ('Ada', 19.99), ('O''Brien', 30.25)"
        )
    return opened("sqlite", "shop.db")


def kept(tmp_path, content, encoding="utf-8"):
    (tmp_path / "bought.sql").write_text(content, encoding, newline="\r\n")
    return read_sql_tool(tmp_path / "bought.sql")


def test_the_header_describes_the_tool(tmp_path):
    tool = kept(tmp_path, BOUGHT, "utf-16")
    assert (tool.name, tool.description) == ("bought", "What a customer has bought.")
    assert tool.parameters["properties"] == {
        "who": {"type": "string", "description": "A whole name."},
        "least": {"type": "number"},
    }
    assert tool.parameters["required"] == ["who", "least"]


def test_values_are_bound_and_names_in_quotes_and_comments_are_left_alone(call, tmp_path):
    call.tools.append(kept(tmp_path, BOUGHT))
    assert call("bought", who="Ada", least=19.99)["rows"] == [[":who", Decimal("19.99"), "Ada"]]
    assert call("bought", who="O'Brien", least=0)["columns"][0] == ":who"
    assert call("bought", who="x' OR '1' = '1", least=0)["rows"] == []
    assert "least" in call("bought", who="Ada", least="0 OR 1")["error"]
    assert "least" in call("bought", who="Ada")["error"]
    assert call.asked == []


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT * FROM orders WHERE customer LIKE '%:who%'", "never uses :who"),
        ("SELECT :who, :whom", "Check the statement"),
        ("DELETE FROM orders WHERE customer = :who", "read-only"),
    ],
)
def test_a_statement_that_does_not_fit_its_header_is_an_error(call, tmp_path, sql, cause):
    call.tools.append(kept(tmp_path, f"-- source: shop\n-- param who: string\n{sql}"))
    assert cause in call("bought", who="Ada")["error"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("SELECT 1", "source: NAME"),
        ("-- source: shop\n", "no statement"),
        ("-- source: shop\n-- param day: date\nSELECT :day", "string, integer, number, boolean"),
        ("-- source: a\n-- param n: number\n-- param n: string\nSELECT :n", "twice"),
    ],
)
def test_a_wrong_header_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=f"bought.sql.*{cause}"):
        kept(tmp_path, content)


def test_it_runs_with_no_model_and_prints_every_row_as_csv(shop, agent, home):
    shop({"orders.csv": ORDERS + "Cy,1.50\n" * 500})
    kept(home / "tools", "-- source: shop\n-- param n: number\nFROM orders WHERE total < :n")
    run = agent("tools", "run", "--data", "shop", "bought", "n=20", "--csv")
    assert run.out.splitlines()[:3] == ["customer,total", "Ada,19.99", "Cy,1.50"]
    assert len(run.out.splitlines()) == 502
    without = agent("tools", "run", "bought", "n=20")
    assert without.code == 2 and "shop" in without.err


def test_an_agent_can_have_kept_queries_and_no_other(shop, agent, endpoint, tmp_path):
    shop({"orders.csv": ORDERS})
    kept(tmp_path, BOUGHT)
    (tmp_path / "clerk.md").write_text(
        "---\ndata: {shop: shop}\ntools: [bought.sql]\nonly_tools: [bought]\n"
        "deny: ['bought(who=O*)']\n---\nYou help.\n"
    )
    asked = [("bought", {"who": who, "least": 0}) for who in ("Ada", "O'Brien")]
    endpoint.play(calls(*asked, ("shop_query", {"sql": "FROM orders"})), text("Done."))
    run = agent("ask", "--json", "--agent", "clerk.md", "Go")
    assert [each["status"] for each in run.json["tool_calls"]] == ["ok", "denied", "error"]
    assert "30.25" not in run.out


def test_a_users_query_for_another_source_is_left_out_in_silence(agent, endpoint, home, tmp_path):
    (tmp_path / "other.csv").write_text(ORDERS)
    kept(home / "tools", BOUGHT)
    endpoint.play(text("Done."))
    run = agent("ask", "--strict", "--data", "other.csv", "Go")
    assert (run.code, run.err) == (0, "") and "bought" not in endpoint.tools
