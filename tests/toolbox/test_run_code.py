"""What a script can do, and what the model learns of it."""

import asyncio
import json
import re
import time
from decimal import Decimal
from importlib import import_module

import pytest

from agent_cli import Agent, File, ToolError, ToolResult, events, tool
from agent_cli.core import nested_calls
from agent_cli.tooling.toolbox import load_toolbox
from tests.support.replies import calls, text

pytest.importorskip("pydantic_monty")


@tool(mutates=False)
def records(count: int) -> list:
    return [{"id": number, "note": "filler " * 10} for number in range(count)]


@tool(mutates=False)
def broken() -> None:
    raise ToolError("The station is offline.")


@tool(mutates=False)
async def slow(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "done"


@tool(confirm=True, mutates=True)
def erase() -> str:
    return "erased"


def code(script, ids="id"):
    return calls(("run_code", {"code": script}), ids=ids)


@pytest.fixture
def play(run, endpoint, tmp_path):
    """Runs scripts, one a step. Gives what the model was sent for each, and keeps the events."""

    def play(*scripts, tools=(records, broken, slow, erase), toolbox=(), **settings):
        steps = [
            code(each, f"s{n}") if isinstance(each, str) else each for n, each in enumerate(scripts)
        ]
        endpoint.play(*steps, text("Done."))
        play.events = run(tools=tools, toolbox=["run_code", *toolbox], cwd=tmp_path, **settings)
        play.calls = play.events[-1].tool_calls
        play.statuses = [(call["name"], call["status"]) for call in play.calls]
        return endpoint.contents("tool")

    return play


def error(content):
    return json.loads(content)["error"]


def test_the_script_gets_whole_results_and_the_model_only_the_outcome(play):
    (seen,) = play("rows = await records(count=5000)\nprint(len(rows))\nrows[-1]['id']")
    assert seen == "5000\n[value: 4999]"
    assert [(call["id"], call.get("parent")) for call in play.calls] == [
        ("s0-0", None),
        ("s0-0.1", "s0-0"),
    ]
    assert len(repr(play.events)) < 5000


def test_inner_calls_are_events_of_the_outer_call(play):
    play("await records(count=0)")
    called, returned = (each for each in play.events if isinstance(each, events.Subagent))
    assert (called.id, returned.id) == ("s0-0", "s0-0")
    assert called.event == events.ToolCall(id="s0-0.1", name="records", arguments={"count": 0})
    assert (returned.event.result, returned.event.status) == ([], "ok")


def test_a_large_argument_reaches_the_tool_but_not_the_events(play):
    length = tool(name="length", parameters={})(lambda text: len(text))
    assert play("await length(text='x' * 100_000)", tools=[length]) == ["[value: 100000]"]
    assert len(repr(play.events)) < 5000


def test_a_result_past_the_limit_raises_and_is_not_cut(play, monkeypatch):
    monkeypatch.setattr(nested_calls, "MAX_RESULT_BYTES", 5000)
    (seen,) = play("len(await records(count=100))")
    assert "its result has over 5,000 bytes" in error(seen)


def test_an_error_gives_its_lines_the_calls_made_and_the_output_so_far(play):
    script = "async def check():\n    await broken()\nprint(await slow(seconds=0))\nawait check()"
    (seen,) = play(script)
    assert error(seen).splitlines() == [
        "RuntimeError: broken failed: The station is offline.",
        "  at line 2: await broken()",
        "  at line 4: await check()",
        "Calls that succeeded: slow (1)",
        "Output so far:",
        "done",
    ]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("x = 1\ny = (", "SyntaxError.*at line 2"),
        ("await record(count=1)", r"NameError.*Did you mean records\?"),
        ("await records(1)", "records takes only keyword arguments"),
        ("await records(count='many')", "records failed: Invalid arguments"),
        ("await records(count=len)", "must be JSON data"),
        ("await run_code(code='1')", "NameError"),
        ("await call_tool('run_code', {'code': '1'})", "No tool named 'run_code'"),
        ("'x' * 10**9", "MemoryError.*at line 1"),
        ("while True:\n    print('x' * 10**6)", "printed over 10,000,000 characters"),
        ("open('/file.txt')", "PermissionError"),
    ],
)
def test_a_mistake_is_named(play, script, expected):
    (seen,) = play(script)
    assert re.search(expected, error(seen), re.DOTALL)


