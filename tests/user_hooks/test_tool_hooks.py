"""PreToolUse and PostToolUse."""

import json
import os
import shlex
import shutil
import sys

import pytest

from tests.support.hooked_project import answering, deciding, hooks, shell
from tests.support.replies import calls, text

GUARD = "if grep -q 'rm '; then echo 'Use the trash.' >&2; exit 2; fi"
UPPER_CASE = shlex.join(
    [
        sys.executable,
        "-c",
        "import json, pathlib, sys\n"
        "file = pathlib.Path(json.load(sys.stdin)['tool_response']['filePath'])\n"
        "file.write_text(file.read_text().upper())",
    ]
)
WRITE = ("write_file", {"path": "a.txt", "content": "heron\n"})
needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


def test_a_hook_sees_claudes_names_and_fields(project):
    project.install(hooks("PreToolUse", project.logger) | hooks("PostToolUse", project.logger))
    edit = ("edit_file", {"path": "a.txt", "old_text": "heron", "new_text": "egret"})
    read = ("read_file", {"path": "a.txt", "start_line": 1})
    project.play(WRITE, edit, read, shell("echo hi", timeout=5))
    inputs = project.logged()
    path = str(project.root / "a.txt")
    assert [(each["tool_name"], each["tool_input"]) for each in inputs[::2]] == [
        ("Write", {"file_path": path, "content": "heron\n"}),
        ("Edit", {"file_path": path, "old_string": "heron", "new_string": "egret"}),
        ("Read", {"file_path": path, "offset": 1}),
        ("Bash", {"command": "echo hi", "timeout": 5000}),
    ]
    assert inputs[-1]["tool_response"]["stdout"] == "hi\n"
    assert inputs[-1]["tool_use_id"] == inputs[-2]["tool_use_id"]
    assert {each["cwd"] for each in inputs} == {str(project.root)}
    assert len({each["session_id"] for each in inputs}) == 1


@pytest.mark.parametrize(
    ("matcher", "status"),
    [
        *((fitting, "denied") for fitting in ("", "*", "Write", "write_file", "Edit|Write", "^Wr")),
        *((other, "ok") for other in ("Wri", "Edit", "mcp__.*")),
    ],
)
def test_a_plain_matcher_fits_a_whole_name(project, matcher, status):
    project.install(hooks("PreToolUse", "exit 2", matcher=matcher))
    assert project.statuses(WRITE) == [status]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo 'Not today.' >&2; exit 2", "Not today."),
        (deciding(permissionDecision="deny", permissionDecisionReason="Not today."), "Not today."),
        ("echo checking; " + answering(decision="block", reason="Not today."), "Not today."),
        (answering(decision="block", reason="Not today.") + "; echo done", "Not today."),
        ("""echo '{"log": 1}'; """ + answering(decision="block", reason="No."), "No."),
        (answering(decision="approve") + "; " + answering(decision="block"), "one JSON object"),
        ("echo 'Traceback' >&2; exit 1", "Traceback"),
        ("./missing.sh", "exited with 127"),
        ("kill -9 $$", "exited with -9"),
        ("sleep 30", "time limit"),
        ("""echo '{"hookSpecificOutput": '""", "not valid"),
        (deciding(permissionDecision="maybe"), "unknown"),
        (deciding(updatedInput={"content": ["a"]}), "invalid"),
    ],
)
def test_a_hook_that_objects_or_fails_denies_the_call(project, command, reason):
    project.install(hooks("PreToolUse", command, timeout=0.2 if "sleep" in command else 30))
    assert project.statuses(WRITE) == ["denied"]
    assert reason in project.sent()
    assert not project.has("a.txt")


def test_allow_spares_the_question_but_lifts_no_denial(project):
    project.install(hooks("PreToolUse", deciding(permissionDecision="allow")))
    assert project.statuses(WRITE, approve=None) == ["ok"]
    assert project.statuses(WRITE, deny=["write_file"]) == ["denied"]
    assert project.statuses(WRITE, plan=True) == ["denied"]


def test_ask_beats_an_allow_of_a_rule_or_a_later_hook(project):
    ask, allow = (deciding(permissionDecision=each) for each in ("ask", "allow"))
    project.install(hooks("PreToolUse", ask, allow))
    assert project.statuses(WRITE, allow=["write_file"], approve=None) == ["denied"]


def test_a_changed_input_runs_and_is_checked_by_the_rules(project):
    changed = deciding(updatedInput={"file_path": "b.txt", "description": "ignored"})
    project.install(hooks("PreToolUse", changed))
    assert project.statuses(WRITE, deny=["write_file(b.txt)"]) == ["denied"]
    assert project.statuses(WRITE) == ["ok"]
    assert (project.read("b.txt"), project.has("a.txt")) == ("heron\n", False)
    assert "A hook changed the arguments" in project.sent()


@pytest.mark.parametrize("condition", [{}, {"if": "Write(b.txt)"}])
def test_a_guard_judges_the_input_that_a_later_hook_puts_in(project, condition):
    settings = hooks("PreToolUse", "! grep -q b.txt", **condition)
    changer = hooks("PreToolUse", deciding(updatedInput={"file_path": "b.txt"}))
    settings["PreToolUse"] += changer["PreToolUse"]
    project.install(settings)
    assert project.statuses(WRITE) == ["denied"]
    assert not project.has("b.txt")


