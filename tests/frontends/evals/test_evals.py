import json
import signal
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest

from tests.support.command import wait_until
from tests.support.replies import Raw, calls, failure, text

CASE = '[[case]]\nname = "one"\nprompt = "Go."\n'
PRICES = "price_input = 1000\nprice_output = 0\n"  # A reply of the fake endpoint costs $0.05.


@pytest.fixture
def evaluate(agent):
    def run(suite, *flags):
        (agent.cwd / "suite.toml").write_bytes(suite.encode() if isinstance(suite, str) else suite)
        return agent("eval", "suite.toml", *flags)

    return run


def calling(*wanted, answer="Done."):
    """A model that makes these calls and then answers, however many conversations it is in."""
    return lambda body: text(answer) if body["messages"][-1]["role"] == "tool" else calls(*wanted)


def verdicts(evaluate, expected, *flags):
    """Runs a case for each check."""
    cases = (
        f'[[case]]\nname = "{n}"\nprompt = "Go."\n{check}\n' for n, check in enumerate(expected)
    )
    rows = evaluate("".join(cases), "--json", *flags).json
    return {check: row["passed"] for check, row in zip(expected, rows, strict=True)}


def test_checks_of_calls(evaluate, endpoint):
    nested = {"to": {"city": "Oslo", "zip": 1}, "tags": ["a", "b"], "day": "2026-01-02", "n": 1}
    endpoint.play(calling(("double", {"number": 1}), ("echo", nested), ("double", {"number": 2})))
    expected = {
        'calls = ["echo", "double", "double"]': True,
        'calls = ["echo", "echo"]': False,
        'calls = ["double", { name = "double", arguments = { number = 1 } }]': True,
        'calls = [{ name = "double", arguments = { number = 3 } }]': False,
        'calls = [{ name = "echo", arguments = { to.city = "Oslo", day = 2026-01-02 } }]': True,
        'calls = [{ name = "echo", arguments = { tags = ["a"] } }]': False,
        'calls = [{ name = "echo", arguments = { n = 1.0 } }]': True,
        'calls = [{ name = "echo", arguments = { n = true } }]': False,
        'calls_in_order = ["echo", "double"]': True,
        'calls_in_order = [{ name = "double", arguments = { number = 2 } }, "echo"]': False,
        'never_calls = ["touch", { name = "double", arguments = { number = 3 } }]': True,
        'never_calls = ["echo"]': False,
    }
    assert verdicts(evaluate, expected) == expected


def test_checks_of_the_answer_and_its_size(agent, evaluate, endpoint):
    agent.configure(PRICES)
    (agent.cwd / "city.json").write_text('{"required": ["city"]}')
    endpoint.play(calling(("double", {"number": 1}), answer='{"city": "Malmo\u0308"}'))
    expected = {
        'answer_contains = ["Malmö", "city"]': True,
        'answer_contains = ["Malmö", "Oslo"]': False,
        "answer_matches = '(?i)MALM\\w\"'": True,
        "answer_matches = '^(?!.*city)'": False,
        'answer_schema = "city.json"': True,
        'answer_schema = "city: integer"': False,
        'answer_schema = { required = ["age"] }': False,
        "max_steps = 2": True,
        "max_steps = 1": False,
        "max_cost = 0.1": True,
        "max_cost = 0": False,
    }
    assert verdicts(evaluate, expected) == expected


def test_a_cost_that_is_known_only_in_part_fails_its_bound(agent, evaluate, endpoint):
    agent.configure(PRICES)
    endpoint.play(calls(("double", {"number": 1})), text("2", usage=None))
    run = evaluate(CASE + "max_cost = 100")
    assert (run.code, "the cost is not known" in run.out) == (1, True)


def test_a_failure_shows_what_was_expected_and_what_happened(agent, evaluate, endpoint):
    endpoint.play(calling(("touch", {"file": "made"}), answer="No\x1b[2J."))
    run = evaluate(CASE + 'never_calls = ["touch"]\nanswer_contains = ["Yes"]')
    assert run.code == 1
    assert run.out.splitlines() == [
        "FAIL  one",
        "      expected: no call of touch",
        '      happened: it called touch(file="made")',
        '      expected: an answer that contains "Yes"',
        "      happened: it answered: No\\x1b[2J.",
        "",
        "0 of 1 case passed · 100 in · 10 out",
    ]
    assert not (agent.cwd / "made").exists()


