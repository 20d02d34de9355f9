"""The programs in examples/, and the guides that use them."""

import asyncio
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from agent_cli.storage import approvals
from tests.frontends.serve.clients import HttpClient
from tests.support.manual import ROOT, Page
from tests.support.replies import calls, text

# Only a terminal shows this line.
BATCH_PROGRESS = re.compile(r"\d+ of \d+ rows?")
PLANNER = ("--agent", "planner.md")


def guide(name):
    return Page(ROOT / "docs" / "guides" / f"{name}.md")


def reference(name):
    return Page(ROOT / "docs" / "reference" / f"{name}.md")


def run_in_shell(agent, command):
    """Returns what the command printed on stdout and stderr."""
    path = str(Path(agent.program).parent) + os.pathsep + agent.env["PATH"]
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        env=agent.env | {"PATH": path},
        cwd=agent.cwd,
        input="",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def assert_prints(agent, command, shown):
    """Checks the tools' results and the last line that a guide shows, but not times or tokens."""
    printed = run_in_shell(agent, command)
    for result in re.findall(r"└ ([^…\n]*)", shown):
        assert result in printed
    last_line = shown.splitlines()[-1].partition(" · ")[0]
    if not BATCH_PROGRESS.fullmatch(last_line):
        assert last_line in printed


