import json
import re
import signal
import time

import pytest

from agent_cli.llm.request import Request
from agent_cli.messages import TextPart, UserMessage
from agent_cli.replay.messages import RecordedRequest, RunContext
from tests.support.command import wait_until
from tests.support.replies import Raw, calls, failure, text

DOUBLING = calls(("double", {"number": 2}), reasoning_content="Hm."), text("Four.")


@pytest.fixture
def offline(agent, endpoint):
    """Moves to another directory on another day, with no config and no endpoint."""

    def leave():
        (agent.home / "config.toml").unlink()
        agent.cwd /= "elsewhere"
        agent.cwd.mkdir()
        agent.env["TZ"] = "<+24>-24"
        endpoint.play(failure(500, "No request may arrive."))

    yield leave
    assert endpoint.bodies == []


def test_a_replay_gives_the_same_result_and_counts_as_no_usage(agent, endpoint, offline):
    endpoint.play(*DOUBLING)
    live = agent("ask", "--json", "--record", "tape.jsonl", "go").json
    assert str(agent.cwd) not in (agent.cwd / "tape.jsonl").read_text()
    offline()
    again = agent("ask", "--json", "--replay", "../tape.jsonl", "go").json
    for key in ("answer", "reasoning", "usage", "model", "steps"):
        assert again[key] == live[key]
    assert again["tool_calls"][0]["result"] == 4
    assert agent("usage", "--json").json[0]["requests"] == 2


def test_a_difference_is_shown(agent, endpoint, offline):
    endpoint.play(*DOUBLING)
    agent("ask", "--record", "tape.jsonl", "go")
    offline()
    plugin = agent.home / "tools/sample_tools.py"
    plugin.write_text(plugin.read_text().replace("number * 2", "number * 3"))
    outcome = agent("ask", "--replay", "../tape.jsonl", "go")
    assert (outcome.code, outcome.out) == (1, "")
    assert '-"result": 4\n+"result": 6' in outcome.err
    assert '+"user": "other"' in agent("ask", "--replay", "../tape.jsonl", "other").err


def test_batches_and_subagents_record_the_same_in_any_order(agent, endpoint, offline):
    def model(slow, body):
        asked = body["messages"][1]["content"]
        reply = text(f"Did {asked}.")
        if asked.startswith("go") and not body["messages"][2:]:
            reply = calls(("spawn_subagent", {"task": asked[-1]}), ids=slow)
        return Raw([lambda: time.sleep(0.1 * asked.endswith(slow)), *reply.parts])

    batch = ("ask", "--each", "--subagents", "go")
    for slow in "ab":
        endpoint.play(lambda body, slow=slow: model(slow, body))
        live = agent(*batch, "--record", f"{slow}.jsonl", stdin=b"a\nb\na\n").rows
    assert (agent.cwd / "a.jsonl").read_text() == (agent.cwd / "b.jsonl").read_text()
    offline()
    rows = agent(*batch, "--replay", "../a.jsonl", stdin=b"a\nb\na\n").rows
    assert [row["answer"] for row in rows] == [row["answer"] for row in live]


def test_a_saved_result_is_found_again_in_a_replay(agent, endpoint, offline):
    def search(body):
        saved_to = json.loads(body["messages"][-1]["content"])["saved_to"]
        return calls(("search_files", {"pattern": "^50000$", "path": saved_to}))

    endpoint.play(calls(("run_shell", {"command": "seq 100000"})), search, text("Found."))
    flags = ("ask", "--toolbox", "work", "--yes", "go")
    agent(*flags, "--record", "tape.jsonl")
    offline()
    assert agent(*flags, "--replay", "../tape.jsonl").out == "Found.\n"


def test_no_key_is_recorded(agent, endpoint):
    agent.configure('api_key_env = "MINE"')
    agent.env["MINE"] = "a-key-of-my-own"
    endpoint.play(text("It is a-key-of-my-own."))
    agent("ask", "--record", "tape.jsonl", "Is it a-key-of-my-own?")
    assert "of-my-own" not in (agent.cwd / "tape.jsonl").read_text()
    del agent.env["MINE"]
    assert agent("ask", "--replay", "tape.jsonl", "Is it [key removed]?").code == 0


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda tape: "my notes\n", "not a recording"),
        (lambda tape: tape.replace('"version": 1', '"version": 2'), "newer format"),
        (lambda tape: tape[:-30], "Line 3 of"),
        (lambda tape: re.sub('"call"', '"cal"', tape), "Line 2 of"),
    ],
)
def test_a_damaged_recording_is_refused(agent, endpoint, spoil, complaint):
    endpoint.play(*DOUBLING)
    agent("ask", "--record", "tape.jsonl", "go")
    tape = agent.cwd / "tape.jsonl"
    tape.write_text(spoil(tape.read_text()))
    outcome = agent("ask", "--replay", "tape.jsonl", "go")
    assert (outcome.code, complaint in outcome.err) == (2, True)