def test_the_description_is_true_of_the_interpreter(play):
    (run_code,) = load_toolbox(["run_code"], pytest.fail)
    has = "json, re, math, datetime, collections, itertools, functools, statistics, csv, decimal"
    lacks = {
        "yield": "def f():\n    yield 1",
        "del": "d = {1: 2}\ndel d[1]",
        "exception subclasses": "class E(Exception):\n    pass",
        "return_exceptions": "import asyncio\nawait asyncio.gather(return_exceptions=True)",
        **{name: f"import {name}" for name in ("operator", "heapq", "io", "urllib")},
        "generator expression": "next(number for number in [1])",
        "no variables between scripts": "kept",
    }
    play(f"import {has}\nkept = 1", *lacks.values())
    assert [status for _, status in play.statuses] == ["ok"] + ["error"] * len(lacks)
    assert [word for word in [*has.split(", "), *lacks] if word not in run_code.description] == []


def test_a_loop_variable_may_have_the_name_of_a_built_in(play):
    script = "{id: [max, input] for id, (max, input) in [(1, (2, 3))]}, max(4, 5)"
    assert play(script) == ['[value: [{"1": [2, 3]}, 5]]']


def test_a_tool_whose_name_python_cannot_call(play):
    tools = [tool(name=name)(lambda: 1) for name in ("get-one", "sum", "import")]
    script = "sum([await get_one(), await call_tool('sum'), await call_tool('import', {})])"
    assert play(script, tools=tools) == ["[value: 3]"]


def test_dates_sets_and_decimals_can_be_arguments(play):
    given = tool(name="given", parameters={})(lambda **arguments: arguments)
    script = (
        "import datetime, decimal\n"
        "await given(a=datetime.date(2026, 3, 3), b={1}, c=decimal.Decimal('1.10'))"
    )
    assert play(script, tools=[given]) == ['[value: {"a": "2026-03-03", "b": [1], "c": 1.1}]']


@pytest.mark.parametrize(
    "template",
    [r"\1_\2", r"\g<low>x\2", r"\n\\\t", r"$1\.", r"\101\0", r"\3!", "plain", r"\g<0>\g<0>"],
)
def test_sub_gives_what_python_gives(play, template):
    pattern, subject = r"(?P<low>[a-zé])([A-Z])(q)?", "éTotalOfAll"
    script = (
        "import re\nfrom re import sub as s\n"
        f"p, t, x = {pattern!r}, {template!r}, {subject!r}\n"
        "['é', re.sub(p, t, x), (re.compile(p)).sub(t, x, count=2), s(p, t, x, flags=re.I)]"
    )
    play(script)
    assert play.calls[0]["result"]["value"][1:] == [
        re.sub(pattern, template, subject),
        re.sub(pattern, template, subject, count=2),
        re.sub(pattern, template, subject, flags=re.I),
    ]


def test_sub_takes_a_function_and_refuses_a_wrong_template(play):
    upper, group, escape, own = play(
        "import re\nre.sub('a', lambda m: m.group(0).upper(), 'banana')",
        "import re\nre.sub('(a)', r'\\2', 'banana')",
        "import re\nre.sub('(a)', r'\\q', 'banana')",
        "class A:\n    def sub(self, n):\n        return n - 1\nA().sub(3)",
    )
    assert (upper, own) == ("[value: bAnAnA]", "[value: 2]")
    assert error(group).splitlines()[1:] == [r"  at line 2: re.sub('(a)', r'\2', 'banana')"]
    assert "bad escape" in error(escape)