def test_a_case_without_an_answer_fails_whatever_it_checks(evaluate, endpoint):
    endpoint.play(failure(400, "Bad request."))
    run = evaluate(CASE + 'never_calls = ["touch"]')
    assert (run.code, "Bad request." in run.out) == (1, True)


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "Wrong key"), (402, "No credit"), (404, "No such model")]
)
def test_an_error_that_every_case_would_meet_ends_the_suite(
    agent, evaluate, endpoint, status, cause
):
    endpoint.play(text("Hi."), failure(status, cause))
    suite = "".join(CASE.replace("one", name) + "max_steps = 1\n" for name in "abcd")
    run = evaluate(suite, "--jobs", "1", "--json", "--junit", "report.xml")
    assert (run.code, len(endpoint.bodies), run.err.count(cause)) == (1, 2, 1)
    assert [row["passed"] for row in json.loads(run.out)] == [True, False, False, False]
    assert ElementTree.parse(agent.cwd / "report.xml").getroot().get("errors") == "3"


def test_nobody_is_asked_on_a_terminal(agent, endpoint):
    (agent.cwd / "suite.toml").write_text(CASE + 'calls = ["touch"]')
    endpoint.play(calling(("touch", {"file": "made"})))
    agent.on_terminal("eval", "suite.toml").wait("1 of 1 case passed")
    assert not (agent.cwd / "made").exists()


def test_cases_are_fresh_and_unsaved_but_their_requests_are_counted(agent, evaluate, endpoint):
    endpoint.play(text("Hi."))
    assert evaluate(CASE + "max_steps = 1", "--repeat", "3").code == 0
    assert [len(body["messages"]) for body in endpoint.bodies] == [2, 2, 2]
    assert (agent.saved(), agent("usage", "--json").json[0]["requests"]) == ([], 3)


def test_jobs_run_at_the_same_time_and_an_interruption_passes_nothing(agent, endpoint):
    (agent.cwd / "suite.toml").write_text(CASE + "max_steps = 1")
    endpoint.play(Raw([endpoint.hold]))
    process = agent.start("eval", "suite.toml", "--repeat=5", "-j3", "--json", "--junit=out.xml")
    wait_until(lambda: len(endpoint.bodies) == 3)
    process.send_signal(signal.SIGINT)
    (row,) = json.loads(process.communicate(timeout=30)[0])
    assert (process.returncode, row["passed"], len(endpoint.bodies)) == (130, False, 3)
    assert ElementTree.parse(agent.cwd / "out.xml").getroot().get("errors") == "1"


TURNS = """
[[case]]
name = "talk"
max_steps = 3
[[case.turn]]
prompt = "First."
calls = ["double"]
[[case.turn]]
prompt = "Second."
never_calls = ["double"]
answer_contains = ["two"]
"""


def test_each_turn_has_its_checks_and_the_case_has_the_whole(evaluate, endpoint):
    replies = calls(("double", {"number": 1})), text("one"), text("two")
    endpoint.play(*replies)
    assert evaluate(TURNS).code == 0
    assert endpoint.contents("user") == ["First.", "Second."]
    endpoint.play(*replies)
    assert "it took 3 steps" in evaluate(TURNS.replace("= 3", "= 2")).out
    endpoint.play(text("one"))
    assert "in turn 1, a call of double" in evaluate(TURNS).out
    assert len(endpoint.bodies) == 1


def test_a_canned_result_needs_no_approval_and_keeps_the_schema(agent, evaluate, endpoint):
    endpoint.play(calling(("touch", {"file": "made"}), ("touch", {}), ("double", {"number": 1})))
    suite = f'[results]\ntouch = "all"\ndouble = 7\n{CASE}calls = ["touch"]\nresults.touch = [1]'
    assert evaluate(suite).code == 0
    first, invalid, doubled = endpoint.results
    assert (first, "file" in invalid["error"], doubled) == ([1], True, 7)
    assert endpoint.tools["touch"]["parameters"]["required"] == ["file"]
    assert not (agent.cwd / "made").exists()


