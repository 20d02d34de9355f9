import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources import source_at
from agent_cli.sources.databases.sql_files import read_sql_tool
from agent_cli.system.environment import Environment
from agent_cli.util import secrets
from tests.sources.databases.postgres_server import PASSWORD, PORT, PostgresServer, find_binaries
from tests.support.replies import calls, text

SHOP = """
    CREATE TYPE status AS ENUM ('open', 'paid');
    CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL);
    CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers, state status);
    COMMENT ON TABLE orders IS 'One for each purchase.';
    COMMENT ON COLUMN orders.customer IS 'Who pays.';
    INSERT INTO customers (name) VALUES ('Çağla');
    INSERT INTO orders VALUES (70, 1, 'paid');
    CREATE SCHEMA "Old";
    CREATE VIEW "Old"."Big Orders" AS SELECT id FROM orders;
    CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING 1';
    CREATE EXTENSION dblink;
    CREATE EXTENSION tablefunc;
    CREATE FUNCTION end_all() RETURNS bigint STABLE LANGUAGE sql
        AS 'SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity';
    CREATE VIEW "Old".ending AS SELECT end_all();
    CREATE FUNCTION run(sql text) RETURNS int LANGUAGE plpgsql
        AS 'BEGIN EXECUTE sql; RETURN 1; END';
    CREATE FUNCTION dump() RETURNS int LANGUAGE plpgsql
        AS $$BEGIN COPY orders TO 'dump'; RETURN 1; END$$;
    CREATE FUNCTION paid() RETURNS bigint LANGUAGE plpgsql
        AS $$BEGIN RETURN (SELECT count(*) FROM orders WHERE state = 'paid'); END$$;
    CREATE ROLE reader LOGIN PASSWORD 'short';
    GRANT SELECT (id) ON customers TO reader;
"""
OTHERS = "FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND datname = 'shop'"
ORDERS = """\
CREATE TABLE orders ( -- One for each purchase.
  id integer NOT NULL,
  customer integer, -- Who pays.
  state status, -- One of 'open', 'paid'
  PRIMARY KEY (id),
  FOREIGN KEY (customer) REFERENCES customers(id)
)"""


@pytest.fixture(scope="module")
def server():
    binaries = find_binaries()
    if not binaries or not find_spec("psycopg"):
        reason = "needs PostgreSQL's server programs (initdb) and the extra 'postgres'"
        if os.environ.get("AGENT_TEST_POSTGRES") == "required":
            pytest.fail(f"AGENT_TEST_POSTGRES=required, but this test {reason}")
        pytest.skip(reason)
    # Not pytest's directory: the server's user cannot enter it, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="pg", dir="/tmp") as directory:
        server = PostgresServer(binaries, Path(directory))
        server.start()
        try:
            server.execute("postgres", "CREATE DATABASE shop")
            server.execute("shop", SHOP)
            yield server
        finally:
            server.stop()


@pytest.fixture(autouse=True)
def no_libpq_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PG"):
            monkeypatch.delenv(name)


@pytest.fixture
def configure(opened):
    return lambda value, **options: opened("postgres", value, **options)


@pytest.fixture
def call(server, configure):
    return configure(server.url("shop"))


def name_of(url):
    return source_at("postgres", url, Environment.of_process()).name


def test_columns_of_the_same_name_stay_apart(call):
    sql = "SELECT o.id, c.id, name FROM orders o JOIN customers c ON c.id = customer;"
    assert call("shop_query", sql=sql) == {
        "columns": ["id", "id", "name"],
        "types": ["integer", "integer", "text"],
        "rows": [[70, 1, "Çağla"]],
    }


def test_an_empty_result_names_its_columns(call):
    result = call("shop_query", sql="SELECT name FROM customers WHERE name LIKE '%s%'")
    assert result == {"columns": ["name"], "types": ["text"], "rows": []}


