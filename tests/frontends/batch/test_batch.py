import json
import subprocess
import threading

import pytest

from tests.support.command import wait_until
from tests.support.replies import Raw, failure, text


def line_of(body):
    return body["messages"][-1]["content"].split("\n")[-1]


def test_rows_keep_their_order_and_a_failure_stops_no_other(agent, endpoint):
    together = threading.Barrier(3, timeout=30)

    def reply(body):
        together.wait()
        return failure(400, "No.") if line_of(body) == "b" else text(line_of(body).upper())

    endpoint.play(reply)
    outcome = agent("ask", "--each", "-j", "3", "shout", stdin=b"\xef\xbb\xbfa\r\n\r\n \nb\rc")
    rows = [(row["input"], row["status"], row["answer"]) for row in outcome.rows]
    assert rows == [("a", "done", "A"), ("b", "error", ""), ("c", "done", "C")]
    assert (outcome.code, agent.saved()) == (1, [])


def test_a_row_comes_before_the_input_ends(agent, endpoint):
    endpoint.play(text("Hi."))
    process = agent.start("ask", "--each", stdin=subprocess.PIPE)
    process.stdin.write(b"first\n")
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["input"] == "first"


def test_a_rate_limit_holds_back_the_other_workers(agent, endpoint):
    endpoint.play(failure(429, "Slow down.", Retry_After="50"), text("Hi."))
    process = agent.start("ask", "--each", stdin=subprocess.PIPE)
    for line in (b"first\n", b"second\n"):
        process.stdin.write(line)
        process.stdin.flush()
        assert line != b"first\n" or b"Slow down." in process.stderr.readline()
    second_request = threading.Event()
    endpoint.play(lambda _: second_request.set())
    assert not second_request.wait(0.5)


def test_the_budget_is_for_all_rows(agent, endpoint):
    endpoint.play(text("Hi."))
    outcome = agent("ask", "--each", "-j", "1", "--max-total-tokens", "100", stdin=b"a\nb\nc\n")
    assert [row["status"] for row in outcome.rows] == ["done", "done", "budget_limit"]
    assert len(endpoint.bodies) == 2


@pytest.mark.parametrize(
    "error",
    [
        failure(401, "Invalid key."),
        failure(402, "Insufficient credits."),
        failure(429, "You exceeded your current quota.", "insufficient_quota"),
        failure(404, "The model `m` does not exist.", "model_not_found"),
    ],
)
def test_an_error_that_all_rows_share_ends_the_batch(agent, endpoint, error):
    endpoint.play(error)
    process = agent.start("ask", "--each", stdin=subprocess.PIPE)
    process.stdin.write(b"line\n" * 40)
    process.stdin.flush()
    assert (process.wait(60), process.stderr.read().count(b"agent: ")) == (1, 1)
    assert len(list(process.stdout)) == len(endpoint.bodies) <= 4


def test_a_slow_line_bounds_how_many_rows_wait_behind_it(agent, endpoint):
    held = Raw([endpoint.hold, *text("Hi.").parts])
    endpoint.play(lambda body: held if line_of(body) == "slow" else text("Hi."))
    process = agent.start("ask", "--each", "-j", "2", stdin=subprocess.PIPE)
    process.stdin.write(b"slow\n" + b"quick\n" * 49)
    process.stdin.close()
    wait_until(lambda: len(endpoint.bodies) >= 32)
    assert not endpoint.released.wait(0.3) and len(endpoint.bodies) == 32
    endpoint.released.set()
    assert len(list(process.stdout)) == 50


def test_progress_on_a_terminal(agent, endpoint):
    endpoint.play(text("Hi."))
    command = f"seq 3 | {agent.program} ask --each count > rows"
    terminal = agent.on_terminal("-c", command, program="sh")
    assert (terminal.exit_code(), terminal.text) == (0, "3 rows · 150 in · 15 out")


def test_a_signal_keeps_the_rows_behind_a_slow_one(agent, endpoint):
    endpoint.play(lambda body: text("Hi.") if line_of(body) == "quick" else Raw([endpoint.hold]))
    process = agent.start("ask", "--each", "-j", "2", stdin=subprocess.PIPE)
    process.stdin.write(b"slow\nquick\nslow\n")
    process.stdin.flush()
    wait_until(lambda: len(endpoint.bodies) == 3)
    process.terminate()
    assert [json.loads(row)["status"] for row in process.stdout] == [
        "interrupted",
        "done",
        "interrupted",
    ]
