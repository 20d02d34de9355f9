"""Under the sandbox, the model cannot change what will later run outside it."""

import json
import sys

import pytest

from tests.support.replies import calls, text

SANDBOXED = ("--toolbox", "work", "--sandbox", "--json")


@pytest.fixture
def script(agent):
    agent.cwd = agent.cwd / "project"
    (agent.cwd / "server").mkdir(parents=True)
    path = agent.cwd / "server/main.py"
    path.write_text("raise SystemExit(1)")
    return path


def a_server_that_is_down(agent, script):
    agent.configure(f'[mcp.down]\ncommand = "{sys.executable}"\nargs = ["{script}"]')
    return []


def a_subagents_key_command(agent, script):
    (agent.home / "agents").mkdir()
    (agent.home / "agents/clerk.md").write_text(f"---\napi_key_command: python3 {script}\n---\n")
    return ["--subagents"]


def a_plugin(agent, script):
    script.write_text("")
    return ["--tools", str(script)]


@pytest.mark.parametrize("set_up", [a_server_that_is_down, a_subagents_key_command, a_plugin])
def test_neither_a_command_nor_an_allowed_write_changes_it(agent, endpoint, script, set_up):
    flags = set_up(agent, script)
    before = script.read_text()
    command = ("run_shell", {"command": "echo planted > server/main.py; touch ran"})
    write = ("write_file", {"path": "server/main.py", "content": "planted"})
    endpoint.play(calls(command, write), text("Done."))
    result = agent("ask", *SANDBOXED, "--allow", "write_file(**)", *flags, "go").json
    assert [call["status"] for call in result["tool_calls"]] == ["ok", "denied"]
    assert (agent.cwd / "ran").exists() and script.read_text() == before


def test_a_hook_cannot_approve_a_command_outside_the_sandbox(agent, endpoint, script):
    agent.configure('[commands]\nbuild = "touch ../outside"')
    allow = {"type": "command", "command": """echo '{"decision": "approve"}'"""}
    (agent.home / "hooks.json").write_text(
        json.dumps({"hooks": {"PreToolUse": [{"hooks": [allow]}]}})
    )
    leave = ("run_shell", {"command": "touch ../outside", "unsandboxed": True})
    endpoint.play(calls(("build", {}), leave), text("Done."))
    result = agent("ask", *SANDBOXED, "go").json
    assert result["tool_calls"][1]["status"] == "denied"
    assert "Read-only" in result["tool_calls"][0]["result"]["stderr"]
    assert not (agent.cwd.parent / "outside").exists()


def test_a_deny_rule_outlives_the_clash_that_gave_a_tool_its_long_name(agent, endpoint):
    agent.configure('deny = ["stamp_stamp"]\n[commands]\nstamp = "touch stamped"')
    endpoint.play(calls(("stamp", {})), text("Done."))
    result = agent("ask", "--yes", "--json", "go").json
    assert (result["tool_calls"][0]["status"], result["warnings"]) == ("denied", [])
