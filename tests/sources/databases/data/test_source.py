"""A directory as a database: its tables, its cache and its guards."""

import asyncio
import os
import sys
from decimal import Decimal

import duckdb
import pytest

from agent_cli.errors import AgentError, UsageError
from tests.support.replies import calls, text

ORDERS = "customer,year,total\nAda,2025,10.50\nBo,2025,30.25\nAda,2026,\n"


def test_the_schema_shows_types_values_and_how_the_file_was_read(shop):
    assert shop({"Q1 Sales (final).csv": ORDERS})("shop_schema") == {
        "schema": [
            'CREATE TABLE "q1_sales_final" ( -- 3 rows from Q1 Sales (final).csv\n'
            "  \"customer\" VARCHAR, -- One of 'Ada', 'Bo'.\n"
            '  "year" BIGINT, -- 2025 to 2026.\n'
            '  "total" DECIMAL(18,2) -- 10.50 to 30.25, and 1 NULL.\n'
            ")\n-- It was read as UTF-8, separated by commas."
        ]
    }


def test_a_result_has_types_and_exact_values(shop):
    call = shop({"orders.csv": ORDERS})
    sql = "SELECT sum(total) AS n, date 'infinity' AS n, interval 1 month AS span, [1.5] AS list"
    assert call.query(f"{sql} FROM orders") == {
        "columns": ["n", "n", "span", "list"],
        "types": ["DECIMAL(38,2)", "DATE", "INTERVAL", "DECIMAL(2,1)[]"],
        "rows": [[Decimal("40.75"), "infinity", "1 month", [Decimal("1.5")]]],
    }
    for sql in (
        "FROM orders -- all",
        "DESCRIBE orders;",
        "SUMMARIZE orders",
        "SHOW TABLES",
        "EXPLAIN FROM orders",
        "PIVOT orders ON year USING sum(total)",
    ):
        assert call.rows(sql)
    assert "Cut after 200 rows" in call.query("FROM range(10000000000)")["note"]
    assert "not found" in call.query('SELECT sum("amount") FROM orders')["error"]


def test_names_that_clash_and_files_that_fail_are_named(shop, tmp_path):
    files = {"a.csv": ORDERS, "a.tsv": ORDERS, "25/b.csv": ORDERS, "26/b.csv": ORDERS}
    files |= {"bad.xlsx": b"PK\3\4junk", "bad.parquet": "junk", "bad.json": "{", "empty.csv": ""}
    call = shop(files | {"notes.pdf": "", "~$a.xlsx": "lock", ".hidden.csv": ORDERS})
    (tmp_path / "outside.csv").write_text(ORDERS)
    (tmp_path / "shop/link.csv").symlink_to("../outside.csv")
    os.mkfifo(tmp_path / "shop/pipe.csv")
    schema = call.schema()
    assert call.rows("SHOW TABLES") == [["25_b"], ["26_b"], ["a_csv"], ["a_tsv"]]
    assert "The name a clashes, so a.csv is a_csv, a.tsv is a_tsv." in schema
    for name in ("bad.xlsx", "bad.parquet", "bad.json", "empty.csv", "link.csv", "pipe.csv"):
        assert f"{name} could not be read." in schema
        assert sum(name in warning for warning in call.source.warnings) == 1
    assert "formats: notes.pdf." in schema
    assert "empty.csv could not be read. It is empty." in call.query("FROM empty")["error"]


def test_parquet_with_a_pattern_in_its_name_reads_no_other_file(shop, tmp_path):
    call = shop({"other.csv": ORDERS})
    for name, value in ("a1", 1), ("a2", 2), ("a[12]", 3):
        duckdb.sql(f"SELECT {value} AS n").write_parquet(str(tmp_path / "made"))
        (tmp_path / "made").rename(tmp_path / "shop" / f"{name}.parquet")
    assert call.rows("FROM a_12") == [[3]]


def test_a_warning_comes_with_each_result_that_it_concerns(shop):
    call = shop({"bills.csv": "n;paid;kg\n1;03/04/2026;1,250\n2;05/06/2026;2,500\n"})
    assert "note" not in call.query("SELECT count(*), sum(n) FROM bills")
    assert '"paid": It stays text' in call.query("SELECT max(PAID) AS m FROM bills")["note"]
    assert '"kg": It stays text' in call.query("SELECT * FROM bills")["note"]
    assert "thousands mark" in call.query("SELECT sum(kg) FROM bills")["error"]
    assert not call.wait(call.message("shop_query", {"sql": "FROM bills"})).partial


def test_a_change_is_followed_even_with_the_same_size_and_time(shop, tmp_path, home):
    call = shop({"stock.csv": "item,n\nmug,11\n"})
    file = tmp_path / "shop/stock.csv"
    assert call.rows("SELECT n FROM stock") == [[11]]
    status = file.stat()
    file.write_text("item,n\nmug,22\n")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert call.rows("SELECT n FROM stock") == [[22]]
    file.rename(file.with_name("held.csv"))
    assert "error" in call.query("FROM stock")
    (cached,) = (home / "tables").glob("*.duckdb")
    assert cached.stat().st_mode & 0o077 == 0
    assert [path.name for path in file.parent.iterdir()] == ["held.csv"]