def test_a_subagent_gets_canned_results_and_its_calls_count(agent, evaluate, endpoint):
    endpoint.play(
        calls(("spawn_subagent", {"task": "Touch it."})),
        calls(("touch", {"file": "made"})),
        lambda body: text(body["messages"][-1]["content"]),
        text("Done."),
    )
    checks = 'calls = ["spawn_subagent"]\nnever_calls = ["touch"]\nresults.touch = "canned"'
    (row,) = evaluate(CASE + checks, "--subagents", "--yes", "--json").json
    assert [each["expected"] for each in row["runs"][0]["failures"]] == ["no call of touch"]
    assert (endpoint.results, (agent.cwd / "made").exists()) == (['"canned"'], False)


def test_a_tool_found_by_search_can_be_canned(agent, evaluate, endpoint):
    with closing(sqlite3.connect(agent.cwd / "shop.db")) as database:
        database.execute("create table orders (id)")
    endpoint.play(calling(("call_tool", {"name": "shop_query", "arguments": {"sql": "select 1"}})))
    checks = 'calls = ["shop_query"]\nnever_calls = ["find_tools"]\nresults.shop_query = "canned"'
    assert evaluate(CASE + checks, "--sqlite", "shop.db", "--tool-search").code == 0
    assert (endpoint.results, "shop_query" in endpoint.tools) == (["canned"], False)


def test_repeats_give_a_pass_rate(evaluate, endpoint):
    endpoint.play(text("no"), text("yes"))
    run = evaluate(CASE + 'answer_contains = ["yes"]', "--repeat", "4")
    assert (run.code, run.out.splitlines()[0]) == (1, "FAIL  one: 3 of 4 (75%)")


def test_models_are_compared_in_a_table(agent, evaluate, endpoint):
    agent.configure(PRICES)
    endpoint.play(lambda body: text("yes") if body["model"] == "big" else text("no", usage=None))
    run = evaluate(CASE + 'answer_contains = ["yes"]', "-m", "big", "-m", "small", "--repeat", "2")
    assert run.code == 1
    assert [line.split()[:-2] for line in run.out.splitlines()[-2:]] == [
        ["big", "2", "of", "2", "(100%)", "100", "10", "$0.1000"],
        ["small", "0", "of", "2", "(0%)", "?", "?", "?"],
    ]


def test_every_profile_is_checked_before_the_first_request(agent, evaluate, endpoint):
    agent.configure(f'[profiles.bare]\nbase_url = "{endpoint.url}"\nmodel = "b"\ntoolbox = []')
    endpoint.play(text("Hi."))
    run = evaluate(CASE + 'never_calls = ["calculate"]', "-p", "test", "-p", "bare")
    assert (run.code, endpoint.bodies) == (2, [])
    rows = evaluate(CASE + "max_steps = 1", "-p", "test", "-p", "bare", "--json").json
    assert [(row["profile"], row["model"]) for row in rows] == [("test", "m"), ("bare", "b")]


def test_a_comparison_replays_with_its_pass_rates(agent, evaluate, endpoint):
    def rates(*flags):
        rows = evaluate(CASE + 'answer_contains = ["yes"]', *compared, *flags).json
        return [(row["profile"], row["pass_rate"]) for row in rows]

    agent.configure(f'[profiles.same]\nbase_url = "{endpoint.url}"\nmodel = "m"')
    compared = ("-p", "test", "-p", "same", "--repeat", "2", "--json")
    endpoint.play(text("no"), text("yes"))
    assert rates("--record", "tape.jsonl") == [("test", 0.5), ("same", 1)]
    assert rates("--replay", "tape.jsonl") == [("test", 0.5), ("same", 1)]
    assert len(endpoint.bodies) == 4


