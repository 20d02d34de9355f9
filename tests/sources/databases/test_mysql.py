import asyncio
import os
import sys
import tempfile
from contextlib import closing
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import pytest

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.databases.sql_files import read_sql_tool
from tests.sources.databases.mariadb_server import MariadbServer, find_program
from tests.support.command import wait_until
from tests.support.replies import calls, text

PASSWORD = "s3cret/p@ss wört"
SHOP = [
    "CREATE DATABASE shop CHARACTER SET utf8mb4",
    "USE shop",
    "CREATE TABLE customers (id int PRIMARY KEY, name varchar(20) NOT NULL)",
    """CREATE TABLE orders (id int PRIMARY KEY, customer int COMMENT 'Who pays.',
        state enum('open', 'paid'), `net total` decimal(20, 2),
        FOREIGN KEY (customer) REFERENCES customers (id)) COMMENT 'One for each purchase.'""",
    "CREATE TABLE notes (note text, seen bit(8)) ENGINE MyISAM",
    "CREATE SEQUENCE tickets NOCACHE",
    "INSERT INTO customers VALUES (1, 'Çağla')",
    "INSERT INTO orders VALUES (70, 1, 'paid', 123456789012345678.10)",
    "INSERT INTO notes VALUES ('kept', 5)",
    "CREATE FUNCTION wipe() RETURNS int BEGIN DELETE FROM notes; RETURN 1; END",
    "CREATE FUNCTION tune() RETURNS int BEGIN SET GLOBAL max_connections = 77; RETURN 1; END",
    "CREATE FUNCTION indirect() RETURNS int RETURN tune()",
    "CREATE FUNCTION paid() RETURNS int RETURN (SELECT count(*) FROM orders WHERE state = 'paid')",
    "CREATE VIEW tuning AS SELECT indirect() AS done",
    f"CREATE USER reader@localhost IDENTIFIED BY '{PASSWORD}'",
    "GRANT SELECT (id) ON customers TO reader@localhost",
]
ORDERS = """\
CREATE TABLE orders ( -- One for each purchase.
  id int(11) NOT NULL,
  customer int(11), -- Who pays.
  state enum('open','paid'),
  "net total" decimal(20,2),
  PRIMARY KEY (id),
  FOREIGN KEY (customer) REFERENCES customers(id)
)"""
STATE = """SELECT (SELECT count(*) FROM shop.orders), (SELECT count(*) FROM shop.notes),
    @@global.max_connections, (SELECT next_not_cached_value FROM shop.tickets),
    (SELECT count(*) FROM information_schema.tables WHERE table_schema = 'shop')"""


@pytest.fixture(scope="module")
def server():
    if not find_program() or not find_spec("pymysql"):
        reason = "needs MariaDB's server (mariadbd) and the extra 'mysql'"
        if os.environ.get("AGENT_TEST_MYSQL") == "required":
            pytest.fail(f"AGENT_TEST_MYSQL=required, but this test {reason}")
        pytest.skip(reason)
    # Not pytest's directory, because a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="my", dir="/tmp") as directory:
        server = MariadbServer(Path(directory))
        server.start()
        try:
            server.execute(*SHOP)
            yield server
        finally:
            server.stop()


@pytest.fixture
def call(server, opened):
    return opened("mysql", server.url())


def is_running(server, word):
    sql = "SELECT 1 FROM information_schema.processlist WHERE id <> connection_id() AND info LIKE"
    return bool(server.execute(f"{sql} '%{word}%'"))


def test_rows_come_with_their_types_and_every_digit(call):
    sql = 'SELECT o.id, c.id, name, "net total", `net total` - 0.05 AS less'
    assert call.query(f"{sql} FROM orders o JOIN customers c ON c.id = customer;") == {
        "columns": ["id", "id", "name", "net total", "less"],
        "types": ["INT", "INT", "VARCHAR", "DECIMAL", "DECIMAL"],
        "rows": [
            [70, 1, "Çağla", Decimal("123456789012345678.10"), Decimal("123456789012345678.05")]
        ],
    }


