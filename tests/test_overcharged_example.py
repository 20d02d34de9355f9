"""The recipe's API, database and log agree with one another, and with the answer in the manual."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.sources.databases.postgres_server import PostgresServer, find_binaries
from tests.support.replies import calls, text

pytest.importorskip("pydantic_monty")
pytest.importorskip("psycopg")

EXAMPLE = Path(__file__).parent.parent / "examples/overcharged"
SCRIPT = """
from collections import defaultdict

paid = defaultdict(int)
for page in range(1, 33):
    for charge in (await list_charges(page=page))["data"]:
        paid[charge["reference"]] += charge["amount_cents"]
sql = "SELECT id, payment_reference, total_cents FROM orders ORDER BY id LIMIT 200 OFFSET "
orders = []
while rows := (await shop_query(sql=sql + str(len(orders))))["rows"]:
    orders += rows
excess = {id: paid[key] - total for id, key, total in orders if paid[key] != total}
pattern = "order=(" + "|".join([str(id) for id in excess]) + ") attempt"
attempts = (await search_files(pattern=pattern, path="app.log"))["matches"]
{
    "orders": [len(excess), min(excess), max(excess)],
    "cents": sum(excess.values()),
    "hosts": {line.split()[2] for line in attempts},
    "keys": len({line.split("=")[-1] for line in attempts}),
}
"""


@pytest.fixture
def database():
    binaries = find_binaries()
    if not binaries:
        pytest.skip("PostgreSQL is not installed")
    # A socket's path must be short, and the server's user cannot enter pytest's directory.
    with tempfile.TemporaryDirectory(prefix="pg", dir="/tmp") as directory:
        server = PostgresServer(binaries, Path(directory))
        server.start()
        try:
            server.execute("postgres", "CREATE DATABASE shop")
            server.execute("shop", (EXAMPLE / "shop.sql").read_text())
            yield server.url("shop")
        finally:
            server.stop()


@pytest.fixture
def api():
    command = [sys.executable, "-B", EXAMPLE / "payments_api.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.kill()


def test_one_script_finds_the_fault(agent, endpoint, database, api):
    log = subprocess.check_output([sys.executable, "-B", EXAMPLE / "make_log.py"])
    (agent.cwd / "app.log").write_bytes(log)
    endpoint.play(calls(("run_code", {"code": SCRIPT})), text("Found."))
    sources = ("--postgres", database, "--openapi", api)
    run = agent("ask", "--json", "--toolbox", "run_code", *sources, "Why?")
    assert run.json["tool_calls"][0]["result"]["value"] == {
        "orders": [11, 1230, 2870],
        "cents": 59_250,
        "hosts": ["web-3"],
        "keys": 22,
    }
