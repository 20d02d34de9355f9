import asyncio
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from agent_cli.errors import AgentError, UsageError
from tests.sources.databases.opened import FOR_A_SCRIPT
from tests.support.command import wait_until

TABLE = "CREATE TABLE items (name TEXT, price REAL)"
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture
def configure(opened):
    return lambda value, **options: opened("sqlite", value, **options)


def execute(file, script):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "café #1?mode=rw&%20.db"
    execute(file, f"{TABLE}; INSERT INTO items VALUES ('tea', 2.5), ('çay', NULL)")
    return file


def test_schema_and_query(configure, file):
    call = configure(file.name)
    assert call("shop_schema") == {"schema": [TABLE]}
    rows = [["tea", Decimal("2.5")], ["çay", None]]
    assert call("shop_query", sql="SELECT * FROM items;") == {
        "columns": ["name", "price"],
        "types": ["TEXT", "REAL"],
        "rows": rows,
    }
    assert (call.asked, call.tools[1].source) == ([], "sqlite.shop")


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM items",
        "WITH a AS (SELECT 1) UPDATE items SET price = 0",
        "CREATE TEMP TABLE t (a)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 7",
        "PRAGMA Query_Only(0)",
        "PRAGMA journal_mode = WAL",
    ],
)
def test_nothing_is_written(configure, file, sql):
    before = file.read_bytes()
    assert "read-only" in configure(str(file))("shop_query", sql=sql)["error"]
    assert file.read_bytes() == before
    assert not (file.parent / "other.db").exists()


@pytest.mark.parametrize(
    "sql",
    [
        "PRAGMA TABLE_INFO(items)",
        "SELECT * FROM pragma_table_info('items')",
        "SELECT value FROM json_each('[1, 2]')",
        "SELECT * FROM notes WHERE notes MATCH 'tea'",
    ],
)
def test_every_kind_of_read_works(configure, file, sql):
    execute(file, "PRAGMA journal_mode = WAL; CREATE VIRTUAL TABLE notes USING fts5(text)")
    execute(file, "INSERT INTO notes VALUES ('green tea'), ('black tea'), ('milk')")
    assert len(configure(str(file))("shop_query", sql=sql)["rows"]) == 2


def test_a_large_schema_is_explored_by_name(configure, file):
    execute(file, "BEGIN;" + "".join(f"CREATE TABLE t{n} (id);" for n in range(600)) + "COMMIT")
    call = configure(str(file))
    assert "first 500 of 601 tables" in call("shop_schema")["hint"]
    assert call("shop_schema", name="ITEM") == {"schema": [TABLE]}


def test_odd_values_become_text(configure, file):
    sql = "SELECT x'0001', 1e999, CAST(x'ff' AS TEXT), hex(zeroblob(5000))"
    ((*short, long),) = configure(str(file))("shop_query", sql=sql)["rows"]
    assert short == [r"\x0001", "inf", "\ufffd"]
    assert "cut from 10,000 characters" in long


def test_rows_are_bounded_in_number_and_size(configure, file):
    call = configure({"path": str(file), "max_rows": 50})
    assert "after 50 rows" in call("shop_query", sql=f"{NUMBERS} SELECT i FROM n")["note"]
    wide = call("shop_query", sql=f"{NUMBERS} SELECT hex(zeroblob(1000)) FROM n")
    assert "after 35 rows" in wide["note"]


def test_memory_is_bounded(configure, file):
    result = configure(str(file))("shop_query", sql="SELECT length(randomblob(900000000))")
    assert "256 MB" in result["error"]


def test_time_is_bounded(configure, file):
    call = configure({"path": str(file), "timeout": 0.5})
    assert "time limit" in call("shop_query", sql=f"{NUMBERS} SELECT max(i) FROM n")["error"]


def test_a_cancelled_query_releases_the_database(configure, file):
    call = configure(str(file))

    def is_being_read():
        with closing(sqlite3.connect(file, timeout=0)) as connection:
            try:
                connection.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError:
                return True
            return False

    async def interrupt():
        sql = f"{NUMBERS} SELECT max(i) FROM items, n"
        task = asyncio.create_task(call.message("shop_query", {"sql": sql}))
        while not is_being_read():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    call.wait(interrupt())
    wait_until(lambda: not is_being_read())


def test_a_locked_database_says_so(configure, file):
    call = configure(str(file))
    with closing(sqlite3.connect(file)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert "locked. Another program" in call("shop_schema")["error"]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [("SELECT * FROM gone", "no such table"), ("SELECT 1; SELECT 2", "one statement")],
)
def test_bad_sql_is_explained(configure, file, sql, cause):
    assert cause in configure(str(file))("shop_query", sql=sql)["error"]


def test_a_missing_file_is_never_created(configure, file):
    call = configure(str(file))
    file.unlink()
    assert "still exists" in call("shop_schema")["error"]
    with pytest.raises(AgentError, match="no database file"):
        configure(str(file))
    assert not file.exists()


def test_another_kind_of_file_is_refused(configure, file):
    file.write_text("name,price\n")
    with pytest.raises(AgentError, match="not a SQLite database"):
        configure(str(file))


def test_code_in_the_working_directory_is_not_imported(configure, file, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(file.parent))
    (file.parent / "sqlite3.py").write_text("raise SystemExit('imported')")
    assert configure(str(file))("shop_schema") == {"schema": [TABLE]}


@pytest.mark.parametrize("table", [{}, {"path": "a", "max_rows": 0}, {"path": "a", "rows": 1}])
def test_a_wrong_entry_is_a_usage_error(configure, table):
    with pytest.raises(UsageError, match=r"\[sqlite.shop\]"):
        configure(table)


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT sum("cost") FROM items',
        "SELECT count(*) FROM items WHERE \"nmae\" = 'tea'",
        'SELECT name FROM items GROUP BY "a`b"',
        'SELECT name FROM items WHERE name = "tea"',
    ],
)
def test_a_quoted_name_that_is_no_column_is_an_error(configure, file, sql):
    assert "no such column" in configure(str(file)).query(sql)["error"]


def test_quoted_names_that_exist_still_work(configure, file):
    execute(file, '''CREATE VIEW "tea ""room""" AS SELECT price AS "a`b" FROM items''')
    sql = '''SELECT sum("a`b"), '"x"' /* "y" */ FROM "tea ""room""" -- "z"'''
    result = configure(str(file)).query(sql)
    assert result["rows"] == [[Decimal("2.5"), '"x"']]
    assert result["columns"][0] == 'sum("a`b")'


def test_a_script_gets_every_row_and_whole_cells(configure, file):
    call = configure(str(file))
    sql = f"{NUMBERS} SELECT i, hex(zeroblob(1500)) FROM n LIMIT 1000"
    result = call.wait(call.message("shop_query", {"sql": sql}, limit=FOR_A_SCRIPT))
    assert not result.partial
    assert result.value["rows"] == [[n, "0" * 3000] for n in range(1, 1001)]


def test_a_file_that_appears_later_is_read(configure, tmp_path):
    call = configure("late.db", required=False)
    assert "no database file" in call.source.warnings[0]
    assert "shop" in call.source.instructions
    execute(tmp_path / "late.db", TABLE)
    assert call.schema().startswith(TABLE)