def test_junit_is_valid_whatever_the_model_said(agent, evaluate, endpoint):
    endpoint.play(text("]]></failure>&\x00\x1b\ud800\uffff 😀"))
    suite = (
        CASE + 'answer_contains = ["x"]\n[[case]]\nname = "<\\u0000>"\nprompt = "a"\nmax_steps = 1'
    )
    for _ in range(2):
        assert evaluate(suite, "--junit", "reports/out.xml").code == 1
    group = ElementTree.parse(agent.cwd / "reports/out.xml").find("testsuite")
    assert [group.get(count) for count in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert "]]></failure>&\\x00\\x1b\ufffd\ufffd 😀" in group.findtext("testcase/failure")


def test_a_suite_as_windows_saves_it(evaluate, endpoint):
    suite = '\ufeff[[case]]\nname = "a"\nprompt = """\nTwo\nlines"""\nmax_steps = 1\n'
    endpoint.play(text("Hi."))
    assert evaluate(suite.replace("\n", "\r\n")).code == 0
    assert endpoint.contents("user") == ["Two\nlines"]


LONG_PROMPT = '[[case]]\nname = "a"\nprompt = """\n[[case]]\nmax_step = 1\n"""\n'


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ("# Nothing.", "has no case"),
        (CASE + "max_steps = ", "not valid TOML"),
        (CASE.encode("utf-16"), "UTF-16"),
        (CASE.encode() + b'answer_contains = ["\xe9"]', "save it as UTF-8"),
        (LONG_PROMPT + "max_step = 1", "line 7: Unknown key 'max_step'. Did you mean max_steps?"),
        (CASE.replace("prompt", "promt"), "line 3: Unknown key 'promt'"),
        (CASE.replace("[[case]]", "[case]"), "line 1: Begin each case with [[case]]"),
        (CASE + 'calls = [\n{ name = "echo", args = {} },\n]', "line 4: Unknown key 'args'"),
        (CASE + "calls = [1]", "line 4: Write each of 'calls' as"),
        (CASE + 'answer_contains = "21"', "line 4: Fix 'answer_contains'"),
        (CASE + "answer_matches = '('", "line 4: Fix 'answer_matches': it is not a valid regular"),
        (CASE + "answer_matches = 'yes|'", "could never fail"),
        (CASE + "answer_schema = { age = 3 }", "would let any answer pass"),
        (CASE + "answer_schema = 'gone.json'", "line 4: Fix 'answer_schema': Cannot read"),
        (CASE + "max_cost = inf", "line 4: Fix 'max_cost'"),
        (CASE + 'never_calls = []\nanswer_contains = [""]\nanswer_matches = ""', "has no check"),
        (2 * (CASE + "max_steps = 1\n"), "line 5: The case 'one' has the name of an earlier"),
        ('\n[[case]]\nprompt = "a"', "line 2: Add 'name'"),
        (CASE + '[[case.turn]]\nprompt = "a"\nmax_steps = 1', "either a prompt or"),
        (TURNS.replace('"Second."', '" "'), "line 9: Fix 'prompt': it is empty"),
        (TURNS.replace('r_calls = ["double', 'r_calls = ["duble'), "line 10: There is no tool"),
        (CASE + 'never_calls = [{ name = "touch", arguments.fil = "a" }]', "Did you mean file?"),
        (CASE + 'never_calls = ["spawn_subagent"]', "no tool named 'spawn_subagent'"),
        (CASE + "max_steps = 1\nresults.tuch = 1", "line 5: There is no tool named 'tuch'"),
    ],
)
def test_an_invalid_suite_is_refused_before_any_request(evaluate, endpoint, suite, message):
    run = evaluate(suite, "--json")
    assert (run.code, run.out, endpoint.bodies) == (2, "", [])
    assert message in run.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--repeat 0", "--repeat takes"),
        ("--jobs 0", "--jobs takes"),
        ("-m a -m b -p c -p d", "not both"),
        ("--junit suite.toml", "is not a JUnit report"),
        ("--junit . --quiet", "Cannot write"),
    ],
)
def test_wrong_flags_are_refused_before_any_request(evaluate, endpoint, flags, message):
    run = evaluate(CASE + "max_steps = 1", *flags.split())
    assert (run.code, endpoint.bodies, message in run.err) == (2, [], True)


RUBRIC = CASE + 'judge = "It is polite."\n'


def verdict(passed, reason="It says please."):
    return text(json.dumps({"reason": reason, "passed": passed}))


def test_a_judge_sees_the_rubric_and_the_transcript_and_has_no_tools(agent, evaluate, endpoint):
    agent.configure('append_system = "Be rude."\ntool_choice = "double"')
    endpoint.play(calls(("double", {"number": 1})), text("Please."), verdict(True))
    run = evaluate(RUBRIC, "--judge", "big")
    assert run.out.splitlines()[:2] == ["pass  one", "      judge: It says please."]
    assert "The judge was asked 1 time · 50 in" in run.out
    assert (endpoint.bodies[-1]["model"], endpoint.tools) == ("big", {})
    assert "Be rude." not in endpoint.contents("system")[0]
    (question,) = endpoint.contents("user")
    assert all(part in question for part in ("It is polite.", "Go.", "double", "Please."))


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (verdict(False, "It is \x1b[2Jrude."), "the judge said: It is \\x1b[2Jrude."),
        (text("Looks fine."), "the judge gave no verdict"),
    ],
)
def test_a_case_fails_unless_the_judge_passes_it(evaluate, endpoint, reply, shown):
    endpoint.play(text("No."), reply)
    run = evaluate(RUBRIC)
    assert (run.code, shown in run.out) == (1, True)