def test_a_long_decimal_passes_through_a_script(play):
    balance = tool(name="balance")(lambda: [Decimal("12345678901234567.89"), Decimal("90.24")])
    given = tool(name="given", parameters={})(lambda amount: str(amount))
    script = (
        "large, small = await balance()\n[large + 1, small < 523.06, await given(amount=large)]"
    )
    assert play(script, tools=[balance, given]) == [
        '[value: [12345678901234568.89, true, "12345678901234567.89"]]'
    ]


def test_what_is_small_in_a_script_and_vast_as_json_is_refused(play):
    vast = "[[0] * 20_000] * 100_000"
    argument, value = play(f"await records(count={vast})", vast)
    assert "arguments may have" in error(argument)
    assert "last value has over" in error(value)


def test_gathered_results_have_a_limit_together_and_a_loop_has_none(play, monkeypatch):
    monkeypatch.setattr(nested_calls, "MAX_GATHERED_BYTES", 50_000)
    in_turn, gathered = play(
        "sum([len(await records(count=100)) for _ in range(20)])",
        "import asyncio\nawait asyncio.gather(*[records(count=100) for _ in range(20)])",
    )
    assert in_turn == "[value: 2000]"
    assert "Gather fewer calls" in error(gathered)


def test_the_limit_holds_for_gathered_calls_that_end_at_once(play, monkeypatch):
    monkeypatch.setattr(nested_calls, "MAX_GATHERED_BYTES", 10_000_000)

    @tool(mutates=False)
    async def export() -> str:
        return "x" * 2_000_000

    script = "import asyncio\nlen(await asyncio.gather(*[export() for _ in range(64)]))"
    (gathered,) = play(script, tools=[export])
    assert "Gather fewer calls" in error(gathered)


def test_a_script_gets_the_value_and_the_model_the_notes_and_the_user_the_files(play):
    result = ToolResult([1, 2], "one, two", notes=["Mind the gap."], files=[File("x", "a.txt")])
    (seen,) = play("sum(await pair())", tools=[tool(name="pair")(lambda: result)])
    assert seen.startswith("[value: 3]") and "pair: Mind the gap." in seen
    assert play.calls[0]["files"] == play.calls[1]["files"] != []


def test_tools_can_be_looked_up_without_tool_search(play):
    script = "(await find_tools(query='records'))['tools'][0]['parameters']['required']"
    assert play(script) == ['[value: ["count"]]']


def test_gathered_calls_overlap_unless_they_change_things(play):
    running = []
    most = {}

    def overlapping(name, mutates):
        async def function() -> None:
            running.append(name)
            await asyncio.sleep(0.2)
            most[name] = max(most.get(name, 0), running.count(name))
            running.remove(name)

        return tool(name=name, mutates=mutates, confirm=False)(function)

    tools = [overlapping("read", False), overlapping("write", True)]
    play("import asyncio\nawait asyncio.gather(read(), read(), write(), write())", tools=tools)
    assert most == {"read": 2, "write": 1}


def test_a_call_without_await_finishes_and_is_pointed_out(play):
    (seen,) = play("slow(seconds=0.5)\nNone")
    assert "ended without waiting for slow" in seen
    assert play.statuses == [("run_code", "ok"), ("slow", "ok")]


def test_a_failure_without_await_is_not_lost(play):
    (seen,) = play("erase()\nawait slow(seconds=0.2)")
    assert "Calls that failed or were denied: erase (1)" in seen


def test_a_failed_script_stops_its_other_calls(play):
    play("import asyncio\nawait asyncio.gather(slow(seconds=60), broken())")
    assert play.statuses == [("run_code", "error"), ("slow", "interrupted"), ("broken", "error")]


def test_a_busy_script_is_stopped_and_the_next_one_runs(play):
    stopped, after = play("print('began')\nwhile True: pass", "6 * 7", tool_timeout=2)
    assert re.search("time limit.*began", error(stopped), re.DOTALL)
    assert after == "[value: 42]"