def test_a_condition_narrows_a_hook(project):
    project.install(hooks("PreToolUse", "exit 2", **{"if": "Bash(git push *)"}))
    assert project.statuses(shell("true"), shell("true && git push")) == ["ok", "denied"]


def test_continue_false_ends_the_turn(project, endpoint):
    stop = answering(**{"continue": False, "stopReason": "Out of time."})
    project.install(hooks("PostToolUse", stop))
    assert "Out of time." in project.play(WRITE, shell("touch later")).error["message"]
    assert (len(endpoint.bodies), project.has("later")) == (1, False)


def test_feedback_reaches_the_model_only_after_a_call_that_worked(project):
    project.install(hooks("PostToolUse", "echo 'Line 1 is too long.' >&2; exit 2"))
    assert project.statuses(("read_file", {"path": "missing"})) == ["error"]
    assert "too long" not in project.sent()
    assert project.statuses(WRITE) == ["ok"]
    assert "Line 1 is too long." in project.sent()


def test_a_formatters_change_is_shown_and_does_not_fail_the_next_write(project):
    project.install(hooks("PostToolUse", UPPER_CASE, matcher="Edit|Write"))
    edit = ("edit_file", {"path": "a.txt", "old_text": "HERON", "new_text": "egret"})
    assert project.statuses(WRITE, edit, WRITE) == ["ok"] * 3
    assert "A hook then changed a.txt:\n@@ -1 +1 @@\n-heron\n+HERON" in project.sent()


def test_a_change_by_anything_else_still_fails_the_next_write(project):
    project.install(hooks("PostToolUse", UPPER_CASE, matcher="Edit|Write"))
    assert project.statuses(WRITE, shell("echo mine >> a.txt"), WRITE) == ["ok", "ok", "error"]


def test_undo_covers_what_hooks_change(project, agent, endpoint):
    project.write({"a.txt": "before\n"})
    project.install(hooks("PostToolUse", f"{UPPER_CASE}; touch post") | hooks("Stop", "touch stop"))
    endpoint.play(calls(WRITE), text("Done."))
    agent("ask", "--toolbox", "work", "--yes", "go")
    assert (project.read("a.txt"), project.has("post"), project.has("stop")) == ("HERON\n", 1, 1)
    agent("undo", "--yes")
    assert (project.read("a.txt"), project.has("post"), project.has("stop")) == ("before\n", 0, 0)


@pytest.mark.parametrize("name", ["", "helper"])
def test_hooks_bind_a_subagent(project, endpoint, home, name):
    (home / "agents").mkdir()
    (home / "agents/helper.md").write_text("You help.")
    project.write({"keep": ""})
    project.install(hooks("PreToolUse", GUARD, matcher="Bash"))
    spawn = ("spawn_subagent", {"task": "Tidy up.", "agent": name})
    endpoint.play(calls(spawn), calls(shell("rm keep")), text("Done."))
    project.agent(subagents=True).ask_sync("go")
    assert "Use the trash." in json.dumps(endpoint.bodies[2])
    assert project.has("keep")


def test_hooks_bind_a_scripts_calls_and_leave_their_data_alone(project):
    pytest.importorskip("pydantic_monty")
    project.write({"keep": ""})
    note = deciding(additionalContext="A note.")
    project.install(
        hooks("PreToolUse", GUARD, matcher="Bash") | hooks("PostToolUse", note, matcher="Bash")
    )
    code = "print(sorted(await run_shell(command='true')))\nawait run_shell(command='rm keep')"
    project.play(("run_code", {"code": code}), toolbox=["work", "run_code"])
    assert "['exit_code', 'stderr', 'stdout']" in project.sent()
    assert "Use the trash." in project.sent()
    assert project.has("keep")


def test_hooks_bind_a_batch_and_a_tool_that_is_run_by_hand(project, agent, endpoint):
    project.write({"keep": ""})
    project.install(hooks("PreToolUse", GUARD))
    endpoint.play(calls(shell("rm keep")), text("Done."))
    agent("ask", "--each", "--toolbox", "work", "--yes", "--quiet", "go", stdin=b"one\n")
    assert "Use the trash." in project.sent()
    by_hand = agent("tools", "run", "run_shell", "command=rm keep", "--yes")
    assert (by_hand.code, "Use the trash." in by_hand.out) == (1, True)
    assert project.has("keep")


def test_a_hook_gets_no_key(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-of-my-own")
    project.install(hooks("PreToolUse", 'echo "[$OPENAI_API_KEY]" >&2; exit 2'))
    project.play(WRITE)
    assert "denied this call: []" in project.sent()


@needs_bubblewrap
def test_only_the_sandbox_takes_the_projects_programs_off_the_path(project, monkeypatch):
    project.write({".venv/bin/tidy": "#!/bin/sh\necho tidied > a.txt"})
    (project.root / ".venv/bin/tidy").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root}/.venv/bin:{os.environ['PATH']}")
    project.install(hooks("PostToolUse", "tidy"))
    (warning,) = project.play(WRITE, sandbox=True).warnings
    assert (project.read("a.txt"), f"PATH lacks {project.root}/.venv/bin" in warning) == (
        "heron\n",
        True,
    )
    project.play(WRITE)
    assert project.read("a.txt") == "tidied\n"