def test_an_editors_line_ends_are_fine_and_another_file_is_not_overwritten(agent, endpoint):
    endpoint.play(*DOUBLING)
    agent("ask", "--record", "tape.jsonl", "go")
    tape = agent.cwd / "tape.jsonl"
    tape.write_bytes(tape.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert agent("ask", "--replay", "tape.jsonl", "go").out == "Four.\n"
    assert "no reply of the model" in agent("ask", "--replay", "tape.jsonl", "-m", "x", "go").err
    tape.write_text("my notes\n")
    assert agent("ask", "--record", "tape.jsonl", "go").code == 2
    assert tape.read_text() == "my notes\n"


@pytest.mark.parametrize("ending", [failure(402, "Insufficient credits."), text("Fo", "length")])
def test_a_failed_run_leaves_the_recording(agent, endpoint, ending):
    endpoint.play(*DOUBLING)
    agent("ask", "--record", "tape.jsonl", "go")
    before = (agent.cwd / "tape.jsonl").read_text()
    endpoint.play(DOUBLING[0], ending)
    assert agent("ask", "--record", "tape.jsonl", "other").code != 0
    assert (agent.cwd / "tape.jsonl").read_text() == before
    endpoint.play(text("Hi."))
    agent("ask", "--record", "tape.jsonl", "other")
    assert agent("ask", "--replay", "tape.jsonl", "go").code == 1


def test_a_stopped_run_leaves_the_recording(agent, endpoint):
    endpoint.play(*DOUBLING)
    agent("ask", "--record", "tape.jsonl", "go")
    endpoint.play(DOUBLING[0], Raw([endpoint.hold]))
    process = agent.start("ask", "--record", "tape.jsonl", "go")
    wait_until(lambda: len(endpoint.bodies) == 2)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert agent("ask", "--replay", "tape.jsonl", "go").out == "Four.\n"


def test_a_resumed_conversation_replays(agent, endpoint):
    endpoint.play(*DOUBLING)
    agent("ask", "--name", "first", "go")
    endpoint.play(*DOUBLING)
    resume = ("ask", "--resume", "first", "--fork", "again")
    agent(*resume, "--record", "tape.jsonl")
    assert agent(*resume, "--replay", "tape.jsonl").out == "Four.\n"


def test_notices_and_the_default_prompt_are_not_recorded_but_a_copy_of_it_is(tmp_path):
    prompt = "You are a helpful assistant in a terminal. Speak Swedish."
    message = UserMessage(
        (TextPart("It is Monday.", commentary=True, topic="date"), TextPart("go"))
    )

    def recorded(default_prompt):
        context = RunContext(tmp_path, default_prompt)
        return RecordedRequest(Request(prompt, [message]), context).messages

    assert recorded(default_prompt=True) == [{"system": "<default prompt>"}, {"user": "go"}]
    assert recorded(default_prompt=False) == [{"system": prompt}, {"user": "go"}]


def test_a_killed_and_resumed_batch_replays_whole(agent, endpoint):
    batch = ("ask", "--each", "--jobs", "1", "go")
    saving = ("--output", "out.jsonl", "--record", "tape.jsonl")
    endpoint.play(*DOUBLING, calls(("double", {"number": 9})), Raw([endpoint.hold]))
    (agent.cwd / "lines").write_text("a\nb\n")
    with (agent.cwd / "lines").open() as lines:
        process = agent.start(*batch, *saving, stdin=lines)
    wait_until(lambda: len(endpoint.bodies) == 4)
    process.kill()
    process.wait()
    endpoint.play(text("Later."))
    assert agent(*batch, *saving, stdin=b"a\nb\n").code == 0
    rows = agent(*batch, "--replay", "tape.jsonl", stdin=b"a\nb\n").rows
    assert [row["answer"] for row in rows] == ["Four.", "Later."]
