"""Reading hook files, and finding the scripts that they name."""

import json

import pytest

from agent_cli import AgentError
from tests.support.hooked_project import hooks, shell

BLOCKING = json.dumps({"hooks": hooks("PreToolUse", "exit 2")}, indent=2)


@pytest.mark.parametrize(
    "content",
    ["\ufeff" + BLOCKING.replace("\n", "\r\n"), "// A guard.\n" + BLOCKING[:-2] + ",\n}"],
    ids=["BOM and CRLF", "comment and trailing comma"],
)
def test_a_file_as_people_save_it(project, home, content):
    (home / "hooks.json").write_bytes(content.encode())
    assert project.statuses(shell("true")) == ["denied"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BLOCKING[:-5].encode(), "not valid JSON"),
        (BLOCKING.encode("utf-16"), "not UTF-8"),
        ({"hooks": hooks("PreToolUse", "true", matcher="Bash(rm *)|Edit")}, "fits no tool"),
        ({"hooks": hooks("PreToolUse", "true", matcher="bash")}, "Did you mean Bash"),
        ({"hooks": hooks("PreToolUse", "true", **{"if": "Bsah(rm *)"})}, "Did you mean Bash"),
        (b'{"hooks": {"Stop": [], "Stop": []}}', "Stop"),
        (b"[]", "JSON object"),
        (b"[" * 200_000, "nested too deeply"),
        (hooks("PreToolUse", "true"), 'inside "hooks"'),
        ({"hooks": hooks("preTooluse", "true")}, "write PreToolUse"),
        ({"hooks": hooks("PreToolUse", "true", matcher="Bash(")}, "regular expression"),
        ({"hooks": hooks("PreToolUse", "true", timeout="soon")}, "timeout"),
        ({"hooks": hooks("PreToolUse", "")}, '"command"'),
        ({"hooks": {"PreToolUse": [{"command": "true"}]}}, "list of objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_stops_the_run(project, home, endpoint, content, cause):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    (home / "hooks.json").write_bytes(data)
    with pytest.raises(AgentError, match=rf"hooks\.json.*{cause}"):
        project.play()
    assert endpoint.bodies == []


def test_another_event_is_named_once(project, agent):
    project.install(hooks("SubagentStart", "true"))
    first, second = (agent("ask", "go").err for _ in range(2))
    assert ("SubagentStart" in first, "SubagentStart" in second) == (True, False)


def test_a_guard_of_a_type_that_cannot_run_passes_nothing(project):
    entry = {"matcher": "Bash", "hooks": [{"type": "prompt", "prompt": "Is it safe?"}]}
    project.install({"PreToolUse": [entry]})
    assert project.statuses(shell("true"), ("list_files", {})) == ["denied", "ok"]
    assert "Its type is 'prompt'" in project.sent()


def test_a_matcher_that_is_written_as_a_rule_is_taken_as_one(project):
    project.install(hooks("PreToolUse", "exit 2", matcher="Bash(touch *)"))
    assert project.statuses(shell("touch a"), shell("true")) == ["denied", "ok"]


def test_a_run_without_hooks_imports_none_of_their_code(project, agent):
    project.write({".agent/config.toml": "max_steps = 5"})
    project.trust()
    agent.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = agent("ask", "go").err
    assert "agent_cli.project.trust" in imported
    assert not [name for name in ("user_hooks", "claude_") if name in imported]