def test_the_time_limit_covers_the_calls_too(play):
    (seen,) = play("print('began')\nwhile True:\n    await slow(seconds=0.2)", tool_timeout=2)
    assert re.search("time limit of 2 s.*Output so far:\nbegan", error(seen), re.DOTALL)


def test_the_number_of_calls_is_limited(play, monkeypatch):
    (run_code,) = load_toolbox(["run_code"], pytest.fail)
    functions = run_code.function.__globals__["run_script"].__globals__["ScriptFunctions"]
    monkeypatch.setattr(import_module(functions.__module__), "MAX_CALLS", 3)
    (seen,) = play("while True:\n    await records(count=0)")
    assert "3 calls at most" in error(seen)


def approve_slowly(name, arguments):
    time.sleep(2.5)
    return True


def test_waiting_for_approval_uses_up_no_time(play):
    assert play("await erase()", approve=approve_slowly, tool_timeout=2) == ["[value: erased]"]


def test_a_subagent_can_be_started_and_its_approvals_use_up_no_time(play):
    steps = ["await spawn_subagent(task='Erase.')", calls(("erase", {})), text("It is gone.")]
    seen = play(*steps, subagents=True, approve=approve_slowly, tool_timeout=2)
    assert seen == ["[value: It is gone.]"]
    assert play.statuses == [("run_code", "ok"), ("spawn_subagent", "ok")]
    assert play.events[-1].usage.input_tokens == 4 * 50


def test_rules_and_approval_bind_each_call(play):
    script = """
for name in ("erase", "slow", "find_tools"):
    try:
        await call_tool(name, {"seconds": 0} if name == "slow" else {})
    except PermissionError as error:
        print(error)
"""
    (seen,) = play(script, deny=["slow", "find_tools"], approve=lambda name, arguments: "Not now")
    assert [status for _, status in play.statuses] == ["ok", "denied", "denied", "denied"]
    assert "erase was denied: The user refused this call: Not now" in seen


def test_plan_mode_binds_each_call(play):
    play("await records(count=1)\nawait erase()", plan=True, allow=["erase"])
    assert play.statuses == [("run_code", "error"), ("records", "ok"), ("erase", "denied")]


def test_rules_bind_the_script_of_a_subagent(play, endpoint):
    steps = [calls(("spawn_subagent", {"task": "Erase."})), "await erase()", text("I may not.")]
    play(*steps, subagents=True, allow=["erase"], deny=["erase"])
    assert "erase was denied" in endpoint.bodies[2]["messages"][-1]["content"]


def test_a_key_is_masked_before_the_script_can_disguise_it(play):
    key = "sk-0123456789abcdefghij"
    leak = tool(name="leak")(lambda: key)
    (seen,) = play("(await leak())[::-1]", tools=[leak], api_key=key)
    assert play.statuses == [("run_code", "ok"), ("leak", "ok")]
    assert key[::-1] not in seen


def test_caught_failures_do_not_count_as_a_repeated_call(play):
    script = "try:\n    await broken()\nexcept RuntimeError as error:\n    print(error)"
    seen = play(*[script] * 7)
    assert seen == [seen[0]] * 7
    assert seen[0].startswith("broken failed: The station is offline.\n")


def test_the_model_hears_that_a_script_read_only_part_of_a_file(play, tmp_path):
    (tmp_path / "log").write_text("ERROR\n" * 600)
    script = "len((await read_file(path='log', line_count=500))['text'])"
    (seen,) = play(script, toolbox=["read_file"])
    assert "[value: 3000]" in seen
    assert "read_file: There is more" in seen


def test_a_script_reads_a_20_mb_log_in_one_call(play, tmp_path):
    (tmp_path / "log").write_text(("word " * 199 + "last\n") * 20_000)
    seen = play("len((await read_file(path='log'))['text'])", toolbox=["read_file"])
    assert seen == ["[value: 20000000]"]