def test_values_are_exact(call):
    expected = {
        "12345678901234567890.10": Decimal("12345678901234567890.10"),
        "sum(9007199254740993::bigint)": 9007199254740993,
        "'NaN'::numeric": "NaN",
        "0.1::float8": Decimal("0.1"),
        "true": True,
        "NULL::date": None,
        r"'\x00ff'::bytea": r"\x00ff",
        "repeat('a', 5000)::bytea": "[blob of 5,000 bytes]",
        "date '2024-02-29'": "2024-02-29",
        "date 'infinity'": "infinity",
        "timestamp '2024-02-29 13:00:00.5'": "2024-02-29 13:00:00.5",
        "interval '1 month 2 hours'": "1 mon 02:00:00",
        "ARRAY[[1, NULL], [3, 4]]": [[1, None], [3, 4]],
        "ARRAY['a,b', 'NULL']": ["a,b", "NULL"],
        "ARRAY[1.50]": [Decimal("1.5")],
        "ARRAY['inf'::float8]": ["inf"],
        "ARRAY[date '2024-02-29']": ["2024-02-29"],
        """'{"a": [1.5, null]}'::jsonb""": {"a": [Decimal("1.5"), None]},
        "'[0.12345678901234567891]'::json": [Decimal("0.12345678901234567891")],
        "'[1e999]'::json": "[1e999]",
        "int4range(1, 5)": "[1,5)",
        "ROW(1, 'a')": "(1,a)",
        "'paid'::status": "paid",
    }
    (row,) = call("shop_query", sql=f"SELECT {', '.join(expected)}")["rows"]
    assert dict(zip(expected, row, strict=True)) == expected


def test_explain_and_show(call):
    assert "Scan" in call("shop_query", sql="EXPLAIN ANALYZE SELECT * FROM orders")["rows"][0][0]
    plan = call("shop_query", sql="-- Why slow?\nEXPLAIN (FORMAT JSON) SELECT 1")["rows"][0][0]
    assert plan[0]["Plan"]["Node Type"] == "Result"
    assert call("shop_query", sql="SHOW transaction_read_only")["rows"] == [["on"]]


def test_a_cut_result_says_so(server, configure):
    call = configure({"url": server.url("shop"), "max_rows": 3})
    endless = call("shop_query", sql="SELECT generate_series(1, 10000000000)")
    assert endless["rows"] == [[1], [2], [3]]
    assert "Cut after 3 rows" in endless["note"]
    assert "note" not in call("shop_query", sql="SELECT generate_series(1, 3)")
    long = call("shop_query", sql="SELECT jsonb_build_array(repeat('a', 3000))")
    assert "cut from 3,004 characters" in long["rows"][0][0]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("DELETE FROM orders", "read-only"),
        ("DELETE FROM orders RETURNING id", "read-only"),
        ("WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone", "read-only"),
        ("EXPLAIN ANALYZE DELETE FROM orders", "read-only"),
        ("SELECT wipe()", "read-only"),
        ("SELECT nextval('customers_id_seq')", "read-only"),
        ("SELECT * INTO copied FROM orders", "read-only"),
        ("COPY orders TO STDOUT", "read-only"),
        ("DO $$ BEGIN DELETE FROM orders; END $$", "read-only"),
        ("COMMIT; DELETE FROM orders", "one statement"),
        ("SELECT set_config('transaction_read_only', 'off', true), wipe()", "read-only"),
        ("SELECT 1\0; DELETE FROM orders", "NUL"),
        ("SELECT nme FROM customers", "Perhaps you meant"),
        ("SELECT 1 / (2 - n) FROM generate_series(1, 3) n", "division by zero"),
    ],
)
def test_writes_and_bad_statements_are_errors(server, call, sql, cause):
    assert cause in call("shop_query", sql=sql)["error"]
    assert server.execute("shop", "SELECT count(*) FROM orders") == [(1,)]


def test_a_write_that_the_server_lets_through_is_rolled_back(server, call):
    call("shop_query", sql="EXPLAIN ANALYZE CREATE TABLE copied AS SELECT 1")
    assert server.execute("shop", "SELECT to_regclass('copied')") == [(None,)]


def test_the_time_limit_cannot_be_lifted(server, configure):
    call = configure({"url": server.url("shop"), "timeout": 0.5})
    call("shop_query", sql="SELECT set_config('statement_timeout', '0', false)")
    assert "time limit is 0.5 s" in call("shop_query", sql="SELECT pg_sleep(60)")["error"]


def test_a_cancelled_call_stops_its_query(server, call):
    def is_running():
        sql = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        return bool(server.execute("shop", sql))

    async def interrupt():
        task = asyncio.create_task(call.message("shop_query", {"sql": "SELECT pg_sleep(25)"}))
        while not is_running():
            await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.wait([task])

    call.wait(interrupt())
    deadline = time.monotonic() + 5
    while is_running():
        assert time.monotonic() < deadline


