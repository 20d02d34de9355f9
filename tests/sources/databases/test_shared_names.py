"""Sources of different kinds can have one name."""

import sqlite3
from contextlib import closing

import pytest

SAVE = ("save_table", "source=shop", "sql=SELECT * FROM t", "path=out.csv", "--yes")


@pytest.fixture(autouse=True)
def sources(agent):
    (agent.cwd / "shop").mkdir()
    (agent.cwd / "shop" / "t.csv").write_text("kind,n\nfile,1\n")
    with closing(sqlite3.connect(agent.cwd / "shop.db")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 'database' AS kind")


def test_a_query_does_not_go_to_the_first_of_two_databases(agent):
    outcome = agent("tools", "run", "--data", "shop", "--sqlite", "shop.db", *SAVE)
    assert (outcome.code, "Several databases" in outcome.err) == (1, True)
    assert not (agent.cwd / "out.csv").exists()


def test_a_database_keeps_its_name_and_its_rules_beside_documents(agent):
    run = ("tools", "run", "--docs", "shop", "--sqlite", "shop.db")
    for name in ("shop", "sqlite_shop"):
        assert agent(*run, "--deny", "shop_query", SAVE[0], f"source={name}", *SAVE[2:]).code == 1
    assert not (agent.cwd / "out.csv").exists()
    assert agent(*run, *SAVE).code == 0
    assert "database" in (agent.cwd / "out.csv").read_text()