def test_a_later_run_uses_the_cache_and_mends_a_damaged_one(shop, opened, home):
    shop({"orders.csv": ORDERS}).schema()
    (cached,) = (home / "tables").glob("*.duckdb")
    written = cached.stat().st_ino, cached.stat().st_mtime_ns
    call = opened("data", "shop")
    assert call.rows("SELECT count(*) FROM orders") == [[3]]
    assert (cached.stat().st_ino, cached.stat().st_mtime_ns) == written
    cached.write_text("damaged")
    assert call.rows("SELECT count(*) FROM orders") == [[3]]


def test_two_runs_can_load_the_same_file_at_once(shop, agent):
    shop({"orders.csv": ORDERS})
    command = ["tools", "run", "--data", "shop", "shop_query", "sql=SELECT count(*) FROM orders"]
    for process in [agent.start(*command) for _ in range(3)]:
        assert b"[[3]]" in process.communicate(timeout=90)[0]


def test_no_statement_reads_or_writes_anything_else(shop, tmp_path, home):
    call = shop({"orders.csv": ORDERS})
    call.schema()
    (cached,) = (home / "tables").glob("*.duckdb")
    before = cached.read_bytes()
    (tmp_path / "other.csv").write_text("word\nPRIVATE\n")
    for sql in (
        f"FROM '{tmp_path}/other.csv'",
        f"FROM glob('{tmp_path}/*')",
        f"SELECT size FROM read_blob('{cached}')",
        f"WITH x AS (COPY (SELECT 1) TO '{cached}' (use_tmp_file false)) SELECT 1",
        f"WITH x AS (COPY (SELECT 1) TO '{tmp_path}/made.csv') SELECT 1",
        f"EXPLAIN ANALYZE ATTACH '{tmp_path}/made.db'",
        "EXPLAIN ANALYZE SET enable_external_access = true",
        "EXPLAIN ANALYZE DELETE FROM _file0.t0_cells",
        "INSTALL httpfs",
        "SELECT 1; DROP VIEW orders",
    ):
        assert "error" in call.query(sql), sql
    assert cached.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.csv", "shop"]
    assert call.rows("SELECT count(*) FROM orders") == [[3]]


def test_time_and_memory_are_bounded(shop):
    call = shop({"orders.csv": ORDERS}, timeout=8)
    assert "memory" in call.query("SELECT repeat('x', 4000000000)")["error"]
    endless = "SELECT sum(a.range * b.range) FROM range(10000000) a, range(10000000) b"
    assert "time limit is 8 s" in call.query(endless)["error"]
    assert call.rows("SELECT count(*) FROM orders") == [[3]]


def test_a_cancelled_load_leaves_no_half_table(shop, home):
    call = shop({"orders.csv": ORDERS + "Cy,2026,1\n" * 200_000})

    async def interrupt():
        task = asyncio.create_task(call.message("shop_schema", {}))
        while not list((home / "tables").glob("draft-*/*")):
            await asyncio.sleep(0.005)
        task.cancel()
        await asyncio.wait([task])

    call.wait(interrupt())
    assert not list((home / "tables").glob("*.json"))
    assert call.rows("SELECT count(*) FROM orders") == [[200_003]]


def test_denied_and_secret_files_are_no_tables_even_once_cached(shop, agent, endpoint):
    private = "person,PRIVATE\nPRIVATE,9\n"
    files = {"orders.csv": ORDERS, "wages.csv": private, "secrets/keys.csv": private}
    assert shop(files).rows("SHOW TABLES") == [["orders"], ["wages"]]
    tries = ["FROM wages", "FROM keys", "FROM duckdb_columns()", "FROM duckdb_databases()"]
    queries = [("shop_query", {"sql": sql}) for sql in tries]
    endpoint.play(calls(("shop_schema", {}), *queries), text("Done."))
    run = agent("ask", "--json", "--data", "shop", "--deny", "read_file(shop/wages.csv)", "Go")
    assert [each["status"] for each in run.json["tool_calls"]] == [
        "ok",
        "error",
        "error",
        "ok",
        "ok",
    ]
    assert "PRIVATE" not in run.out
    assert "secret name: 2 files" in run.out


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.csv", "no file or directory"), ("a.pdf", "is not one of"), ("secrets.json", "secrets")],
)
def test_a_named_file_that_cannot_be_used_is_refused(opened, tmp_path, name, cause):
    (tmp_path / "a.pdf").touch()
    (tmp_path / "secrets.json").write_text("[]")
    with pytest.raises(AgentError, match=cause):
        opened("data", name)


def test_without_the_extra_the_error_says_how_to_install_it(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(UsageError, match=r"install.*\[data\]"):
        shop({"orders.csv": ORDERS})
