"""`agent tools run`, as a plugin's author uses it."""

from pathlib import Path
from textwrap import dedent

from tests.support.command import Outcome
from tests.support.replies import calls, text

RATES = """
    import json

    @tool
    def convert(currency: str):
        return look_up(currency)

    def look_up(currency):
        return json.loads(currency)
"""


def write(agent, source, name="mine.py"):
    head = "from agent_cli import File, ToolError, ToolResult, tool"
    (agent.home / "tools" / name).write_text(head + dedent(source))


def run_failing(agent, *arguments):
    """`agent(...)` would take the traceback for a crash."""
    process = agent.start("tools", "run", *arguments)
    out, err = process.communicate(timeout=60)
    return Outcome(process.returncode, out.decode(), err.decode())


def test_a_traceback_has_the_plugins_frames_and_none_of_ours(agent):
    write(agent, RATES)
    outcome = run_failing(agent, "convert", "currency=usd")
    assert (outcome.code, list(outcome.json)) == (1, ["error"])
    assert "return look_up(currency)" in outcome.err and "mine.py:9, in look_up" in outcome.err
    assert "agent_cli/" not in outcome.err and "threading" not in outcome.err


def test_the_user_gets_the_place_and_the_model_the_message(agent, endpoint):
    write(agent, RATES)
    endpoint.play(calls(("convert", {"currency": "usd"})), text("No."))
    assert "mine.py:9" in agent("ask", "go").err
    assert "mine.py" not in str(endpoint.bodies[-1]["messages"])


def test_an_error_that_was_meant_has_no_traceback(agent):
    write(agent, "\n@tool\ndef refuse():\n    raise ToolError('No such city.')\n")
    assert agent("tools", "run", "refuse").err == "agent: No such city.\n"


def test_a_plugin_that_does_not_load_shows_its_traceback(agent):
    write(agent, "\ndef start():\n    1 / 0\nstart()\n")
    assert "in start\n    1 / 0" in run_failing(agent, "start").err


def test_a_breakpoint_stops_the_clock_and_elsewhere_names_the_cure(agent, endpoint):
    source = """
        @tool(timeout=1)
        def pause(amount: int):
            breakpoint()
            return amount * 2
    """
    write(agent, source)
    typed = b"p amount * 3\n!import time; time.sleep(1.5)\ncontinue\n"
    outcome = agent("tools", "run", "pause", "amount=21", stdin=typed)
    assert (outcome.json, "(Pdb) 63" in outcome.err) == (42, True)
    endpoint.play(calls(("pause", {"amount": 1})), text("No."))
    agent("ask", "go")
    assert "agent tools run" in endpoint.results[0]["error"]


def test_a_connection_at_the_top_serves_calls_in_turn(agent, endpoint):
    helper = (
        "\nfrom sqlite3 import connect\ndb = connect(':memory:')\ndb.execute('CREATE TABLE t (n)')"
    )
    write(agent, helper, "_db.py")
    source = """
        import time
        from _db import db

        @tool
        def add():
            (count,) = db.execute("SELECT count(*) FROM t").fetchone()
            time.sleep(0.05)
            db.execute("INSERT INTO t VALUES (1)")
            return count
    """
    write(agent, source)
    endpoint.play(calls(*[("add", {})] * 4), text("Done."))
    agent("ask", "go")
    assert sorted(endpoint.results) == [0, 1, 2, 3]


def test_a_connection_from_another_call_names_the_cure(agent, endpoint):
    source = """
        import sqlite3, threading

        kept = []
        opening = threading.Thread(target=lambda: kept.append(sqlite3.connect(":memory:")) or threading.Event().wait(), daemon=True)
        opening.start()
        opening.join(0.2)

        @tool
        def use():
            return kept[0].execute("SELECT 1").fetchall()
    """  # noqa: E501
    write(agent, source)
    assert "check_same_thread=False" in run_failing(agent, "use").json["error"]


def test_the_whole_value_is_printed_with_its_text_notes_and_files_beside(agent):
    source = """
        @tool
        def report():
            return ToolResult(["x" * 200_000], "One row.", notes=["Mind."], files=[File("a", "a.txt")])
    """  # noqa: E501
    write(agent, source)
    outcome = agent("tools", "run", "report")
    assert (outcome.code, outcome.json) == (0, ["x" * 200_000])
    assert "The model reads:\nOne row.\nMind." in outcome.err
    assert Path(outcome.err.rpartition("Saved ")[2].strip()).read_text() == "a"


def test_rows_print_as_csv_but_never_a_part_of_them(agent):
    source = """
        @tool
        def rows(partial: str = ""):
            return ToolResult([{"a": 1}, {"a": 2.5, "b": "=x"}], partial=partial)
    """
    write(agent, source)
    assert agent("tools", "run", "rows", "--csv").out.splitlines() == ["a,b", "1,", "2.5,'=x"]
    part = agent("tools", "run", "rows", "partial=There is more.", "--csv")
    assert (part.code, part.out, part.err) == (1, "", "There is more.\n")
    assert "gave no rows" in agent("tools", "run", "double", "number=2", "--csv").err


def test_a_new_plugin_runs_at_once_and_is_never_replaced(agent):
    assert agent("tools", "new", "count").code == 0
    assert agent("tools", "run", "count", "text=a b").json == {"words": 2}
    assert agent("tools", "new", "count").code == 2


def test_a_syntax_error_shows_its_line_and_no_frame_of_ours(agent):
    (agent.home / "tools" / "slip.py").write_text("def slip(:\n")
    err = agent("tools", "run", "slip").err
    assert "def slip(:" in err and "agent_cli" not in err