def test_a_restarted_server_is_reached_again(server, call):
    server.stop()
    try:
        assert "Cannot connect" in call("shop_schema")["error"]
    finally:
        server.start()
    assert call("shop_query", sql="SELECT 1")["rows"] == [[1]]


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT pg_terminate_backend(pid) {OTHERS}",
        f'SELECT pg_catalog."pg_terminate_backend" /* /* */ */ (pid) {OTHERS}',
        f"SELECT (pid).PG_TERMINATE_BACKEND {OTHERS}",
        f"SELECT E''\n'\\'', pg_terminate_backend(pid) {OTHERS} --'",
        f"SELECT $a$'$a$, pg_terminate_backend(pid) {OTHERS} --'",
        f"EXPLAIN ANALYZE SELECT pg_cancel_backend(pid) {OTHERS}",
        "SELECT pg_create_physical_replication_slot('made')",
        "SELECT dblink_exec('dbname=shop', 'DELETE FROM orders')",
        "SELECT query_to_xml('SELECT end_all()', true, true, '')",
        "SELECT * FROM crosstab('SELECT 1, 2, end_all()') AS t(a int, b bigint)",
        "SELECT lo_export(lo_from_bytea(0, 'x'), 'made')",
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT pg_advisory_lock(1)",
        "SELECT pg_stat_reset()",
        "SELECT end_all()",
        'TABLE "Old".ending',
        "SELECT run('SELECT 1')",
        "SELECT dump()",
    ],
)
def test_a_superusers_query_has_no_effect_outside_its_transaction(server, call, sql):
    import psycopg

    with psycopg.connect(server.url("shop")) as other:
        assert "The database is read-only, and" in call.query(sql)["error"]
        assert other.execute("SELECT count(*) FROM pg_replication_slots").fetchall() == [(0,)]


def test_a_name_in_escapes_is_refused(call):
    assert "own letters" in call.query(r'SELECT U&"\0065nd_all"()')["error"]


def test_functions_that_only_read_are_allowed(call):
    sql = """SELECT paid(), random() < 2, pg_total_relation_size('orders') > 0, 'nextval(x)',
        (SELECT count(*) >= 0 FROM pg_locks),
        (SELECT count(*) FROM orders TABLESAMPLE system (100))"""
    assert call.rows(sql) == [[1, True, True, "nextval(x)", True, 1]]


def test_the_user_can_trust_a_function(server, configure):
    call = configure({"url": server.url("shop"), "trusted_functions": ["run"]})
    assert call.rows("SELECT run('SELECT 1')") == [[1]]
    assert "read-only" in call.query("SELECT run('DELETE FROM orders')")["error"]


def test_a_server_that_was_down_at_the_start_comes_back(server, configure):
    server.stop()
    try:
        call = configure(server.url("shop"), required=False)
        assert "Cannot connect" in call.source.warnings[0]
        assert "Cannot connect" in call.query("SELECT 1")["error"]
    finally:
        server.start()
    assert call.rows("SELECT 1") == [[1]]


def test_waiting_for_a_connection_uses_up_no_time(server, configure):
    call = configure({"url": server.url("shop"), "timeout": 2})

    async def many():
        query = {"sql": "SELECT pg_sleep(1)"}
        return await asyncio.gather(*(call.message("shop_query", query) for _ in range(32)))

    assert {result.status for result in call.wait(many())} == {"ok"}


@pytest.mark.parametrize("sql", ["SELECT 1", "SELECT 1 / 0", "SELECT generate_series(1, 1e9)"])
def test_no_connection_ends_inside_a_transaction(server, call, sql):
    """PgBouncer would drop its own connection to the server."""
    log = server.directory / "log"
    before = log.read_text().count("ROLLBACK")
    server.execute("shop", "ALTER DATABASE shop SET log_statement = 'all'")
    try:
        call.query(sql)
    finally:
        server.execute("shop", "ALTER DATABASE shop RESET log_statement")
    assert log.read_text().count("ROLLBACK") == before + 1


def test_a_sql_file_binds_its_values(call, tmp_path):
    (tmp_path / "kept.sql").write_text(
        "-- source: shop\n-- param who: string\n-- param n: number\n-- param day: string\n"
        "-- param top: integer\nSELECT :who, '100% :who', :n * 2, date '2026-01-02' > :day, "
        "state, ARRAY[1] FROM orders WHERE id::text <> :who LIMIT :top"
    )
    call.tools.append(read_sql_tool(tmp_path / "kept.sql"))
    result = call("kept", who="x' OR '1", n=19.99, day="2026-01-01", top=5)
    assert result["rows"] == [["x' OR '1", "100% :who", Decimal("39.98"), True, "paid", [1]]]
    assert result["types"] == ["text", "text", "numeric", "boolean", "status", "integer[]"]


def test_the_schema_has_comments_and_foreign_keys(call):
    customers, orders, view, _ = call("shop_schema")["schema"]
    assert customers.endswith("-- Referenced by orders")
    assert orders == ORDERS
    assert view.startswith('CREATE VIEW "Old"."Big Orders" (')
    assert call("shop_schema", name="purchase") == {"schema": [ORDERS]}
    assert call("shop_schema", name="public.orders") == {"schema": [ORDERS]}
    assert call("shop_schema", name="big orders") == {"schema": [view]}
    assert "Did you mean orders?" in call("shop_schema", name="odrers")["error"]