def test_the_judge_is_not_paid_for_a_case_that_has_failed(evaluate, endpoint):
    endpoint.play(text("No."))
    assert evaluate(RUBRIC + 'answer_contains = ["Yes"]').code == 1
    assert len(endpoint.bodies) == 1


def test_a_judge_is_recorded_and_replayed(agent, evaluate, endpoint):
    agent.configure(f'[profiles.strict]\nbase_url = "{endpoint.url}"\nmodel = "big"')
    endpoint.play(text("Please."), verdict(True))
    evaluate(RUBRIC, "--judge", "strict", "--record", "tape.jsonl")
    (agent.home / "config.toml").unlink()
    flags = ("--model", "m", "--judge", "big", "--replay", "tape.jsonl")
    (row,) = evaluate(RUBRIC, *flags, "--json").json
    (graded,) = row["runs"][0]["verdicts"]
    assert (row["passed"], graded["reason"], graded["model"]) == (True, "It says please.", "big")
    changed = evaluate(RUBRIC.replace("polite", "brief"), *flags)
    assert (changed.code, "+It is brief." in changed.out, len(endpoint.bodies)) == (1, True, 2)


@pytest.mark.parametrize("reply", [failure(400, "No."), text("Half an", "length")])
def test_a_suite_with_an_unanswered_case_leaves_the_recording(evaluate, endpoint, reply):
    suite = "".join(CASE.replace("one", name) + "max_steps = 1\n" for name in "ab")
    endpoint.play(text("Hi."))
    evaluate(suite, "--record", "tape.jsonl")
    endpoint.play(reply, text("Hi."))
    assert evaluate(suite, "--record", "tape.jsonl", "--jobs", "1").code == 1
    assert evaluate(suite, "--replay", "tape.jsonl").code == 0


def test_a_large_wrong_file_is_refused(evaluate):
    assert "has no case" in evaluate('[[package]]\nname = "a"\n' * 400_000).err
    assert "over the limit" in evaluate("#" * 11_000_000).err


def test_a_fallback_earns_a_model_no_credit(agent, evaluate, endpoint):
    agent.configure('fallback = "large"')
    missing = failure(404, "No such model.")
    endpoint.play(lambda body: text("right") if body["model"] == "large" else missing)
    assert evaluate(CASE + 'answer_contains = ["right"]').code == 1
    assert {body["model"] for body in endpoint.bodies} == {"m"}


def test_a_call_counts_with_its_whole_arguments_in_a_subagents_script(evaluate, endpoint):
    endpoint.play(
        calls(("spawn_subagent", {"task": "Work."})),
        calls(("run_code", {"code": "await echo(text='x' * 3000)"})),
        text("Done."),
    )
    checks = f'never_calls = [{{ name = "echo", arguments.text = "{"x" * 3000}" }}]'
    run = evaluate(CASE + checks, "--subagents", "--toolbox", "run_code", "--yes")
    assert (run.code, "expected: no call of echo" in run.out) == (1, True)


def test_long_decimals_are_compared_by_all_their_digits(evaluate, endpoint):
    endpoint.play(calling(("echo", '{"n": 1.123456789012345678}')))
    expected = {
        'calls = [{ name = "echo", arguments.n = 1.123456789012345678 }]': True,
        'calls = [{ name = "echo", arguments.n = 1.123456789012345679 }]': False,
    }
    assert verdicts(evaluate, expected) == expected


def test_a_case_begins_with_its_history(evaluate, endpoint):
    earlier = '[{ role = "user", content = "I am Ann." }, { role = "assistant", content = "Hi." }]'
    endpoint.play(text("Ann."), verdict(True))
    assert evaluate(f"{RUBRIC}history = {earlier}").code == 0
    sent = [message["content"] for message in endpoint.bodies[0]["messages"][1:]]
    assert sent == ["I am Ann.", "Hi.", "Go."]
    assert "I am Ann." in endpoint.contents("user")[0]
    run = evaluate(RUBRIC + 'history = [{ role = "wizard" }]')
    assert (run.code, "line 5: Fix 'history'" in run.err) == (2, True)