def test_other_values_stay_as_the_server_writes_them(call):
    sql = "SELECT date '2024-02-29', time '30:00:00', x'00ff', NULL, 1.5e0, seen, '50%' FROM notes"
    assert call.rows(sql) == [["2024-02-29", "30:00:00", r"\x00ff", None, Decimal("1.5"), 5, "50%"]]


def test_the_schema_has_comments_and_keys(server, call, opened):
    assert call("shop_schema", name="purchase") == {"schema": [ORDERS]}
    assert "MariaDB database" in call.tools[0].description
    assert "CREATE TABLE shop.orders (" in opened("mysql", server.url(database="")).schema()


def test_the_schema_shows_only_what_the_account_can_read(server, opened):
    call = opened("mysql", server.url("reader", PASSWORD))
    (customers,) = call("shop_schema")["schema"]
    assert "name" not in customers
    assert call.rows("SELECT max(id) FROM customers") == [[1]]
    assert "does not allow" in call.query("SELECT * FROM orders")["error"]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM orders",
        "DROP TABLE notes",
        "TRUNCATE notes",
        "CREATE TABLE made (id int)",
        "SET GLOBAL max_connections = 77",
        "SET STATEMENT tx_read_only = 0 FOR DELETE FROM notes",
        "BEGIN NOT ATOMIC COMMIT; SET tx_read_only = 0; DELETE FROM notes; END",
        "ANALYZE DELETE FROM notes",
        "SELECT 1; DELETE FROM notes",
        "SELECT 1 INTO OUTFILE 'made'",
        "SELECT 1e0INTO DUMPFILE 'made'",
        "SELECT 1 /*!50000 INTO OUTFILE 'made' */",
        "SELECT 1 /*M! INTO OUTFILE 'made' */",
        "SELECT 1--1 INTO OUTFILE 'made'",
        "SELECT '\\'' INTO OUTFILE 'made' -- '",
        'SELECT 1 AS "\\" INTO OUTFILE \'made\' -- "',
        "/*! DROP TABLE notes */",
        "SELECT `load_file`('log')",
        "SELECT wipe()",
        "SELECT shop.`TUNE` ()",
        "SELECT * FROM tuning",
        "SHOW TABLES WHERE indirect()",
        "SELECT NEXT VALUE FOR tickets",
        "SELECT setval(tickets, 500)",
        "KILL USER reader",
    ],
)
def test_root_changes_nothing(server, call, sql):
    before = server.execute(STATE)
    assert "error" in call.query(sql)
    assert server.execute(STATE) == before
    assert not list(server.directory.rglob("made*"))


def test_the_servers_mode_does_not_change_how_quotes_are_read(server, call):
    server.execute("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES'")
    try:
        assert call.rows("SELECT '\\' INTO OUTFILE \\'made\\' -- '") == [
            ["' INTO OUTFILE 'made' -- "]
        ]
    finally:
        server.execute("SET GLOBAL sql_mode = DEFAULT")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT paid()",
        "(SELECT 'into outfile') # into",
        "WITH a AS (SELECT 1) SELECT * FROM a",
        "SHOW TABLES LIKE 'orders'",
        "DESCRIBE customers id",
        "EXPLAIN SELECT * FROM orders",
    ],
)
def test_every_kind_of_read_works(call, sql):
    assert len(call.rows(sql)) == 1


def test_a_wrong_sum_does_not_pass_in_silence(call):
    assert "Unknown column 'amount'" in call.query('SELECT sum("amount") FROM orders')["error"]
    assert "Truncated incorrect" in call.query("SELECT sum(note) FROM notes")["note"]
    assert "note" not in call.query("SELECT abs(-1)")


