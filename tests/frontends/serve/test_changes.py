"""Over HTTP a change is made once, and a call can wait for an approval."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.frontends.serve.clients import KEY, HttpClient, McpClient
from tests.support.command import wait_until
from tests.support.replies import calls, failure, text

TILL = '''
import time
from pathlib import Path
from agent_cli import tool

@tool(mutates=True)
def refund(cents: int) -> str:
    """Pay back. It does not end while there is a file `hold`."""
    with open("refunds", "a") as file:
        print(cents, file=file)
    while Path("hold").exists():
        time.sleep(0.02)
    return "paid"

@tool(mutates=False)
def balance() -> int:
    """Only reads."""
    return 7
'''
REFUND = ("refund", {"cents": 500})
ALLOW = ("--allow", "refund")
WAIT = "--wait-for-approval"
KEYED = {"Idempotency-Key": "abc"}
RETRY = {"x-stainless-retry-count": "1"}


def calling(call, then=None):
    ending = then or text("Refunded.")
    return lambda body: ending if body["messages"][-1]["role"] == "tool" else calls(call)


def content(response):
    return response.json()["choices"][0]["message"]["content"]


@pytest.fixture(autouse=True)
def refunds(agent, endpoint):
    """Gives a function that counts the refunds so far."""
    (agent.home / "tools" / "till.py").write_text(TILL)
    (agent.cwd / "refunds").touch()
    endpoint.play(calling(REFUND))
    return lambda: len((agent.cwd / "refunds").read_text().split())


def test_a_repeat_gets_the_first_answer_and_other_requests_run(agent, refunds):
    server = HttpClient(agent, *ALLOW)
    first = server.post(headers=KEYED).json()
    for headers in (KEYED, RETRY, KEYED | RETRY):
        assert server.post(headers=headers).json()["conversation"] == first["conversation"]
    reused = server.post("Another.", headers=KEYED)
    assert (reused.status_code, refunds()) == (422, 1)
    server.post(headers={"x-stainless-retry-count": "0"})
    server.post("Never came before.", headers=RETRY)
    server.post("Never came before.", headers={"Idempotency-Key": "def"})
    assert refunds() == 4


def test_a_repeat_waits_for_the_turn_that_still_runs(agent, refunds):
    (agent.cwd / "hold").touch()
    server = HttpClient(agent, *ALLOW, "--max-turns", "1")
    with ThreadPoolExecutor() as threads:
        responses = [threads.submit(server.post, headers=KEYED) for _ in range(4)]
        wait_until(refunds)
        (agent.cwd / "hold").unlink()
        assert [content(each.result()) for each in responses] == ["Refunded."] * 4
    assert refunds() == 1


def test_a_repeat_does_not_run_after_the_server_was_killed_in_the_call(agent, refunds):
    (agent.cwd / "hold").touch()
    server = HttpClient(agent, *ALLOW)
    with ThreadPoolExecutor() as threads:
        threads.submit(server.post)
        wait_until(refunds)
        server.process.kill()
    (agent.cwd / "hold").unlink()
    response = HttpClient(agent, *ALLOW).post(headers=RETRY)
    assert (response.status_code, response.json()["error"]["code"]) == (422, "already_ran")
    assert refunds() == 1


@pytest.mark.parametrize(
    ("call", "flags", "status"),
    [
        (REFUND, ALLOW, 424),
        (("run_code", {"code": "await refund(cents=1)"}), (*ALLOW, "--toolbox", "run_code"), 424),
        (REFUND, ("--deny", "refund"), 502),
        (("balance", {}), (), 502),
    ],
)
def test_only_a_turn_that_changed_nothing_may_be_retried(agent, endpoint, call, flags, status):
    endpoint.play(calling(call, failure(402, "Out of credit.")))
    server = HttpClient(agent, *flags)
    assert [server.post(headers=KEYED).status_code for _ in range(2)] == [status, status]
    assert len(endpoint.bodies) == (2 if status == 424 else 4)


def test_a_call_waits_for_the_other_key(agent, refunds):
    server = HttpClient(agent, WAIT)
    waiting = server.post(headers=KEYED)
    (call,) = waiting.json()["pending"]
    assert (call["name"], call["arguments"]) == REFUND and "refund(cents=500)" in content(waiting)
    assert server.post(headers=KEYED).json()["pending"] == [call]
    path = f"/{call['id']}"
    assert server.approvals(key=KEY).status_code == 401
    assert server.approvals(path, {"approve": True}, key=KEY).status_code == 401
    for body in ({"approve": "true"}, {"approve": 1}, {"reason": "No."}):
        assert server.approvals(path, body).status_code == 400
    assert [each["id"] for each in server.approvals().json()["data"]] == [call["id"]]
    assert refunds() == 0

    with ThreadPoolExecutor() as threads:
        decisions = list(threads.map(lambda _: server.approvals(path, {"approve": True}), range(3)))
    assert sorted(each.status_code for each in decisions) == [200, 410, 410]
    assert [content(each) for each in decisions if each.is_success] == ["Refunded."]
    assert server.approvals("/unknown", {"approve": True}).status_code == 404
    assert server.post(headers=KEYED).json()["error"]["code"] == "already_ran"
    assert (refunds(), server.approvals().json()["data"]) == (1, [])


def test_a_stream_says_what_waits_and_a_denial_gives_its_reason(agent, endpoint, refunds):
    endpoint.play(calls(REFUND, content="I will refund it."), text("It stays unpaid."))
    server = HttpClient(agent, WAIT)
    client = agent.enter_context(openai.OpenAI(base_url=server.url, api_key=KEY))
    messages = [{"role": "user", "content": "go"}]
    *chunks, last = client.chat.completions.create(model="default", messages=messages, stream=True)
    said = "".join(chunk.choices[0].delta.content for chunk in chunks)
    assert said.startswith("I will refund it.\n\n") and "refund(cents=500)" in said
    assert last.choices[0].finish_reason == "stop"
    denial = {"approve": False, "reason": "Paid in May.", "by": "billing"}
    assert content(server.approvals(f"/{last.pending[0]['id']}", denial)) == "It stays unpaid."
    assert "Paid in May." in json.dumps(endpoint.results) and refunds() == 0
    (decision,) = agent("conversations", "export", "--format", "json").json["approvals"]
    assert (decision["by"], decision["approved"]) == ("billing (http)", False)


def test_a_turn_that_fails_after_its_approval_is_not_retried(agent, endpoint, refunds):
    endpoint.play(calling(REFUND, failure(402, "Out of credit.")))
    server = HttpClient(agent, WAIT)
    (call,) = server.post().json()["pending"]
    assert server.approvals(f"/{call['id']}", {"approve": True}).status_code == 424
    assert refunds() == 1


def test_a_decided_turn_gains_no_tool(agent, endpoint):
    server = HttpClient(agent, WAIT)
    (call,) = server.post().json()["pending"]
    assert agent("approvals", "approve", call["id"]).out == "Refunded.\n"
    first, second = endpoint.bodies
    assert first["tools"] == second["tools"]


def test_not_even_a_plugin_has_the_key_that_approves(agent, endpoint):
    (agent.home / "tools" / "keys.py").write_text(
        'import os\nfrom agent_cli import tool\n\n@tool\ndef has_key() -> bool:\n    """Look."""\n'
        '    return "AGENT_CLI_APPROVE_KEY" in os.environ\n'
    )
    endpoint.play(calls(("has_key", {})), text("No."))
    HttpClient(agent, "--tools", str(agent.home / "tools" / "keys.py")).post()
    assert endpoint.results == [False]


def test_a_call_waits_under_mcp_too(agent, refunds):
    client = McpClient(agent, WAIT)
    result = client.ask()
    assert not result.get("isError") and "refund(cents=500)" in result["content"][0]["text"]
    (call,) = result["structuredContent"]["pending"]
    client.wait_for_log('tools/call agent="default" outcome="waiting"')
    assert (agent("approvals", "approve", call["id"]).out, refunds()) == ("Refunded.\n", 1)