def test_one_case_runs_alone(evaluate, endpoint):
    names = ["small refund", "large refund", "odd [1]"]
    suite = "".join(CASE.replace("one", name) + "max_steps = 1\n" for name in names)
    endpoint.play(text("Hi."))
    for pattern, chosen in [("*refund", names[:2]), ("odd [1]", names[2:])]:
        assert [row["name"] for row in evaluate(suite, "--json", "--case", pattern).json] == chosen
    run = evaluate(suite, "--case", "smal refund")
    assert (run.code, "Did you mean small refund?" in run.err) == (2, True)


def test_agents_are_compared(agent, evaluate, endpoint):
    for name in ("careful", "hasty"):
        (agent.cwd / f"{name}.md").write_text(f"---\ndescription: An agent.\n---\nBe {name}.\n")
    endpoint.play(lambda body: text(body["messages"][0]["content"]))
    flags = ("--agent", "careful.md", "--agent", "hasty.md")
    run = evaluate(CASE + 'answer_contains = ["careful"]', *flags)
    assert [line.split()[:5] for line in run.out.splitlines()[-2:]] == [
        ["careful", "(m)", "1", "of", "1"],
        ["hasty", "(m)", "0", "of", "1"],
    ]
    rows = evaluate(CASE + "max_steps = 1", *flags, "--json").json
    assert [row["agent"] for row in rows] == ["careful", "hasty"]


def test_a_judge_sees_what_the_tools_gave(evaluate, endpoint):
    endpoint.play(calls(("double", {"number": 2121})), text("Please."), verdict(True))
    assert evaluate(RUBRIC).code == 0
    assert '"ok": 4242' in endpoint.contents("user")[0]


def test_a_canned_suite_replays_while_its_database_is_away(agent, evaluate, endpoint):
    with closing(sqlite3.connect(agent.cwd / "shop.db")) as database:
        database.execute("create table orders (id)")
    query = ("shop_query", {"sql": "select 1"})
    checks = 'calls = ["shop_query"]\nnever_calls = ["shop_schema"]\n'
    canned = CASE + checks + "results.shop_query = 412"
    endpoint.play(calling(query))
    for suite, tape in [(canned, "canned.jsonl"), (CASE + checks, "real.jsonl")]:
        assert evaluate(suite, "--sqlite", "shop.db", "--record", tape).code == 0
    (agent.cwd / "shop.db").unlink()
    assert evaluate(canned, "--sqlite", "shop.db", "--replay", "canned.jsonl").code == 0
    assert evaluate(CASE + checks, "--sqlite", "shop.db", "--replay", "real.jsonl").code == 1
    assert evaluate(canned, "--sqlite", "shop.db").code == 2


def test_no_call_waits_in_a_suite(agent, evaluate, endpoint):
    agent.configure("wait_for_approval = true")
    endpoint.play(calling(("touch", {"file": "made"})))
    assert evaluate(CASE + 'calls = ["touch"]').code == 0
    assert agent("approvals", "--json").json == []
    assert evaluate(CASE + 'calls = ["touch"]', "--wait-for-approval").code == 2


def test_a_conversation_becomes_a_case_that_changes_nothing_again(agent, evaluate, endpoint):
    arguments = {"text": 'A "b"\nc', "none": None, "list": [1, None]}
    model = calling(("echo", arguments), ("touch", {"file": "made"}))
    endpoint.play(text("Hello, Ann."), model)
    agent("ask", "I am Ann.")
    saved = agent("ask", "-c", "--yes", "--json", "Make it.").json["conversation"]
    (agent.cwd / "made").unlink()
    case = agent("conversations", "export", saved, "--format", "case").out
    endpoint.play(model)
    assert evaluate(CASE + "max_steps = 2\n" + case, "--yes", "--case", saved).code == 0
    assert endpoint.contents("user") == ["I am Ann.", "Make it."]
    assert not (agent.cwd / "made").exists()
    endpoint.play(text("No."))
    assert evaluate(case).code == 1