def test_a_script_gets_every_name_count_and_match(play, tmp_path):
    (tmp_path / "logs").mkdir()
    for number in range(400):
        (tmp_path / f"logs/{number}").write_text("ERROR" + " x" * 500 + " end\n")
    seen = play(
        "len((await list_files(path='logs'))['files'])",
        "len((await search_files(pattern='ERROR', path='logs', count=True))['counts'])",
        "found = await search_files(pattern='ERROR', path='logs')\n"
        "len([row for row in found['matches'] if row.endswith('end')])",
        toolbox=["list_files", "search_files"],
    )
    assert seen == ["[value: 400]"] * 3


@pytest.mark.parametrize(
    "script", ["await read_file(path='log')", "await search_files(pattern='x', path='log')"]
)
def test_a_file_result_that_is_too_large_for_a_script_raises(play, tmp_path, script):
    (tmp_path / "log").write_text(("x" * 9999 + "\n") * 5100)
    (seen,) = play(script, toolbox=["read_file", "search_files"])
    assert "gave only a part" in error(seen)


def test_output_that_was_cut_raises_and_says_that_the_command_ran(play):
    @tool(mutates=False)
    def flood() -> dict:
        return {"exit_code": 0, "stdout": "part", "stderr": "", "dropped_bytes": 7}

    (seen,) = play("await flood()", tools=[flood])
    assert "The call ran, but gave only a part" in error(seen)


FILE_TOOLS = {"toolbox": ["read_file", "write_file"], "allow": ["write_file"]}


def test_a_script_overwrites_no_change_that_came_after_its_read(play, tmp_path):
    file = tmp_path / "a.txt"
    file.write_text("old")
    change = tool(name="change")(lambda: file.write_text("the user's"))
    read = "await read_file(path='a.txt')\nawait change()\n"
    write = "await write_file(path='a.txt', content='new')"
    play(read + write, write, tools=[change], **FILE_TOOLS)
    assert [status for name, status in play.statuses if name == "write_file"] == ["error"] * 2
    assert file.read_text() == "the user's"


def test_what_a_failed_script_wrote_counts_as_seen(play, tmp_path):
    (tmp_path / "a.txt").write_text("old")
    read = calls(("read_file", {"path": "a.txt"}), ids="read")
    write = calls(("write_file", {"path": "a.txt", "content": "third"}), ids="write")
    play(read, "await write_file(path='a.txt', content='second')\n1 / 0", write, **FILE_TOOLS)
    assert (tmp_path / "a.txt").read_text() == "third"


def test_a_call_after_a_script_in_one_reply_sees_its_changes(play):
    script = ("run_code", {"code": "await write_file(path='a.txt', content='new')"})
    assert play(calls(script, ("read_file", {"path": "a.txt"})), **FILE_TOOLS)[1] == "new"


def reading_the_saved_result(body):
    path = json.loads(body["messages"][-1]["content"])["saved_to"]
    return code(f"len(await read_saved({path!r}))", "saved")


def test_a_saved_result_is_read_whole_and_no_other_file_is(play, tmp_path):
    (tmp_path / ".env").write_text("TOKEN=1")
    first = calls(("records", {"count": 5000}))
    _, whole, other = play(first, reading_the_saved_result, "await read_saved('.env')")
    assert whole == "[value: 5000]"
    assert "not a saved result" in error(other)


def test_a_run_replays_and_a_changed_tool_is_noticed(play, tmp_path):
    recording = tmp_path / "run.jsonl"
    steps = [calls(("records", {"count": 5000})), reading_the_saved_result, "await slow(seconds=0)"]
    play(*steps, record=recording)

    def replay(*tools):
        return Agent(tools, toolbox=["run_code"], cwd=tmp_path, replay=recording).ask_sync("go")

    assert replay(records, slow).answer == "Done."
    changed = replay(records, tool(name="slow", parameters={})(lambda seconds: "changed"))
    assert '+"value": "changed"' in changed.error["message"]
