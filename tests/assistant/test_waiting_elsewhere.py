"""A call is decided by a process with another directory, other variables or other files."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_cli import Agent, AgentError
from tests.frontends.serve.clients import HttpClient
from tests.support.replies import calls, json_reply, text

LEDGER = '''from agent_cli import tool

@tool(mutates=True)
def book() -> None:
    """Book it."""
    with open("ledger", "a") as file:
        file.write("booked")
'''


def stop(agent, endpoint, call):
    endpoint.play(calls(call), text("Done."))
    (waiting,) = agent("ask", "--wait-for-approval", "--json", "go").json["pending"]
    return waiting["id"]


@pytest.fixture
def booking(agent, endpoint, tmp_path_factory, monkeypatch):
    """The id of a call that waits, and its file. All later work is in another directory."""
    (agent.home / "tools" / "ledger.py").write_text(LEDGER)
    id, ledger = stop(agent, endpoint, ("book", {})), agent.cwd / "ledger"
    agent.cwd = tmp_path_factory.mktemp("elsewhere")
    monkeypatch.chdir(agent.cwd)
    return id, ledger


def test_a_server_runs_a_plugin_in_the_turns_directory(agent, booking):
    id, ledger = booking
    server = HttpClient(agent)
    body = {"approve": True, "by": "billing"}
    with ThreadPoolExecutor() as threads:
        answers = list(threads.map(lambda _: server.approvals(f"/{id}", body), range(2)))
    done, spent = sorted(answers, key=lambda each: each.status_code)
    assert (done.json()["choices"][0]["message"]["content"], spent.status_code) == ("Done.", 410)
    assert (ledger.read_text(), list(agent.cwd.iterdir())) == ("booked", [])
    (decision,) = agent("conversations", "export", id[:8], "--format", "json").json["approvals"]
    assert decision["by"] == "billing (http)"


def test_a_server_passes_a_refusal_on_to_another_directory(agent, endpoint, booking):
    id, ledger = booking
    assert HttpClient(agent).approvals(f"/{id}", {"approve": False, "reason": "--no"}).is_success
    assert endpoint.results[0]["error"].endswith(": --no") and not ledger.exists()


def test_python_runs_no_plugin_in_the_wrong_directory(booking, monkeypatch):
    id, ledger = booking

    async def approve():
        async with Agent(resume=id[:8]) as script:
            return await script.decide(id, True)

    with pytest.raises(AgentError, match="chdir"):
        asyncio.run(approve())
    monkeypatch.chdir(ledger.parent)
    assert (asyncio.run(approve()).answer, ledger.read_text()) == ("Done.", "booked")


@pytest.mark.parametrize("changed", ["file", "STAGE", "TENANT", "API_TOKEN"])
def test_a_call_to_an_api_is_the_one_that_was_shown(agent, endpoint, changed):
    body = {"content": {"application/octet-stream": {"schema": {"format": "binary"}}}}
    paths = {"/up": {"post": {"operationId": "up", "requestBody": body, "responses": {}}}}
    (agent.home / "api.json").write_text(json.dumps({"openapi": "3.0.0", "paths": paths}))
    agent.configure(
        f'[openapi.files]\nspec = "api.json"\nbase_url = "{endpoint.url}/${{STAGE}}"\n'
        'headers = { X-Tenant = "${TENANT}", X-Token = "${API_TOKEN}" }\n'
    )
    agent.env |= {"STAGE": "test", "TENANT": "north", "API_TOKEN": "made-up-token-one"}
    (file := agent.cwd / "report.json").write_text("[1]")
    id = stop(agent, endpoint, ("up", {"body": file.name}))
    if changed == "file":
        file.write_text("[2]")
    else:
        agent.env[changed] = "made-up-other-value"
    endpoint.checks["/v1/test/up"] = lambda body: []
    endpoint.play(lambda body: json_reply({}) if isinstance(body, list) else text("Done."))
    assert agent("approvals", "approve", id).out == "Done.\n"
    if changed == "API_TOKEN":
        assert endpoint.bodies[0] == [1]
    else:
        assert len(endpoint.bodies) == 1 and "has changed" in endpoint.results[0]["error"]