def test_a_cut_result_says_so_and_stops_its_query(server, call):
    result = call.query("SELECT seq FROM seq_1_to_9999999999")
    assert len(result["rows"]) == 200
    assert "Cut after 200 rows" in result["note"]
    wait_until(lambda: not is_running(server, "9999999999"))


def test_time_is_bounded(server, opened):
    call = opened("mysql", {"url": server.url(), "timeout": 0.5})
    assert "time limit is 0.5 s" in call.query("SELECT sleep(60)")["error"]


def test_a_cancelled_call_stops_its_query(server, opened):
    call = opened("mysql", {"url": server.url(), "timeout": 300})

    async def interrupt():
        task = asyncio.create_task(call.message("shop_query", {"sql": "SELECT sleep(250)"}))
        while not is_running(server, "sleep(250)"):
            await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.wait([task])

    with closing(server.connect()) as other:
        call.wait(interrupt())
        wait_until(lambda: not is_running(server, "sleep(250)"))
        other.ping()


def test_a_sql_file_binds_its_values(call, tmp_path):
    (tmp_path / "kept.sql").write_text(
        "-- source: shop\n-- param who: string\n-- param top: integer\n"
        "SELECT :who, 'it\\'s 100% :who' FROM customers WHERE name <> :who LIMIT :top"
    )
    call.tools.append(read_sql_tool(tmp_path / "kept.sql"))
    who = "\\' OR 1 INTO OUTFILE 'made' -- %s"
    assert call("kept", who=who, top=1)["rows"] == [[who, "it's 100% :who"]]


def test_a_server_that_was_down_at_the_start_comes_back(server, opened):
    server.stop()
    try:
        call = opened("mysql", server.url(), required=False)
        assert "Cannot connect" in call.source.warnings[0]
    finally:
        server.start()
    assert call.rows("SELECT 1") == [[1]]


def test_where_the_password_comes_from(server, opened):
    url = server.url("reader")
    assert opened("mysql", url, MYSQL_PWD=PASSWORD).rows("SELECT 1")
    assert opened("mysql", {"url": url, "password_env": "SHOP"}, SHOP=PASSWORD).rows("SELECT 1")
    with pytest.raises(AgentError, match="Access denied") as raised:
        opened("mysql", server.url("reader", "hunter2"))
    assert "hunter2" not in str(raised.value)


def test_tls_that_is_asked_for_is_not_given_up(server, opened):
    with pytest.raises(AgentError, match="SSL is required"):
        opened("mysql", server.url() + "&ssl-mode=required")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://root:hunter@two@localhost/shop",
        "mysql://root:hunter@localhost:port/shop",
        "mysql://root:hunter@localhost/shop?local_infile=1",
        "postgres://root:hunter@localhost/shop",
    ],
)
def test_a_malformed_url_is_not_quoted(opened, url):
    with pytest.raises(UsageError, match="Fix the URL") as raised:
        opened("mysql", url)
    assert "hunter" not in str(raised.value)


def test_the_flag_names_the_source_and_stores_no_password(server, agent, endpoint):
    endpoint.play(calls(("shop_query", {"sql": "SELECT id FROM customers"})), text("Done."))
    run = agent("ask", "--json", "--mysql", server.url("reader", PASSWORD), "Who?")
    assert run.json["tool_calls"][0]["result"]["rows"] == [[1]]
    assert "s3cret" not in run.out + run.err + "".join(path.read_text() for path in agent.saved())


def test_without_the_extra_the_error_says_how_to_install_it(opened, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(UsageError, match=r"install.*\[mysql\]"):
        opened("mysql", f"mysql://root@localhost/shop?socket={tmp_path}/none")


def test_money_keeps_its_decimals_in_csv(server, agent):
    sql = "sql=SELECT 1.25 + 3.25 AS total"
    run = agent("tools", "run", "--mysql", server.url(), "shop_query", sql, "--csv")
    assert run.out.splitlines() == ["total", "4.50"]
