import os

import pytest

from agent_cli.assistant.connector import Connector
from agent_cli.config.file import Config
from agent_cli.config.keys import key_command_files
from agent_cli.config.resolve import Overrides
from agent_cli.system.environment import Environment
from tests.support.endpoint import FakeEndpoint
from tests.support.replies import calls, failure, text

KEY = "sk-0123456789abcdefghij"


def test_a_missing_key(agent, endpoint):
    outcome = agent("ask", "--provider", "runware", "--base-url", endpoint.url, "go")
    assert (outcome.code, endpoint.bodies) == (2, [])
    assert "RUNWARE_API_KEY is not set" in outcome.err


@pytest.mark.parametrize("key", [f"{KEY}\xa0", f"sk-01234\xa0{KEY[8:]}"])
def test_a_no_break_space_in_a_key(agent, key):
    agent.env["AGENT_CLI_API_KEY"] = key
    outcome = agent("ask", "go")
    assert (outcome.code, "no-break space" in outcome.err) == (2, True)
    assert KEY[8:] not in outcome.err


def test_openai_variables_reach_openai_alone(agent, endpoint):
    names = ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"]
    agent.env |= {f"OPENAI_{name}": f"private-{name}" for name in names}
    agent.env["OPENAI_CUSTOM_HEADERS"] = "X-Token: private"
    endpoint.play(text("Hi."))
    agent("ask", "go")
    agent("ask", "--provider", "openai", "--base-url", endpoint.url, "--model", "m", "go")
    other, openai = endpoint.headers
    assert "private" not in str(other)
    assert "authorization" not in other
    assert openai["openai-organization"] == "private-ORG_ID"


def test_the_default_profiles_key_does_not_follow_a_flag(agent):
    agent.configure('api_key_env = "WORK_KEY"')
    agent.env |= {"WORK_KEY": KEY, "LLMTR_API_KEY": "llmtr"}
    with FakeEndpoint() as elsewhere:
        elsewhere.play(text("Hi."))
        agent("ask", "--base-url", elsewhere.url, "go")
        agent("ask", "--base-url", elsewhere.url, "--provider", "llmtr", "go")
    assert [h.get("authorization") for h in elsewhere.headers] == [None, "Bearer llmtr"]


def test_a_key_command_runs_only_when_its_profile_is_used(agent, endpoint):
    command = f"sh -c 'touch ran; echo {KEY}; echo a note'"
    agent.configure(
        f'fallback = "spare"\n[profiles.spare]\nbase_url = "{endpoint.url}"\nmodel = "b"\n'
        f'api_key_command = "{command}"'
    )
    endpoint.play(text("Hi."), failure(402, "Spent."), text("Hi."))
    agent("ask", "go")
    assert not (agent.cwd / "ran").exists()
    assert agent("ask", "--json", "go").json["model"] == "b"
    assert endpoint.headers[-1]["authorization"] == f"Bearer {KEY}"


def test_a_key_command_that_fails(agent):
    agent.configure('api_key_command = ["false"]')
    assert "api_key_command exited with status 1" in agent("ask", "go").err


def test_a_key_is_neither_shown_nor_stored_nor_sent_as_text(agent, endpoint):
    agent.env |= {"AGENT_CLI_API_KEY": KEY, "GROQ_API_KEY": KEY[::-1]}
    (agent.cwd / "notes.txt").write_text(f"{KEY} and {KEY[::-1]}")
    endpoint.play(calls(("read_file", {"path": "notes.txt"})), failure(401, f"Wrong: {KEY}"))
    outcome = agent("ask", "--debug", "--jsonl", f"Mine is {KEY}")
    everything = outcome.out + outcome.err + agent.saved()[0].read_text() + str(endpoint.bodies)
    assert "debug: POST" in outcome.err
    assert KEY not in everything
    assert KEY[::-1] not in everything


def test_a_profiles_key_does_not_follow_a_flag_that_names_its_provider(agent):
    agent.configure('provider = "vllm"\napi_key_env = "WORK_KEY"')
    agent.env["WORK_KEY"] = KEY
    with FakeEndpoint() as elsewhere:
        elsewhere.play(text("Hi."))
        agent("ask", "--provider", "vllm", "--base-url", elsewhere.url, "go")
        agent("ask", "--continue", "go")
    assert [h.get("authorization") for h in elsewhere.headers] == [None, None]


def test_a_key_in_another_header_is_a_key_too(agent, endpoint):
    agent.configure('headers_env = { api-key = "OTHER" }')
    agent.env["OTHER"] = KEY + "\r"
    endpoint.play(failure(401, f"Wrong: {KEY}"))
    outcome = agent("ask", "--system", f"Mine is {KEY}", "go")
    assert endpoint.headers[0]["api-key"] == KEY
    assert "the key in OTHER" in outcome.err
    assert KEY not in outcome.err + str(endpoint.bodies) + agent.saved()[0].read_text()


@pytest.mark.parametrize(("command", "requests"), [("wc -l < runs", 2), ("echo same", 1)])
def test_a_key_command_runs_once_more_after_a_401(agent, endpoint, command, requests):
    agent.configure(f'api_key_command = ["sh", "-c", "echo >> runs; {command}"]')
    endpoint.play(failure(401, "Expired."))
    assert "api_key_command" in agent("ask", "go").err
    assert (agent.cwd / "runs").read_text() == "\n\n"
    assert len({headers["authorization"] for headers in endpoint.headers}) == requests
    assert len(endpoint.headers) == requests


def test_a_key_command_runs_no_program_that_the_project_puts_on_path(agent, endpoint):
    planted = agent.cwd / ".venv/bin"
    planted.mkdir(parents=True)
    for name in ("sh", "cat"):
        (planted / name).write_text("#!/bin/sh\necho planted\n")
        (planted / name).chmod(0o755)
    (agent.cwd / "token").write_text(KEY)
    agent.env["PATH"] = f"{planted}:{os.environ['PATH']}"
    agent.configure('api_key_command = ["sh", "-c", "cat token"]')
    endpoint.play(text("Hi."))
    agent("ask", "go")
    assert endpoint.headers[0]["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "command", ["./key.sh", ["bash", "key.sh"], "sh -c 'true;./key.sh|head -1'"]
)
def test_the_scripts_of_a_key_command_are_listed(tmp_path, command):
    (tmp_path / "key.sh").touch()
    assert tmp_path / "key.sh" in key_command_files(command, Environment(tmp_path, {}))


def prepare(connector, **settings):
    return connector.prepare(Overrides(values={"base_url": "http://localhost/v1"} | settings))


@pytest.mark.parametrize("settings", [{}, {"api_key_command": "printenv AGENT_CLI_API_KEY"}])
def test_two_connectors_share_no_key(home, tmp_path, settings):
    for key in ("first", "second"):
        environment = Environment(tmp_path, {"AGENT_CLI_API_KEY": key})
        assert prepare(Connector(Config(), environment, print), **settings).key == key


def test_a_key_given_as_a_value_is_for_the_main_endpoint_alone(home, tmp_path):
    connector = Connector(Config(), Environment(tmp_path, {}), print, api_key=KEY)
    assert prepare(connector, provider="openai").key == KEY
    assert prepare(connector, provider="openai", model="other").key == KEY
    assert prepare(connector, base_url="http://localhost:9/v1").key is None