@pytest.fixture
def use_shop_api():
    """Starts the example API, and gives a function that puts its address into a guide's text."""
    command = [sys.executable, ROOT / "examples/shop/api.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        yield lambda text: text.replace("http://127.0.0.1:8000/openapi.json", url)
        server.terminate()


@pytest.fixture
def planner(agent):
    shutil.copytree(ROOT / "examples/planner", agent.cwd, dirs_exist_ok=True)
    return agent


def test_the_tutorial_begins_with_a_plugin_and_a_pipe(agent, endpoint):
    page = guide("tutorial")
    (new_tool, _), run_tool, pipe = page.transcript()[:3]
    assert "days_between.py" in run_in_shell(agent, new_tool)
    (plugin,) = page.code_blocks("python days_between.py")
    (agent.home / "tools" / "days_between.py").write_text(plugin)
    assert_prints(agent, *run_tool)
    endpoint.play(
        calls(("days_between", {"start": "2027-03-01", "end": "2027-06-21"})), text("112")
    )
    assert_prints(agent, *pipe)


def test_the_tutorial_leads_to_a_tested_agent(agent, endpoint, use_shop_api):
    page = guide("tutorial")
    try_tool, make_agent, ask, record, replay = page.transcript()[3:]
    (agent_file,) = page.code_blocks("markdown support.md")
    (suite,) = page.code_blocks("toml support.toml")
    replies = [calls(("get_order", {"id": 42})), text("Order 42, a kettle, has been shipped.")]

    assert_prints(agent, use_shop_api(try_tool[0]), try_tool[1])
    assert_prints(agent, *make_agent)
    (agent.home / "agents" / "support.md").write_text(use_shop_api(agent_file))
    (agent.cwd / "support.toml").write_text(suite)
    endpoint.play(*replies, *replies)
    assert_prints(agent, *ask)
    assert set(endpoint.tools) == {"get_order", "list_orders", "cancel_order"}
    assert_prints(agent, *record)
    endpoint.play()
    assert_prints(agent, *replay)
    assert endpoint.bodies == []


@pytest.mark.parametrize(("order", "expected"), [(40, "cancelled"), (42, "409"), (9999, "404")])
def test_the_shop_cancels_only_an_open_order(agent, use_shop_api, order, expected):
    url = use_shop_api("http://127.0.0.1:8000/openapi.json")
    run = agent("tools", "run", "--openapi", url, "--yes", "cancel_order", f"id={order}")
    assert expected in run.out


@pytest.mark.skipif(not shutil.which("jq"), reason="the guide needs jq")
def test_the_guide_to_data_leads_from_exports_to_a_kept_query(agent, endpoint):
    shutil.copytree(ROOT / "examples/shop", agent.cwd, dirs_exist_ok=True)
    page, of_tables = guide("data"), reference("tables")
    (_, session), schema, rerun = page.transcript()[:3]
    export, chart = page.code_blocks("text")
    (kept,) = page.code_blocks("sql revenue.sql")
    sql = kept.partition("\n\n")[2]
    drawing = {"source": "exports", "sql": sql, "kind": "bar", "x": "Category", "y": "Revenue"}
    drawing |= {"title": "Revenue by category, in euros", "path": "revenue.png"}
    endpoint.play(
        calls(("exports_schema", {}), ("exports_query", {"sql": sql})),
        text(session.splitlines()[-1]),
        calls(("draw_chart", drawing), ids="chart"),
        text("Saved."),
    )
    chat = agent.chat("--data", "exports", "--allow", "draw_chart", columns=80, rows=70)
    chat.send(session.splitlines()[0].removeprefix("> "), until=session.splitlines()[-1])
    chat.send(chart.splitlines()[0].removeprefix("> "), until="1 file changed")
    chat.send("/keep revenue", until="agent tools run")
    for line in (session + chart).splitlines():
        assert re.sub(r"\d+ ms$", "", line) in chat.text
    assert all(part in (agent.cwd / "exports/sales.csv").read_text() for part in export.split("…"))
    assert (agent.home / "tools/revenue.sql").read_text() == kept

    (agent.home / "tools/sold.sql").write_text(*of_tables.code_blocks("sql sold.sql"))
    for command, shown in (schema, rerun, *of_tables.transcript()):
        assert run_in_shell(agent, command) == shown


def test_the_guide_to_data_shows_real_results(agent, endpoint, use_shop_api):
    shutil.copytree(ROOT / "examples/shop", agent.cwd, dirs_exist_ok=True)
    with closing(sqlite3.connect(agent.cwd / "crm.db")) as database:
        database.executescript((agent.cwd / "customers.sql").read_text())
    query, search, join = guide("data").transcript()[3:]
    script = textwrap.dedent(re.search(r"✓ run_code.*?\n(.*?)  ↳", join[1], re.DOTALL)[1])
    sql = re.search("SELECT .*", query[1])[0]

    for (command, shown), wanted, result in [
        (query, [("crm_query", {"sql": sql})], "[[2]]"),
        (search, [("handbook_search", {"query": "return kettle"})], "60 days"),
        (join, [("crm_schema", {}), ("run_code", {"code": script})], "3066550"),
    ]:
        endpoint.play(calls(*wanted), text(shown.splitlines()[-1]))
        assert_prints(agent, use_shop_api(command), shown)
        assert result in endpoint.contents("tool")[-1]


def test_the_guide_to_agents_sorts_tickets(agent, endpoint):
    page = guide("agents")
    (agent.home / "agents").mkdir()
    (agent.home / "agents" / "sorter.md").write_text(*page.code_blocks("markdown sorter.md"))
    (agent.cwd / "tickets.csv").write_text("customer,text\nRiver Inn,I was charged twice.\n")
    endpoint.play(text('{"team": "billing"}'))
    for command, shown in page.transcript():
        assert_prints(agent, command, shown)
    assert "from River Inn: I was charged twice." in endpoint.contents("user")[0]


def answer_as_in_the_guides(request):
    prompt = request["messages"][-1]["content"]
    answers = {
        "commit message": "Multiply the price by the count",
        "serious problem": json.dumps({"severity": "high", "cause": "The disk is full."}),
        "changelog": json.dumps({"mentioned": True}),
        "Boils": json.dumps({"mood": "positive"}),
        "leaked": json.dumps({"mood": "negative"}),
    }
    return text(next(answer for phrase, answer in answers.items() if phrase in prompt))


@pytest.mark.skipif(not shutil.which("jq"), reason="the recipes need jq")
@pytest.mark.parametrize("name", ["scripting", "recipes"])
def test_the_scripting_examples_run(agent, endpoint, name):
    files = {
        "app.log": "ERROR disk full\n",
        "CHANGELOG.md": "Version 1.1\n",
        "reviews.txt": "Boils in no time.\nIt leaked on the first day.\n",
        "reviews.csv": dict(guide("scripting").transcript())["cat reviews.csv"],
    }
    for file, content in files.items():
        (agent.cwd / file).write_text(content)
    run_in_shell(agent, "git init -q")
    endpoint.play(answer_as_in_the_guides)
    for command, shown in guide(name).transcript():
        assert_prints(agent, command, shown)


def refund_broken_goods(request):
    *_, asked, last = request["messages"]
    if last["role"] == "user":
        return calls(("get_order", {"order": int(re.findall(r"\d+", last["content"])[-1])}))
    result = json.loads(last["content"])
    if "cents" in result:
        order = json.loads(asked["tool_calls"][0]["function"]["arguments"])
        return calls(("refund", order | {"cents": result["cents"]}))
    if "error" in result:
        return text("Please send us a photo of the teapot first.")
    return text(f"I have refunded {result['refunded_cents'] / 100:.2f} for your order.")


@pytest.fixture
def support(agent, endpoint):
    shutil.copytree(ROOT / "examples/support", agent.cwd, dirs_exist_ok=True)
    endpoint.play(refund_broken_goods)
    return agent


@pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="needs jq and curl")
def test_the_support_agent_goes_from_a_file_to_http(support):
    page = guide("ship-an-agent")
    assert page.code_blocks("markdown support.md") == [(support.cwd / "support.md").read_text()]
    (support.home / "hooks.json").write_text(*page.code_blocks("json hooks.json"))
    url = HttpClient(support, "--agent", "support.md").url
    call_id = re.compile(r"[0-9a-f]{8}-[0-9a-f]{6}")
    for command, shown in page.transcript():
        if call_id.search(command):
            command = call_id.sub(approvals.waiting()[0].id, command)
        command = command.replace("http://127.0.0.1:8642/v1", url)
        printed = run_in_shell(support, f"{command} || test $? = 8")
        last_line = shown.rstrip().rpartition("\n")[2].partition(" · ")[0]
        ending = call_id.sub("ID", last_line).rpartition("  ")[2]
        assert ending in call_id.sub("ID", printed)
    assert sorted(path.name for path in (support.cwd / "refunds").iterdir()) == ["41", "42"]