def test_the_schema_shows_only_what_the_role_can_read(server, configure):
    call = configure(server.url("shop", "reader", "short"))
    (customers,) = call("shop_schema")["schema"]
    assert "name text" not in customers
    assert "permission denied" in call("shop_query", sql="TABLE orders")["error"]


def test_a_schema_of_2000_tables_is_explored_by_name(server, configure):
    server.execute("postgres", "CREATE DATABASE big")
    server.execute("big", ";".join(f"CREATE TABLE t{n} (id int)" for n in range(2000)))
    call = configure(server.url("big"))
    overview = call("shop_schema")
    assert "of 2,000 tables" in overview["hint"]
    assert len(json.dumps(overview)) < 10_000
    assert len(call("shop_schema", name="199")["schema"]) == 12
    found = call("shop_schema", name="t199")
    assert found["schema"] == ["CREATE TABLE t199 (\n  id integer\n)"]
    assert "t1999" in found["other_matches"]["tables"]


def test_where_the_password_comes_from(server, configure, tmp_path):
    url = server.url("shop", password="")
    assert configure(url, PGPASSWORD=PASSWORD).tools
    assert configure({"url": url, "password_env": "SHOP"}, SHOP=PASSWORD).tools
    assert configure("${SHOP_URL}", SHOP_URL=server.url("shop")).tools
    (tmp_path / ".pgpass").write_text(f"*:*:shop:admin:{PASSWORD}\n")
    (tmp_path / ".pgpass").chmod(0o600)
    assert configure(url).tools


def test_only_the_assistants_own_variables_count(server, configure, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    url = f"postgresql://?host={server.directory}&port={PORT}"
    with pytest.raises(AgentError, match="no password supplied"):
        configure(url, PGUSER="admin")
    call = configure(url, PGUSER="reader", PGPASSWORD="short", PGDATABASE="shop")
    assert call("shop_query", sql="SELECT user, current_catalog")["rows"] == [["reader", "shop"]]


def test_a_wrong_password_is_not_shown(server, configure):
    url = server.url("shop", password="hunter2")
    with pytest.raises(AgentError, match="password authentication failed") as raised:
        configure(url)
    assert not isinstance(raised.value, UsageError)
    assert "hunter2" not in str(raised.value)
    assert "hunter2" not in secrets.redact(f"DATABASE_URL={url}")


@pytest.mark.parametrize(
    "start",
    [
        "postgresql://admin:hunter@two@/shop",
        "postgresql://admin:hunter/two@/shop",
        "postgresql://admin:hunter%two@/shop",
        "postgresql+psycopg://admin:hunter@/shop",
        "password=hunter ",
    ],
)
def test_a_malformed_url_is_not_quoted(server, configure, start):
    url = f"{start}?host={server.directory}&port={PORT}"
    with pytest.raises(UsageError, match="Fix the URL") as raised:
        configure(url)
    assert "hunter" not in str(raised.value)
    assert "two" not in name_of(url)


def test_a_run_keeps_the_password_to_itself(server, agent, endpoint):
    wrong = server.url("shop", password="s3cret")
    agent.configure(f'[postgres]\nshop = "{server.url("shop")}"\ndown = "{wrong}"\n')
    endpoint.play(calls(("shop_query", {"sql": "SELECT name FROM customers"})), text("Done."))
    run = agent("ask", "--json", "Who?")
    saved = "".join(path.read_text() for path in agent.saved())
    assert "postgres.down" in run.err + run.out
    assert run.json["tool_calls"][0]["status"] == "ok"
    assert "shop_query" in saved
    assert "s3cret" not in run.out + run.err + saved


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("postgresql://ann:secret@db.example.com:6432/shop?sslmode=require", "shop"),
        ("postgres:///my%20shop-2", "my_shop_2"),
        ("postgresql://?dbname=shop&host=/a/b", "shop"),
        ("postgresql://ann:secret@db.example.com", "postgres"),
        ("nonsense", "postgres"),
    ],
)
def test_the_default_name_is_the_databases(url, name):
    assert name_of(url) == name


def test_without_the_extra_the_error_says_how_to_install_it(configure, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"install.*\[postgres\]"):
        configure(f"postgresql:///shop?host={tmp_path}&port={PORT}")


def test_importing_the_source_does_not_import_psycopg():
    code = "import sys, agent_cli.sources.databases.postgres; print('psycopg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
