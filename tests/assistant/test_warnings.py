"""What is left out is never left out in silence."""

import json
import sys

import pytest

from agent_cli import AgentError, events, tool
from tests.support.replies import calls, text

DOWN = f'[mcp.tickets]\ncommand = {json.dumps(sys.executable)}\nargs = ["-c", "raise SystemExit"]\n'


def break_a_source(agent):
    agent.configure(DOWN)
    return "tickets"


def break_a_plugin(agent):
    (agent.home / "tools/broken.py").write_text("import not_installed")
    return "not_installed"


def leave_a_project_untrusted(agent):
    (agent.cwd / ".agent").mkdir()
    (agent.cwd / ".agent/config.toml").write_text("temperature = 0.5")
    return "agent trust"


def deny_a_tool_that_is_not_there(agent):
    agent.configure('deny = ["launch_rocket"]')
    return "launch_rocket"


CAUSES = [break_a_source, break_a_plugin, leave_a_project_untrusted, deny_a_tool_that_is_not_there]


@pytest.mark.parametrize("cause", CAUSES)
def test_a_warning_survives_quiet_and_stops_a_strict_run(agent, endpoint, cause):
    word = cause(agent)
    endpoint.play(text("Hi."))
    strict = agent("ask", "--strict", "go")
    assert (strict.code, strict.err.count(word), endpoint.bodies) == (2, 1, [])
    quiet = agent("ask", "--quiet", "--jsonl", "go")
    notice, *_, result = quiet.rows
    assert (quiet.code, notice["type"], notice["warning"]) == (0, "notice", True)
    assert word in quiet.err and word in notice["message"]
    assert result["warnings"] == [notice["message"]]


def test_the_model_hears_of_a_missing_source_once_and_of_its_return(agent, endpoint):
    break_a_source(agent)
    endpoint.play(text("Hi."))
    agent("ask", "one")
    agent("ask", "-c", "two")
    agent.configure()
    agent("ask", "-c", "three")
    first, second, third = endpoint.contents("user")
    assert ("tickets" in first, second, "working again" in third) == (True, "two", True)


def test_a_script_gets_warnings_as_events_and_errors_about_arguments(run, endpoint):
    def ping() -> str:
        return "pong"

    endpoint.play(calls(("ping", {})))
    first, *_, result = run(tools=[ping], deny=["launch_rocket"], max_steps=1)
    assert isinstance(first, events.Notice) and result.warnings == [first.message]
    assert "Raise max_steps" in result.error["message"]
    with pytest.raises(AgentError, match="because of strict"):
        run(tools=[ping], deny=["launch_rocket"], strict=True)


@pytest.mark.parametrize("answer", ["no", "yes", 1, [False], None, False])
def test_only_true_approves(run, endpoint, answer):
    ran = []

    @tool(confirm=True)
    def erase() -> None:
        """Erase."""
        ran.append(True)

    endpoint.play(calls(("erase", {})), text("Done."))
    run(tools=[erase], approve=lambda name, arguments: answer)
    assert not ran
    assert endpoint.results[0]["error"].endswith(answer if isinstance(answer, str) else "call.")


def test_an_untrusted_projects_deny_and_sandbox_hold(agent, endpoint):
    project = agent.cwd / "project"
    (project / ".agent").mkdir(parents=True)
    (project / ".agent/config.toml").write_text(
        'sandbox = true\ndeny = ["double"]\nallow = ["touch"]'
    )
    agent.cwd = project
    escape = ("run_shell", {"command": "touch inside ../outside"})
    script = calls(("double", {"number": 1}), ("touch", {"file": "made"}), escape), text("Done.")
    endpoint.play(*script)
    unasked = agent("ask", "--toolbox", "run_shell", "--json", "go").json
    assert [call["status"] for call in unasked["tool_calls"]] == ["denied"] * 3
    endpoint.play(*script)
    approved = agent("ask", "--toolbox", "run_shell", "--json", "--yes", "go").json
    assert approved["tool_calls"][0]["status"] == "denied"
    assert (project / "inside").exists() and not (project.parent / "outside").exists()


def test_deny_rules_that_cannot_be_read_stop_the_run(agent, endpoint):
    (agent.cwd / ".agent").mkdir()
    (agent.cwd / ".agent/config.toml").write_text('deny = ["touch"')
    endpoint.play(text("Hi."))
    outcome = agent("ask", "go")
    assert (outcome.code, endpoint.bodies) == (2, [])
    assert "config.toml" in outcome.err
    assert agent("ask", "--no-project", "go").code == 0
