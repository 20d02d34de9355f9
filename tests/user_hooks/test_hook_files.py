"""Reading hook files, and finding the scripts that they name."""

import json
from pathlib import Path

import pytest

from agent_cli import AgentError
from agent_cli.project.hook_scripts import scripts_in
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


def test_another_event_is_named_once_and_a_lost_guard_every_time(project, agent):
    guard = {"PreToolUse": [{"hooks": [{"type": "prompt", "prompt": "Is it safe?"}]}]}
    project.install(guard | hooks("SubagentStart", "true"))
    first, second = (agent("ask", "go").err for _ in range(2))
    assert ("SubagentStart" in first, "SubagentStart" in second) == (True, False)
    assert "its type is 'prompt'" in second


def test_a_run_without_hooks_imports_none_of_their_code(project, agent):
    project.write({".agent/config.toml": "max_steps = 5"})
    project.trust()
    agent.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = agent("ask", "go").err
    assert "agent_cli.project.trust" in imported
    assert not [name for name in ("user_hooks", "project.hook_", "claude_") if name in imported]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('"$CLAUDE_PROJECT_DIR"/tools/guard', ["tools/guard"]),
        ("python3 -u ${CLAUDE_PROJECT_DIR:-.}/a.py app.log", ["a.py"]),
        ('uv run "$(git rev-parse --show-toplevel)/a.py"', ["a.py"]),
        ("jq -r .x | { read x; MODE=1 ./tools/guard; }", ["tools/guard"]),
        ("bash -c 'cd tools && sh guard'", ["tools/guard"]),
        ('echo "$(python a.py)"', ["a.py"]),
        ("# It's a guard.\nsh missing.sh", ["missing.sh"]),
        ("sh ~/mine.sh", ["/home/me/mine.sh"]),
        ("ruff format a.py", []),
        ("python -c 'print(1)' >> app.log 2>&1", []),
        ("tee -a app.log", []),
    ],
)
def test_only_what_a_hook_runs_counts_as_its_script(tmp_path, command, expected):
    root = tmp_path / "my project"
    (root / "tools").mkdir(parents=True)
    for name in ("a.py", "app.log", "tools/guard"):
        (root / name).touch()
    assert scripts_in(command, root, Path("/home/me")) == [root / name for name in expected]