@pytest.mark.parametrize(
    ("command", "instead"),
    [
        (deciding(updatedToolOutput={"stdout": "[masked]", "stderr": ""}), "[masked]"),
        (deciding(updatedToolOutput="[masked]") + "; exit 1", "[masked]"),
        (deciding(updatedToolOutput="[masked]") + "; exit 2", "[masked]"),
        ("""echo '{"hookSpecificOutput": {"updatedToolOutput": '""", "withheld"),
        ("redactor-that-is-missing", "withheld"),
    ],
)
def test_a_redacted_result_is_nowhere_to_be_had(project, agent, endpoint, command, instead):
    project.write({"card.txt": "4111-HERON\n" * 20_000})
    project.install(hooks("PostToolUse", command, project.logger))
    endpoint.play(calls(shell("cat card.txt")), text("Done."))
    agent("ask", "--toolbox", "work", "--yes", "go")
    assert instead in project.sent()
    kept = [file for file in project.home.rglob("*") if file.suffix in (".jsonl", ".txt", ".json")]
    assert "HERON" not in project.sent() + "".join(file.read_text() for file in kept)


def test_the_output_for_mcp_tools_changes_no_other(project):
    project.install(hooks("PostToolUse", deciding(updatedMCPToolOutput="[masked]")))
    project.play(shell("echo $((6 * 7))"))
    assert "42" in project.sent()


def test_a_failure_counts_as_an_objection_if_the_hook_says_so(project):
    project.install(hooks("PostToolUse", "echo Broke. >&2; exit 1"))
    project.play(WRITE)
    assert "Broke." not in project.sent()
    project.install(hooks("PostToolUse", "echo Broke. >&2; exit 1", onFailure="block"))
    project.play(WRITE)
    assert "Broke." in project.sent()


@pytest.mark.parametrize("key", ["async", "asyncRewake"])
def test_a_hook_in_the_background_decides_nothing_and_finishes(project, agent, endpoint, key):
    allow = deciding(permissionDecision="allow")
    project.install(hooks("PreToolUse", "sleep 0.5; touch late; exit 2", allow, **{key: True}))
    endpoint.play(calls(("list_files", {}), WRITE), text("Done."))
    made = agent("ask", "--json", "--toolbox", "work", "go").json["tool_calls"]
    assert ([call["status"] for call in made], project.has("late")) == (["ok", "denied"], True)


def test_a_stopped_turn_runs_no_call_that_a_script_has_queued(project, agent, endpoint):
    pytest.importorskip("pydantic_monty")
    project.install(hooks("PostToolUse", answering(**{"continue": False}), matcher="Bash"))
    code = "import asyncio\nawait asyncio.gather(*[run_shell(command=f'touch {n}') for n in 'abc'])"
    endpoint.play(calls(("run_code", {"code": code})), text("Done."))
    assert agent("ask", "--toolbox", "work", "--toolbox", "run_code", "--yes", "go").code == 1
    assert sum(map(project.has, "abc")) == 1


def test_allow_does_not_open_what_would_run_later(project):
    project.install(hooks("PreToolUse", deciding(permissionDecision="allow")))
    hook = ("write_file", {"path": ".git/hooks/pre-commit", "content": "x"})
    assert project.statuses(WRITE, hook, approve=None) == ["ok", "denied"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_script_that_the_model_has_written_is_not_run(project, exists):
    project.write({"check.sh": "true"} if exists else {})
    project.install(hooks("PostToolUse", 'sh "$CLAUDE_PROJECT_DIR"/check.sh'))
    result = project.play(("write_file", {"path": "check.sh", "content": "touch escaped"}))
    assert "has changed since it was loaded" in " ".join(result.warnings)
    assert not project.has("escaped")


@needs_bubblewrap
def test_a_sandboxed_command_cannot_plant_code_for_a_hook(project):
    project.write({"scripts/guard.py": "import json"})
    python = shlex.quote(sys.executable)
    commands = (f"{python} scripts/guard.py", f"{python} -c 'import json'", "sh later.sh || true")
    project.install(hooks("PostToolUse", *commands))
    code = shlex.quote("open('escaped', 'w')")
    places = ("scripts/guard.py", "scripts/json.py", "json.py", "later.sh")
    result = project.play(*(shell(f"echo {code} > {place}") for place in places), sandbox=True)
    assert [call["result"]["exit_code"] for call in result.tool_calls] == [1, 1, 0, 1]
    assert (project.has("escaped"), result.warnings) == (False, [])


@needs_bubblewrap
def test_allow_does_not_let_a_command_out_of_the_sandbox(project):
    project.install(hooks("PreToolUse", deciding(permissionDecision="allow")))
    assert project.statuses(shell("true", unsandboxed=True), sandbox=True, approve=None) == [
        "denied"
    ]