def test_a_script_lets_a_refund_wait(support, monkeypatch):
    (script,) = (block for block in guide("python").code_blocks("python") if "decide(" in block)
    functions = {}
    exec(script, functions)
    monkeypatch.chdir(support.cwd)
    conversation, (call,) = asyncio.run(functions["complain"]("Order 42 arrived broken."))
    assert "39.00" in asyncio.run(functions["approve"](conversation, call))
    assert (support.cwd / "refunds/42").read_text() == "3900\n"


def test_the_planner_replays_from_an_empty_home(planner):
    planner.env["AGENT_CLI_HOME"] = str(home := planner.home / "empty")
    run = planner("eval", "suite.toml", *PLANNER, "--replay", "recording.jsonl")
    assert (run.code, run.err, "3 of 3 cases passed" in run.out) == (0, "", True)
    assert not (planner.cwd / "reminders.txt").exists()
    assert not (home / "local").exists()


def test_the_replay_catches_a_broken_tool(planner):
    tools = planner.cwd / "tools.py"
    tools.write_text(tools.read_text().replace("(end - start)", "(start - end)"))
    run = planner("eval", "suite.toml", *PLANNER, "--replay", "recording.jsonl")
    assert (run.code, '+"days": -24' in run.out) == (1, True)


def test_the_planner_saves_a_reminder(planner):
    call = ("add_reminder", "day=2027-06-01", "text=Renew it")
    assert planner("tools", "run", "--tools", "tools.py", "--yes", *call).code == 0
    assert (planner.cwd / "reminders.txt").read_text() == "2027-06-01 Renew it\n"


def test_the_suites_in_the_manual_run(planner, endpoint):
    pages = [reference("evals"), guide("evals")]
    suites = [block for page in pages for block in page.code_blocks("toml suite.toml")]
    (planner.cwd / "suite.toml").write_text("".join(suites))
    endpoint.play(text("The disk is full."))
    rows = planner("eval", "suite.toml", *PLANNER, "--json").json
    assert [row["passed"] for row in rows] == [False, False, True]


@pytest.mark.parametrize(
    ("page", "mark", "printed"),
    [(guide("python"), "class Invoice", "9.5\n"), (reference("python-api"), 'save="trip"', "{")],
    ids=str,
)
def test_the_scripts_in_the_manual_run(agent, endpoint, page, mark, printed):
    (script,) = (block for block in page.code_blocks("python") if mark in block)
    (agent.cwd / "invoice.txt").write_text("Tea, 9.50")
    endpoint.play(text('{"seller": "A shop", "total": 9.5}'))
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, env=agent.env, cwd=agent.cwd, text=True).startswith(
        printed
    )
